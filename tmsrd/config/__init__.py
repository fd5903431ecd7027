"""The YAML config."""

from tmsrd.config.load import Config, load_config

__all__ = ["Config", "load_config"]
