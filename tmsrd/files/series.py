"""The series .npz: `tm` [T, N, N] in bit/s, `time` [T] in Unix seconds and `nodes` [N]."""

import logging
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.components import Site
from tmsrd.errors import TmsrdError, suggest
from tmsrd.files import rules
from tmsrd.files.history import History
from tmsrd.files.matrix import is_exact
from tmsrd.files.times import MAX_TIME, format_time
from tmsrd.names import match_names
from tmsrd.readings import Readings

log = logging.getLogger(__name__)

# For each array: its dimensions, the dtype kinds that it may have, and those in words.
_ARRAYS = {
    "tm": (3, "fiu", "numbers of shape [T, N, N]"),
    "time": (1, "fiuM", "Unix seconds of shape [T]"),
    "nodes": (1, "USiu", "names of shape [N]"),
    "group": (1, "USiu", "a number or a name for each node"),
    "links": (2, "iu", "pairs of node indexes, of shape [L, 2]"),
    "link_weight": (1, "fiu", "a positive number for each link"),
}
_REQUIRED = ("tm", "time", "nodes")
_Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Series:
    """Measured matrices."""

    tm: NDArray[np.floating]  # [T, N, N] in bit/s; NaN is unknown
    time: NDArray[np.int64]  # [T]
    nodes: tuple[str, ...]
    group: NDArray[Any] | None = None  # [N]
    links: NDArray[np.integer] | None = None  # [L, 2], undirected
    link_weight: NDArray[Any] | None = None  # [L]
    stated_step_s: int | None = None

    @property
    def step_s(self) -> int | None:
        """What the files say, or else the shortest time between two matrices, if there are two."""
        return self.stated_step_s or (int(np.diff(self.time).min()) if len(self.time) > 1 else None)

    def tidied(self) -> "Series":
        """In time order, and without the empty matrices, which stand for missing data."""
        order = np.argsort(self.time)
        step_s = replace(self, time=self.time[order]).step_s
        order = order[np.array([(self.tm[index] > 0).any() for index in order], bool)]
        tm = self.tm if np.array_equal(order, np.arange(len(self.tm))) else self.tm[order]
        return replace(self, tm=tm, time=self.time[order], stated_step_s=step_s)


def read_series(path: Path) -> Series:
    try:
        arrays = _load(path)
        _check_shapes(arrays)
        nodes, time, tm = _nodes(arrays["nodes"]), _seconds(arrays["time"]), arrays["tm"]
        tm = tm.astype(np.result_type(tm, np.float32), copy=False)
        _check_rates(tm, time, nodes)
    except ValueError as error:
        raise TmsrdError(f"{path}: {error}") from error
    except OSError as error:
        raise TmsrdError(f"{path}: {error.strerror}.") from error
    return Series(tm, time, nodes, arrays.get("group"), arrays.get("links"), arrays.get("link_weight")).tidied()


def samples_of(series: Series, name: str, site: Site) -> tuple[History, int | None]:
    """Each matrix as a fine sample, with its nodes matched to the network's by name; and their step, if known."""
    network, step_s = site.network, series.step_s and min(series.step_s, site.interval_s)
    node = match_names(series.nodes, {name: index for index, name in enumerate(network.nodes)})
    if (node < 0).any():
        unknown = series.nodes[node.argmin()]
        raise TmsrdError(f"{name}: nodes: the network has no node {unknown!r}. {suggest(unknown, network.nodes)}")
    count = np.bincount(node, minlength=len(network.nodes))
    if count.max() > 1:
        twice = network.nodes[count.argmax()]
        raise TmsrdError(f"{name}: nodes: the network's {twice!r} is there {count.max()} times. Give it one name.")
    if count.min() == 0 and len(series.time):
        lacking = network.nodes[count.argmin()]
        log.warning("%s lacks %d node(s), such as %r. Their pairs are unknown.", name, (count == 0).sum(), lacking)
    if step_s and site.interval_s % step_s:
        raise TmsrdError(f"{name}: {rules.uneven_step(step_s, site.interval_s)}")
    if step_s and len(off := series.time[series.time % step_s != 0]):
        raise TmsrdError(f"{name}: time: {rules.off_grid(int(off[0]), step_s)}")
    if not network.self_traffic and len(own := np.argwhere(series.tm.diagonal(0, 1, 2) > 0)):
        when, sender = format_time(int(series.time[own[0, 0]])), series.nodes[own[0, 1]]
        raise TmsrdError(f"{name}: tm at {when}: {sender!r} {rules.SELF_TRAFFIC}")
    order = np.argsort(node)
    blank = Readings.of(0, node[order, None], node[order], 0).rows
    cells = (order[:, None] * len(order) + order).ravel()

    def at(start: int) -> Readings:
        rows = blank.view(np.uint8).copy().view(blank.dtype)  # numpy would copy the records field by field
        rows["bps"] = bps = series.tm[series.time.searchsorted(start)].take(cells)
        return Readings(start, rows[~np.isnan(bps)] if np.isnan(bps).any() else rows)

    return History(series.time, at), step_s


def _load(path: Path) -> _Arrays:
    arrays = {}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if {"tm", "low", "high"} <= archive.keys() and not is_exact(archive["tm"], archive["low"], archive["high"]):
                raise TmsrdError(f"{path}: the file {rules.ESTIMATES}")
            for name in _ARRAYS:
                if name in archive:
                    arrays[name] = np.asarray(archive[name])
    except (ValueError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            message = f"`{name}` holds pickled objects, which are unsafe to load. Save it as {_ARRAYS[name][2]}."
            raise ValueError(message) from error
        raise ValueError("not a .npz file, or a damaged one. Write it again with numpy.savez.") from error
    for name in _REQUIRED:
        if name not in arrays:
            raise ValueError(f"there is no array `{name}`. A series needs {', '.join(_REQUIRED)}.")
    return arrays


def _check_shapes(arrays: _Arrays) -> None:
    def require(name: str, holds: bool | np.bool_) -> None:
        if not holds:
            found = f"{arrays[name].dtype.name} of shape {list(arrays[name].shape)}"
            raise ValueError(f"`{name}` must be {_ARRAYS[name][2]}, but is {found}.")

    for name, array in arrays.items():
        dimensions, kinds, _ = _ARRAYS[name]
        require(name, array.ndim == dimensions and array.dtype.kind in kinds)
    times, nodes = len(arrays["time"]), len(arrays["nodes"])
    if arrays["tm"].shape != (times, nodes, nodes):
        found, needed = list(arrays["tm"].shape), [times, nodes, nodes]
        raise ValueError(f"`tm` has shape {found}, but {times} times and {nodes} nodes need {needed}.")
    if "group" in arrays:
        require("group", len(arrays["group"]) == nodes)
    if (links := arrays.get("links")) is not None:
        require("links", links.shape[1] == 2 and ((links >= 0) & (links < nodes)).all())
    if (weight := arrays.get("link_weight")) is not None:
        require("link_weight", len(weight) == len(arrays.get("links", ())) and (weight > 0).all())


def _nodes(array: NDArray[Any]) -> tuple[str, ...]:
    nodes = tuple((name.decode(errors="replace") if isinstance(name, bytes) else str(name)) for name in array.tolist())
    for name, count in Counter(nodes).items():
        if count > 1:
            raise ValueError(f"nodes: {name!r} is there {count} times. Give each node a name of its own.")
    return nodes


def _seconds(time: NDArray[Any]) -> NDArray[np.int64]:
    if time.dtype.kind == "M":
        time = (time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if len(bad := np.flatnonzero(~((time >= 0) & (time < MAX_TIME) & (time == np.floor(time))))):
        raise ValueError(f"time[{bad[0]}] is {time[bad[0]]}. Times must be whole Unix seconds, not milliseconds.")
    distinct, count = np.unique(time, return_counts=True)
    if (count > 1).any():
        repeated = format_time(int(distinct[count.argmax()]))
        raise ValueError(f"time: {repeated} is there {count.max()} times. Give each interval one matrix, in UTC.")
    return time.astype(np.int64)


def _check_rates(tm: NDArray[np.floating], time: NDArray[np.int64], nodes: tuple[str, ...]) -> None:
    if (bad := rules.is_bad_rate(tm)).any():
        index, src, dst = np.unravel_index(bad.argmax(), tm.shape)
        raise ValueError(
            f"tm[{index}, {src}, {dst}], from {nodes[src]!r} to {nodes[dst]!r} at {format_time(int(time[index]))}, "
            f"is {tm[index, src, dst]:g}. {rules.RATE_RULE}, or NaN if it is unknown."
        )
