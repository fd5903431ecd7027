"""Contains the failures of a peer's learning.

They tend to recur after each restart, which would end tuning on this peer, and on a coordinator all rounds.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tmsrd import health
from tmsrd.errors import TmsrdError

log = logging.getLogger(__name__)

DEATHS, REST_S = 3, 86_400


@contextmanager
def attempt(tally: Path) -> Iterator[None]:
    """Raises only TmsrdError. Each attempt in a row that the process does not survive leaves a byte in `tally`."""
    with suppress(OSError):
        if (stat := tally.stat()).st_size >= DEATHS and time.time() - stat.st_mtime < REST_S:
            raise _flagged(
                f"the process was killed in training {stat.st_size} times in a row, so this peer rests for a day. "
                f"Check the host's memory, and delete {tally} to try again sooner."
            )
    with suppress(OSError), tally.open("ab") as file:
        file.write(b".")
    try:
        yield
    except TmsrdError:
        raise
    except Exception as error:
        log.debug("Training failed.", exc_info=True)
        raise _flagged(f"training failed with {error!r}. Check the host's memory, or run with --debug.") from error
    else:
        health.unflag("federate", "training")
    finally:
        with suppress(OSError):
            tally.unlink()


def _flagged(cause: str) -> TmsrdError:
    health.flag("federate", "training", cause)
    return TmsrdError(cause)
