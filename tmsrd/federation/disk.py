"""A peer that cannot write goes on from memory. If it coordinates, the whole federation depends on that."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tmsrd import health
from tmsrd.errors import TmsrdError

log = logging.getLogger(__name__)


@contextmanager
def flagging_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except (TmsrdError, OSError):
        message = f"{path} cannot be written, so a restart would forget it. Check the disk."
        log.warning("%s", message)
        health.flag("federate", path.name, message)
    else:
        health.unflag("federate", path.name)
