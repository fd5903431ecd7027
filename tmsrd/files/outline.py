"""What a history says of its network, for when there is no config yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.files.averaging import usual_step_s
from tmsrd.files.inputs import Format, files_in, format_of
from tmsrd.files.readings_csv import rates_of, readings_table, times_of
from tmsrd.files.rules import names_of
from tmsrd.files.series import Series, read_series
from tmsrd.files.surges import is_surge
from tmsrd.files.xml_matrices import MAX_NODES, read_xml_series
from tmsrd.network import ANY


@dataclass(frozen=True, eq=False)
class Outline:
    nodes: tuple[str, ...]
    mean: NDArray[np.float64]  # [N, N] in bit/s, without surges; NaN for a pair that was never measured
    step_s: int | None
    self_traffic: bool
    group: NDArray[Any] | None = None  # these three as in Series
    links: NDArray[np.integer] | None = None
    link_weight: NDArray[Any] | None = None


def outline(paths: Sequence[Path]) -> Outline:
    series = series_in(paths)
    total, count = np.zeros((2, *series.tm.shape[1:]))
    for tm in compress(series.tm, ~is_surge([np.nansum(tm) for tm in series.tm])):
        total += np.nan_to_num(tm)
        count += ~np.isnan(tm)
    mean = total / np.where(count > 0, count, np.nan)
    self_traffic = bool((series.tm.diagonal(0, 1, 2) > 0).any() or not count.any())
    return Outline(series.nodes, mean, series.step_s, self_traffic, series.group, series.links, series.link_weight)


def series_in(paths: Sequence[Path]) -> Series:
    """Of the XML files together, or of another file: whichever names the most nodes."""
    formats = {path: format_of(path) for path in files_in(paths)}
    found = [read_series(path) for path in formats if formats[path] == Format.SERIES]
    found.append(read_xml_series(path for path in formats if formats[path] == Format.XML))
    found += [_pairs_in(path) for path in formats if formats[path] == Format.READINGS]
    if not (widest := max(found, key=lambda series: len(series.nodes))).nodes:
        raise TmsrdError(
            f"{names_of(paths)}: found no traffic between named nodes. Flow records and captures name none. "
            "Give matrices or readings."
        )
    return widest


def _pairs_in(path: Path) -> Series:
    """The fine samples of a readings CSV, which may be none."""
    table = readings_table(path)
    (starts, interval), bps, kind = times_of(table), rates_of(table, "bps"), table.texts["kind"]
    names = [ANY, *sorted({*table.texts["src"].values, *table.texts["dst"].values} - {ANY})]
    if len(names) > 2 * MAX_NODES:
        raise TmsrdError(f"{path}: it has {len(names)} names, and the limit is {MAX_NODES} nodes.")
    index = {name: position for position, name in enumerate(names)}
    src, dst = (
        np.array([index[name] for name in column.values], np.int16)[column.codes]
        for column in (table.texts["src"], table.texts["dst"])
    )
    used = np.array([word.lower() != "link" for word in kind.values], bool)[kind.codes] & ~np.isnan(bps)
    read = np.zeros((len(names), len(names)), bool)
    read[src[used], dst[used]] = True
    # In the order in which they first send.
    nodes = sorted(_nodes(read).tolist(), key=lambda node: np.argmax(np.append(src == node, True)))
    place = np.full(len(names), -1, np.int16)
    place[nodes] = range(len(nodes))
    used &= (place[src] >= 0) & (place[dst] >= 0)
    sampled, sample = np.unique(interval[used], return_inverse=True)
    tm = np.full((len(sampled), len(nodes), len(nodes)), np.nan, np.float32)
    tm[sample, place[src[used]], place[dst[used]]] = bps[used]
    series = Series(tm, starts[sampled], tuple(names[node] for node in nodes), stated_step_s=usual_step_s(starts))
    return series.tidied()


def _nodes(read: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Nothing marks a name as a group's. Nodes are the largest set that pairs join, or those with totals if more."""
    from scipy.sparse.csgraph import connected_components

    _, component = connected_components(read[1:, 1:], directed=False)
    paired = np.flatnonzero(read[1:, 1:].any(axis=0) | read[1:, 1:].any(axis=1))
    joined = paired[component[paired] == np.bincount(component[paired], minlength=1).argmax()]
    with_totals = np.flatnonzero(read[0, 1:] | read[1:, 0])
    return 1 + (joined if len(joined) >= len(with_totals) else with_totals)
