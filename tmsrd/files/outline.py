"""What a history says of its network, for when there is no config yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.files.inputs import Format, files_in, format_of
from tmsrd.files.readings_csv import is_sound, rates_of, readings_table, times_of, usual_step_s
from tmsrd.files.rules import names_of
from tmsrd.files.series import Series, read_series
from tmsrd.files.xml_matrices import MAX_NODES, read_xml_series
from tmsrd.network import ANY


@dataclass(frozen=True, eq=False)
class Outline:
    nodes: tuple[str, ...]
    mean: NDArray[np.float64]  # [N, N] in bit/s; NaN for a pair that was never measured
    step_s: int | None
    self_traffic: bool
    group: NDArray[Any] | None = None  # these three as in Series
    links: NDArray[np.integer] | None = None
    link_weight: NDArray[Any] | None = None


def outline(paths: Sequence[Path]) -> Outline:
    """Of the XML files together, or of another file: whichever names the most nodes."""
    formats = {path: format_of(path) for path in files_in(paths)}
    series = [read_series(path) for path in formats if formats[path] == Format.SERIES]
    series.append(read_xml_series(path for path in formats if formats[path] == Format.XML))
    found = [_of_series(one) for one in series if len(one.time)]
    found += [_of_readings(path) for path in formats if formats[path] == Format.READINGS]
    if not (widest := max(found, key=lambda one: len(one.nodes), default=None)) or not widest.nodes:
        raise TmsrdError(
            f"{names_of(paths)}: found no traffic between named nodes. Flow records and captures name none. "
            "Give matrices or readings, or a CSV of nodes and their prefixes."
        )
    return widest


def _of_series(series: Series) -> Outline:
    total, count = np.zeros((2, *series.tm.shape[1:]))
    for tm in series.tm:
        total += np.nan_to_num(tm)
        count += ~np.isnan(tm)
    self_traffic = bool(total.diagonal().any())
    mean = _mean(total, count)
    return Outline(series.nodes, mean, series.step_s, self_traffic, series.group, series.links, series.link_weight)


def _of_readings(path: Path) -> Outline:
    table = readings_table(path)
    (starts, interval), bps, kind = times_of(table), rates_of(table, "bps"), table.texts["kind"]
    names = [ANY, *sorted({*table.texts["src"].values, *table.texts["dst"].values} - {ANY})]
    if len(names) > 2 * MAX_NODES:
        raise TmsrdError(f"{path}: it has {len(names)} names, and the limit is {MAX_NODES} nodes.")
    index = {name: position for position, name in enumerate(names)}
    src, dst = (
        np.array([index[name] for name in column.values], int)[column.codes]
        for column in (table.texts["src"], table.texts["dst"])
    )
    is_demand = np.array([word.lower() != "link" for word in kind.values], bool)[kind.codes]
    used = is_demand & is_sound(starts, interval, bps, is_demand & (src > 0) & (dst > 0))
    cells, size = src[used] * len(names) + dst[used], len(names) ** 2
    total, count = (np.bincount(cells, weights, size).reshape(len(names), -1) for weights in (bps[used], None))
    nodes = _nodes(count > 0)
    nodes = nodes[np.argsort([np.argmax(src == node) for node in nodes], kind="stable")]  # as they first appear
    mean = _mean(total, count)[np.ix_(nodes, nodes)]
    self_traffic = bool((mean.diagonal() > 0).any() or np.isnan(mean).all())
    return Outline(tuple(names[node] for node in nodes), mean, usual_step_s(starts), self_traffic)


def _nodes(read: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Nothing marks a name as a group's. Nodes are the largest set that pairs join, or those with totals if more."""
    from scipy.sparse.csgraph import connected_components

    _, component = connected_components(read[1:, 1:], directed=False)
    paired = np.flatnonzero(read[1:, 1:].any(axis=0) | read[1:, 1:].any(axis=1))
    joined = paired[component[paired] == np.bincount(component[paired], minlength=1).argmax()]
    with_totals = np.flatnonzero(read[0, 1:] | read[1:, 0])
    return 1 + (joined if len(joined) >= len(with_totals) else with_totals)


def _mean(total: NDArray[Any], count: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(total / np.where(count > 0, count, np.nan))
