"""Takes readings from other daemons, Telegraf or scripts, through a broker. docs/scaling.md describes it."""

from .collector import MqttCollector

__all__ = ["MqttCollector"]
