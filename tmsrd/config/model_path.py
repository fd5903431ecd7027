"""The model file that a config starts from."""

import os
from pathlib import Path

from tmsrd.config.load import Config
from tmsrd.errors import ConfigError


def model_path(config: Config) -> Path | None:
    """`estimator.model`, once it is found to be there. `load_config` leaves that open for `tmsrd train`."""
    path, describe = config.estimator.model, config.document.describe
    if path is None and config.estimator.use == "edtmsr":
        message = "edtmsr needs a trained model. Write one with `tmsrd train`, and name it in `estimator.model`."
        raise ConfigError(describe(("estimator", "use"), message))
    if path and not (os.access(path, os.R_OK) and path.is_file()):
        message = f"there is no readable file {path}. Write it with `tmsrd train`, or remove this key."
        raise ConfigError(describe(("estimator", "model"), message))
    return path
