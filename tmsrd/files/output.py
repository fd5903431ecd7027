"""Writes a file so that a failure leaves the old one as it was."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from tmsrd.errors import TmsrdError


@contextmanager
def replacing(path: Path, *, keep: Iterable[Path] = ()) -> Iterator[Path]:
    """Gives a draft, which takes the place of `path` if the block succeeds.

    Enter it before the long work: it refuses a path that cannot be written, or that is one of the files to `keep`.
    """
    with _draft_for(path, partial(_check_replaceable, path, keep), Path.touch, Path.unlink) as draft:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())


def new_folder(path: Path) -> AbstractContextManager[Path]:
    """As `replacing`, for a folder. One that holds anything is refused, or old files would pass for new ones."""

    def check() -> None:
        if not path.is_dir() or any(path.iterdir()):
            raise TmsrdError(f"{path}: is there already. Name a new or an empty folder.")

    return _draft_for(path, check, Path.mkdir, shutil.rmtree)


@contextmanager
def _draft_for(
    path: Path, check_existing: Callable[[], None], make: Callable[..., None], remove: Callable[[Path], None]
) -> Iterator[Path]:
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    draft = target.with_name(f".tmsrd-{secrets.token_hex(6)}{path.suffix}")
    try:
        if target.exists():
            check_existing()
        make(draft, exist_ok=False)
    except FileNotFoundError:
        raise TmsrdError(f"{path}: there is no folder {target.parent}. Create it, or write elsewhere.") from None
    except OSError as error:
        raise TmsrdError(f"{path}: cannot be written: {error.strerror}. Write elsewhere.") from error
    try:
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        draft.replace(target)
    finally:
        with suppress(FileNotFoundError):
            remove(draft)


def _check_replaceable(path: Path, keep: Iterable[Path]) -> None:
    if not path.is_file():
        raise TmsrdError(f"{path}: is a folder or a device. Name a file to write.")
    if any(other.exists() and path.samefile(other) for other in keep):
        raise TmsrdError(f"{path}: is also an input, and would be lost. Name another file to write.")
    if not os.access(path, os.W_OK):
        raise TmsrdError(f"{path}: is read-only. Remove it, or name another file to write.")
