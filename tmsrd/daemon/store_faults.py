"""What the daemon says when the store fails it. The cause is the same whichever part meets it."""

import logging
from pathlib import Path

from tmsrd import health
from tmsrd.daemon import metrics
from tmsrd.store import salvage
from tmsrd.store.database import StoreError

log = logging.getLogger(__name__)


def report(consequence: str, error: StoreError) -> None:
    metrics.STORE_ERRORS.inc()
    log.error("%s: %s", consequence, error)
    health.flag("store", "store", str(error), failing=True)


def over() -> None:
    health.unflag("store", "store")


def remind_of_set_aside(folder: Path) -> None:
    """They take room, and no retention applies to them."""
    if found := salvage.folders_set_aside(folder):
        message = f"one was set aside in {found[-1]}. Check the disk, and then delete that folder or move it away."
        health.flag("store", "damaged store", message)
    else:
        health.unflag("store", "damaged store")
