"""What the daemon says when the store fails it or runs out of room. The cause is the same whichever part meets it."""

import logging
from pathlib import Path

from tmsrd import health
from tmsrd.daemon import metrics
from tmsrd.store import Store, salvage
from tmsrd.store.database import StoreError
from tmsrd.store.pruning import Pruner, bytes_on_disk

log = logging.getLogger(__name__)

CRAMPED = "it is nearly full, so the store has stopped growing, and old data goes early. Make room."
OVERFULL = "imported history fills it, so all else goes at once. Raise `retention.max_size`, or undo an import."


def report(consequence: str, error: StoreError) -> None:
    metrics.STORE_ERRORS.inc()
    log.error("%s: %s", consequence, error)
    health.flag("store", "store", str(error), failing=True)


def over() -> None:
    health.unflag("store", "store")


def show_size(store: Store, pruner: Pruner) -> None:
    metrics.STORE_BYTES.set(bytes_on_disk(store.database.path.parent))
    metrics.STORE_LIMIT.set(pruner.limit_bytes)
    for subject, holds, message in ("disk", pruner.is_cramped, CRAMPED), ("size", pruner.is_overfull, OVERFULL):
        if holds:
            log.warning("the store's %s: %s", subject, message)
            health.flag("store", subject, message)
        else:
            health.unflag("store", subject)


def remind_of_set_aside(folder: Path) -> None:
    """They take room, and no retention applies to them."""
    if found := salvage.folders_set_aside(folder):
        message = f"one was set aside in {found[-1]}. Check the disk, and then delete that folder or move it away."
        health.flag("store", "damaged store", message)
    else:
        health.unflag("store", "damaged store")
