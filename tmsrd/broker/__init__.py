"""The one way to an MQTT broker, for the plugin, the collector, federation and `tmsrd check --probe`."""

import tmsrd.config  # noqa: F401 - it and `.config` import each other, which works only in this order
