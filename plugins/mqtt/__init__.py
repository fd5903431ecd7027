"""Publishes estimates over MQTT. docs/topics.md describes the messages, and schema.json defines them."""

from .plugin import MqttPlugin

__all__ = ["MqttPlugin"]
