"""The INPUT files of the offline commands."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tmsrd.components import Site
from tmsrd.config import Config
from tmsrd.errors import TmsrdError
from tmsrd.files.captures import CAPTURE_ENDINGS, is_capture, read_captures
from tmsrd.files.history import History
from tmsrd.files.readings_csv import read_readings_csv
from tmsrd.files.series import read_series_readings

log = logging.getLogger(__name__)

# By file name ending. A reader that has batches of readings returns `History.of(batches)`.
READERS: dict[str, Callable[[Path, Site], History]] = {
    ".csv": read_readings_csv,
    ".tsv": read_readings_csv,
    ".txt": read_readings_csv,
    ".npz": read_series_readings,
}


def read_inputs(
    paths: Sequence[Path],
    site: Site,
    progress: Callable[[str, int, int], None] = lambda task, done, total: None,
    config: Config | None = None,
) -> History:
    """The readings of all the files, which are checked in full before any is given out. Captures need the `config`."""
    histories, captures = [], [path for path in paths if config and is_capture(path)]
    for path in paths:
        _check(path, (*READERS, *(CAPTURE_ENDINGS if config else ())), known=path in captures)
    for done, path in enumerate(paths):
        progress("Reading files", done, len(paths))
        try:
            if path not in captures:
                histories.append(READERS[path.suffix.lower()](path, site))
            elif config and path == captures[-1]:
                histories.append(read_captures(captures, config))
        except OSError as error:
            raise TmsrdError(f"{error.filename or path}: {error.strerror}.") from error
    progress("Reading files", len(paths), len(paths))
    history = History.merge(histories)
    names = ", ".join(map(str, paths))
    if not history and captures:
        raise TmsrdError(
            f"{names}: no interval of {site.interval_s} s was observed whole, so there are no readings. "
            "Capture for at least two intervals and the active timeout, and see any warnings above."
        )
    if not history:
        raise TmsrdError(f"{names}: there are no readings. Empty rates and all-zero matrices count as missing.")
    if len(history) > 2 and (step_s := np.diff(history.starts).min()) > site.interval_s:
        message = (
            f"{names}: the times are at least {step_s} s apart, but the config's `interval` is {site.interval_s} s."
        )
        # A series has a step of its own. Rows of a CSV may well be occasional samples.
        if all(path.suffix.lower() == ".npz" for path in paths):
            raise TmsrdError(f"{message} Set `interval` to the step of the series.")
        log.warning("%s Each rate is taken as the mean over %d s.", message, site.interval_s)
    return history


def _check(path: Path, endings: Sequence[str], *, known: bool) -> None:
    try:
        path.stat()
    except OSError as error:
        raise TmsrdError(f"{path}: {error.strerror}.") from error
    if not path.is_file():
        raise TmsrdError(f"{path}: not a regular file. Name the files themselves.")
    if not known and path.suffix.lower() not in READERS:
        raise TmsrdError(f"{path}: unknown kind of input. The name must end in one of {', '.join(endings)}.")
