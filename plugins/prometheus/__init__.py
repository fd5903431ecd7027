"""The `prometheus` plugin."""

from .plugin import PrometheusPlugin

__all__ = ["PrometheusPlugin"]
