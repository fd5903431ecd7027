"""The one way to an MQTT broker, for the plugin, the collector, federation and `tmsrd check --probe`."""
