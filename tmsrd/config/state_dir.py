"""Where the daemon keeps its state, unless the config says."""

import os
from pathlib import Path


def default_state_dir() -> Path:
    """systemd names the unit's StateDirectory in this variable."""
    return Path(os.environ.get("STATE_DIRECTORY", "/var/lib/tmsrd"))
