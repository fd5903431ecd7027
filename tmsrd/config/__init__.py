"""The YAML config."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Config", "load_config"]

if TYPE_CHECKING:
    from tmsrd.config.load import Config, load_config
else:

    def __getattr__(name):
        """On demand, as `tmsrd status` reads one key and has no time for pydantic and numpy."""
        if name not in __all__:
            raise AttributeError(name)
        return getattr(import_module("tmsrd.config.load"), name)
