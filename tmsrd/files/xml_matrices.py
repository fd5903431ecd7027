"""TOTEM and SNDlib XML. A file holds one matrix, and leaves out the pairs that carried nothing."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.files import rules
from tmsrd.files.series import Series
from tmsrd.files.sndlib import NOT_MEASURED
from tmsrd.files.times import parse_times
from tmsrd.files.xml_document import SNDLIB_TIME, is_topology, read_xml

log = logging.getLogger(__name__)

MAX_NODES = 4096
TOTEM_UNITS = {"bps": 1.0, "kbps": 1e3, "mbps": 1e6, "gbps": 1e9}
SNDLIB_UNITS = {"bitpersec": 1.0, "kbitpersec": 1e3, "mbitpersec": 1e6, "gbitpersec": 1e9}
SECONDS = {"": 1, "s": 1, "sec": 1, "min": 60, "h": 3600, "hour": 3600, "day": 86400}


@dataclass(frozen=True, eq=False)
class _Frame:
    path: Path
    time: int
    step_s: int | None
    nodes: tuple[str, ...]
    tm: NDArray[np.float32]
    lists_nodes: bool  # TOTEM has no list, so a node that it doesn't name was silent


def read_xml_series(paths: Iterable[Path]) -> Series:
    """The matrices of all the files, passing over topologies. Of two with one time, the later file's is kept."""
    frames: dict[int, _Frame] = {}
    for path in paths:
        if is_topology(root := read_xml(path)):
            log.info("%s is a topology, and holds no history.", path)
            continue
        try:
            frame = _frame(path, root)
        except ValueError as error:
            raise TmsrdError(f"{path}: {error}") from None
        if frame.tm.any():
            frames[frame.time] = frame
    return _joined(list(frames.values()))


def _joined(frames: Sequence[_Frame]) -> Series:
    steps = {frame.step_s: frame.path for frame in frames}
    if len(steps) > 1:
        first, second, *_ = steps.values()
        raise TmsrdError(f"{first} and {second} are means over different lengths of time. Give one kind at a time.")
    nodes = list(dict.fromkeys(name for frame in frames for name in frame.nodes))
    if len(nodes) > MAX_NODES:
        raise TmsrdError(f"{frames[0].path} and the rest name over {MAX_NODES} nodes. Give one network's files.")
    if not any(frame.lists_nodes for frame in frames):
        nodes.sort(key=lambda name: (len(name), name))  # so that 2 comes before 10
    index = {name: position for position, name in enumerate(nodes)}
    tm = np.empty((len(frames), len(nodes), len(nodes)), np.float32)
    for matrix, frame in zip(tm, frames, strict=True):
        own = [index[name] for name in frame.nodes]
        matrix[:] = np.nan if frame.lists_nodes else 0
        matrix[np.ix_(own, own)] = frame.tm
    time = np.array([frame.time for frame in frames], np.int64)
    return Series(tm, time, tuple(nodes), stated_step_s=next(iter(steps), None)).tidied()


def _frame(path: Path, root: Element) -> _Frame:
    if root.tag == "TrafficMatrixFile":
        return _totem(path, root)
    if root.tag == "network":
        return _sndlib(path, root)
    raise ValueError(f"the root is <{root.tag[:60]}>. Give a TOTEM <TrafficMatrixFile> or a SNDlib <network>.")


def _totem(path: Path, root: Element) -> _Frame:
    if len(matrices := root.findall("IntraTM")) != 1:
        raise ValueError(f"it has {len(matrices)} <IntraTM>. Give each file one intradomain matrix.")
    unit = root.find("info/units/unit[@type='bandwidth']")
    scale = _scale("" if unit is None else unit.get("value", ""), TOTEM_UNITS, "<info><units>")
    demands = [(src.get("id", ""), dst.get("id", ""), dst.text or "") for src in matrices[0] for dst in src]
    nodes = tuple(dict.fromkeys(name for src, dst, _ in demands for name in (src, dst)))
    duration = root.findtext("info/duration")
    step_s = None if duration is None else _seconds(duration, "duration")
    return _Frame(path, _time(root.findtext("info/date", ""), "date"), step_s, nodes, _tm(demands, nodes, scale), False)


def _sndlib(path: Path, root: Element) -> _Frame:
    if root.findtext("meta/origin", "").startswith(NOT_MEASURED):
        raise ValueError(f"the file {rules.ESTIMATES}")
    scale = _scale(root.findtext("meta/unit", ""), SNDLIB_UNITS, "<meta><unit>")
    time = _time(SNDLIB_TIME.sub(r"\1T\2", root.findtext("meta/time", "")), "time")
    step_s = _seconds(root.findtext("meta/granularity", ""), "granularity")
    nodes = tuple(dict.fromkeys(node.get("id", "") for node in root.iterfind("networkStructure/nodes/node")))
    demands = [
        (
            demand.findtext("source", "").strip(),
            demand.findtext("target", "").strip(),
            demand.findtext("demandValue", ""),
        )
        for demand in root.iterfind("demands/demand")
    ]
    return _Frame(path, time, step_s, nodes, _tm(demands, nodes, scale), True)


def _tm(demands: Iterable[tuple[str, str, str]], nodes: Sequence[str], scale: float) -> NDArray[np.float32]:
    """Several demands between one pair add up."""
    if len(nodes) > MAX_NODES:
        raise ValueError(f"it names {len(nodes)} nodes, and the limit is {MAX_NODES}.")
    if "" in nodes:
        raise ValueError("a node has no `id`. Give each one.")
    index, cells, rates = {name: position for position, name in enumerate(nodes)}, [], []
    for src, dst, text in demands:
        try:
            cells.append(index[src] * len(nodes) + index[dst])
            rates.append(float(text) * scale)
        except KeyError as error:
            raise ValueError(f"a demand names {error}, which is not among the <nodes>. Add it there.") from None
        except ValueError:
            rates.append(np.nan)
        if not 0 <= rates[-1] <= rules.MAX_BPS:
            raise ValueError(f"from {src!r} to {dst!r}: {text.strip()[:60]!r} is not a rate. {rules.RATE_RULE}.")
    tm = np.bincount(np.array(cells, np.int64), rates, len(nodes) ** 2)
    return tm.astype(np.float32).reshape(len(nodes), len(nodes))


def _scale(unit: str, units: dict[str, float], where: str) -> float:
    if (scale := units.get(unit.strip().lower())) is None:
        raise ValueError(f"the unit {unit.strip()[:60]!r} is unknown. Under {where}, give one of {', '.join(units)}.")
    return scale


def _time(text: str, tag: str) -> int:
    text = text.strip()
    (time,), problem = parse_times([text])
    if text.isdigit() and len(text) < 8:
        time, problem = np.nan, "is a year or a month. Give the start of an interval."
    if np.isnan(time):
        raise ValueError(f"<{tag}> {text[:60]!r} {problem}")
    return int(time)


def _seconds(text: str, tag: str) -> int:
    match = re.fullmatch(r"([1-9]\d{0,8})(?:\.0*)? ?([a-z]*)", text.strip().lower())
    if not match or match[2] not in SECONDS:
        raise ValueError(f"<{tag}> {text.strip()[:60]!r} is not the length of an interval. Write it like 900 or 15min.")
    return int(match[1]) * SECONDS[match[2]]
