"""One daemon for each state folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tmsrd.errors import TmsrdError


@contextmanager
def sole_use_of(folder: Path) -> Iterator[None]:
    """The kernel drops the lock when the process ends, so none is ever left stale."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise TmsrdError(
            f"cannot keep state in {folder}: {error.strerror}. Set `state_dir` to a folder that this user can write."
        ) from error
    with os.fdopen(descriptor) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TmsrdError(
                f"another tmsrd is using {folder}. Stop it, or give this one its own `state_dir`."
            ) from None
        yield
