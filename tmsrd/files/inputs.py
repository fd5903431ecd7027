"""The INPUT files of the offline commands."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path

import numpy as np

from tmsrd.components import Site
from tmsrd.config import Config
from tmsrd.errors import TmsrdError
from tmsrd.files.averaging import Part, joined
from tmsrd.files.captures import CAPTURE_ENDINGS, is_capture, is_flow_csv, read_captures, read_flow_csv
from tmsrd.files.history import History
from tmsrd.files.progress import Progress, unreported
from tmsrd.files.readings_csv import read_readings_csv
from tmsrd.files.rules import names_of
from tmsrd.files.series import read_series, samples_of
from tmsrd.files.xml_matrices import read_xml_series

log = logging.getLogger(__name__)


class Format(Enum):
    READINGS = "a readings CSV"
    SERIES = "a series"
    XML = "TOTEM or SNDlib XML"
    FLOWS = "flow records"
    CAPTURE = "a capture"


ENDINGS = {
    ".csv": Format.READINGS,
    ".tsv": Format.READINGS,
    ".txt": Format.READINGS,
    ".npz": Format.SERIES,
    ".xml": Format.XML,
}


def read_inputs(
    paths: Sequence[Path], site: Site, progress: Progress = unreported, config: Config | None = None
) -> History:
    """The readings of all the files, which are checked in full before any is given out. Flows need the `config`."""
    formats = {path: format_of(path) for path in files_in(paths)}
    try:
        parts = list(_read(formats, site, progress, config))
    except OSError as error:
        raise TmsrdError(f"{error.filename or names_of(paths)}: {error.strerror}.") from error
    history = joined(parts, site.interval_s)
    if not history and {Format.FLOWS, Format.CAPTURE} & set(formats.values()):
        raise TmsrdError(
            f"{names_of(paths)}: no interval of {site.interval_s} s was observed whole, so there are no readings. "
            "Capture for at least two intervals and the active timeout, and see any warnings above."
        )
    if not history:
        raise TmsrdError(
            f"{names_of(paths)}: there are no readings. "
            "Empty rates, all-zero matrices and parts of an interval count as missing."
        )
    is_averaged = any(part.step_s and part.step_s < site.interval_s for part in parts)
    if len(history) > 2 and not is_averaged and (step_s := np.diff(history.starts).min()) > site.interval_s:
        message = f"{names_of(paths)}: {_too_coarse(step_s, site)}"
        # A series has a step of its own. Rows of a CSV may well be occasional samples.
        if set(formats.values()) == {Format.SERIES}:
            raise TmsrdError(
                f"{message} Set `interval` to that step. If these are occasional samples, "
                "give them together with a CSV of the sums."
            )
        if Format.READINGS in formats.values():
            log.warning("%s Each rate is taken as the mean over %d s.", message, site.interval_s)
    return history


def _read(formats: dict[Path, Format], site: Site, progress: Progress, config: Config | None) -> Iterator[Part]:
    """XML files, flow records and captures are each read together, at the last of them."""
    done = 0

    def counted(paths: Iterable[Path]) -> Iterator[Path]:
        nonlocal done
        for path in paths:
            progress("Reading files", done, len(formats))
            yield path
            done += 1

    last = {kind: path for path, kind in formats.items()}
    for path, kind in formats.items():
        if kind == Format.READINGS:
            yield from (Part(str(path), *read_readings_csv(path, site)) for path in counted([path]))
        elif kind == Format.SERIES:
            yield from (Part(str(path), *samples_of(read_series(path), str(path), site)) for path in counted([path]))
        elif path == last[kind]:
            alike = [other for other in formats if formats[other] == kind]
            if kind == Format.XML:
                yield _read_xml(counted(alike), names_of(alike), site)
            elif config:
                read = read_captures if kind == Format.CAPTURE else read_flow_csv
                yield Part(names_of(alike), read(list(counted(alike)), config), site.interval_s)
            else:
                raise TmsrdError(f"{path}: this is {kind.value}, which cannot be read without a config.")
    progress("Reading files", len(formats), len(formats))


def _read_xml(paths: Iterable[Path], name: str, site: Site) -> Part:
    series = read_xml_series(paths)
    if series.stated_step_s and series.stated_step_s > site.interval_s:
        raise TmsrdError(f"{name}: {_too_coarse(series.stated_step_s, site)} Set `interval` to that step.")
    return Part(name, *samples_of(series, name, site))


def _too_coarse(step_s: int, site: Site) -> str:
    return f"the times are at least {step_s} s apart, but the config's `interval` is {site.interval_s} s."


def files_in(paths: Iterable[Path]) -> Iterator[Path]:
    """A folder stands for the inputs in and below it, by name. A .txt there is taken for a note."""
    for path in paths:
        try:
            path.stat()
        except OSError as error:
            raise TmsrdError(f"{path}: {error.strerror}.") from error
        if path.is_file():
            yield path
        elif not path.is_dir():
            raise TmsrdError(f"{path}: not a regular file or a folder. Save it to a file first.")
        elif found := [file for file in sorted(path.rglob("*")) if _is_input(file, path)]:
            yield from found
        else:
            raise TmsrdError(f"{path}: the folder has no .xml, .csv, .npz or capture files. Name another.")


def _is_input(file: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return (file.suffix.lower() in ENDINGS.keys() - {".txt"} or is_capture(file)) and not is_hidden and file.is_file()


def format_of(path: Path) -> Format:
    if is_capture(path):
        return Format.CAPTURE
    if (kind := ENDINGS.get(path.suffix.lower())) is None:
        endings = ", ".join([*ENDINGS, *CAPTURE_ENDINGS])
        raise TmsrdError(f"{path}: unknown kind of input. The name must end in one of {endings}.")
    return Format.FLOWS if kind == Format.READINGS and is_flow_csv(path) else kind
