"""What a config needs for `tmsrd run`, beyond what the offline commands need."""

from tmsrd.config import Config
from tmsrd.config.model_path import model_path
from tmsrd.errors import ConfigError
from tmsrd.store.pruning import least_limit


def check_runnable(config: Config) -> None:
    describe = config.document.describe
    model_path(config)
    if not config.collectors:
        raise ConfigError(describe(("collectors",), "the daemon has nothing to collect. Add `snmp` or `flow` here."))
    if config.retention.max_size < (least := least_limit(config.site)):
        message = f"is too small to hold a few intervals of this network. Make it {least // 10**6 + 1}MB or more."
        raise ConfigError(describe(("retention", "max_size"), message))
