"""The readings CSV: time,src,dst,kind,bps, with optional origin and error."""

import logging
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.components import Site
from tmsrd.errors import TmsrdError, suggest
from tmsrd.files import rules
from tmsrd.files.averaging import usual_step_s
from tmsrd.files.csv_layout import find_layout, header_has
from tmsrd.files.csv_table import Table, read_table
from tmsrd.files.history import History, latest
from tmsrd.files.times import format_time, parse_times
from tmsrd.names import match_names
from tmsrd.network import Network
from tmsrd.readings import READING, Kind, Origin, Readings

log = logging.getLogger(__name__)

COLUMNS = ("time", "src", "dst", "bps")
BAND = ("low", "high")
ROWS_AT_ONCE = 1 << 20
MIN_PAIRS = 6  # a matrix of three nodes. Fewer pairs may well all be idle.
REPEATS = "The later row replaces the earlier: they are not added up. Check that the times are in UTC and complete."


def readings_table(path: Path) -> Table:
    optional = ("kind", "origin", "error", *(BAND if header_has(path, BAND) else ()))
    layout = find_layout(path, required=COLUMNS, optional=optional)
    if "type" in layout.names and "kind" not in layout.names:  # or its link readings would pass for demands
        raise layout.fault(layout.header_line, "unknown column 'type'. Rename it to 'kind', or remove it.")
    table = read_table(layout, texts=("time", "src", "dst", "kind", "origin"), numbers=("bps", "error", *BAND))
    if "low" in layout.columns:  # as `tmsrd export` writes it. Only an exact measurement has a band of no width.
        unmeasured = (table.numbers["low"] != table.numbers["high"]) & ~np.isnan(table.numbers["bps"])
        table.refuse(unmeasured, lambda _: f"the file {rules.ESTIMATES}")
    return table


def read_readings_csv(path: Path, site: Site) -> tuple[History, int | None]:
    """The readings, and their step, which is the interval or an even part of it. One time alone shows none."""
    table = readings_table(path)
    starts, interval = times_of(table)
    step_s = _step_s(table, starts, interval, site.interval_s) if len(starts) > 1 else None
    kind, origin = _keyword(table, "kind", Kind.DEMAND), _keyword(table, "origin", Origin.COUNTER)
    is_link = kind == Kind.LINK
    src, dst = _ends(table, "src", is_link, site.network), _ends(table, "dst", is_link, site.network)
    bps, error = rates_of(table, "bps"), rates_of(table, "error")
    _check_links(table, src, dst, is_link, site.network)
    if not site.network.self_traffic:
        _check_no_self_traffic(table, src, dst, ~is_link & (bps > 0), site.network)

    is_pair = ~is_link & (src < len(site.network.nodes)) & (dst < len(site.network.nodes))
    columns: dict[str, Any] = {"src": src, "dst": dst, "kind": kind, "origin": origin, "bps": bps, "error": error}
    known = _is_known(len(starts), interval, bps, is_pair, len(site.network.nodes))
    return _history(path, starts, interval, known, columns), step_s


def _history(
    path: Path,
    starts: NDArray[np.int64],
    interval: NDArray[np.int32],
    known: NDArray[np.bool_],
    columns: dict[str, NDArray[Any]],
) -> History:
    order = None  # most files need no sorting
    if not known.all() or (interval[1:] < interval[:-1]).any():
        order = np.flatnonzero(known)
        order = order[np.argsort(interval[order], kind="stable")]
        interval = interval[order]
    edges = np.searchsorted(interval, np.arange(len(starts) + 1, dtype=interval.dtype))
    warned = False

    def at(start: int) -> Readings:
        nonlocal warned
        index = starts.searchsorted(start)
        first, after = edges[index : index + 2]
        rows, own = np.empty(after - first, READING), slice(first, after) if order is None else order[first:after]
        for name, column in columns.items():
            rows[name] = column[own]
        rows["error"] = np.fmax(rows["error"], 0)  # an empty error is zero
        readings = latest(Readings(start, rows))
        if len(readings) < len(rows) and not warned:
            warned = True
            log.warning("%s has a reading twice at %s. %s", path, format_time(start), REPEATS)
        return readings

    return History(starts[np.diff(edges) > 0], at)


def times_of(table: Table) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """The distinct times in order, and each row's position among them."""
    column = table.texts["time"]
    times, problem = parse_times(column.values)
    table.refuse_cell(np.isnan(times)[column.codes], "time", problem)
    table.refuse_cell((times % 1 > 0)[column.codes], "time", "is not the start of an interval. Give whole seconds.")
    starts, position = np.unique(times.astype(np.int64), return_inverse=True)
    return starts, position.astype(np.int32)[column.codes]


def _step_s(table: Table, starts: NDArray[np.int64], interval: NDArray[np.int32], interval_s: int) -> int:
    step_s = min(usual_step_s(starts) or interval_s, interval_s)
    if interval_s % step_s and (starts % step_s == 0).all():
        raise TmsrdError(f"{table.layout.path}: {rules.uneven_step(step_s, interval_s)}")
    step_s = interval_s if interval_s % step_s else step_s
    is_off = (starts % step_s != 0)[interval]
    table.refuse(is_off, lambda _: rules.off_grid(starts[interval[is_off.argmax()]], step_s))
    return step_s


def _is_known(
    intervals: int, interval: NDArray[np.int32], bps: NDArray[np.float64], is_pair: NDArray[np.bool_], nodes: int
) -> NDArray[np.bool_]:
    """Which rates are there, and of no empty matrix. One row of zeros is only an idle node."""
    known = ~np.isnan(bps)
    pairs, busy = np.zeros(intervals, np.int64), np.zeros(intervals, bool)
    for first in range(0, len(bps), ROWS_AT_ONCE):
        part = slice(first, first + ROWS_AT_ONCE)
        pairs += np.bincount(interval[part][known[part] & is_pair[part]], minlength=intervals)
        busy[interval[part][(bps[part] > 0) & is_pair[part]]] = True
    empty = ~busy & (pairs >= pairs.max(initial=max(MIN_PAIRS, nodes + 1)))
    return np.asarray(known & ~(empty[interval] & is_pair))


def _keyword(table: Table, name: str, default: IntEnum) -> NDArray[np.int8]:
    column, words = table.texts[name], {member.name.lower(): member.value for member in type(default)}
    numbers = match_names(column.values, words | {"": default.value}).astype(np.int8)[column.codes]
    table.refuse_cell(numbers < 0, name, f"is unknown. It must be {' or '.join(words)}.")
    return numbers


def _ends(table: Table, name: str, is_link: NDArray[np.bool_], network: Network) -> NDArray[np.int16]:
    """Each row's router if it is a link's reading, and otherwise its node, group or `*`."""
    column = table.texts[name]

    def numbers(what: str, known: dict[str, int], rows: NDArray[np.bool_]) -> NDArray[np.int16]:
        found = match_names(column.values, known).astype(np.int16)[column.codes]
        table.refuse(
            rows & (found < 0),
            lambda row: f"{name}: the network has no {what} {row[name]!r}. {suggest(row[name], known)}",
        )
        return found

    ends = numbers("node or group", network.end_index, ~is_link)
    return np.where(is_link, numbers("router", network.router_index, is_link), ends)


def rates_of(table: Table, name: str) -> NDArray[np.float64]:
    rates = table.numbers[name]
    table.refuse_cell(rules.is_bad_rate(rates), name, f"is out of range. {rules.RATE_RULE}, or empty if it is unknown.")
    return rates


def _check_links(
    table: Table, src: NDArray[np.int16], dst: NDArray[np.int16], is_link: NDArray[np.bool_], network: Network
) -> None:
    lacking = is_link.copy()
    lacking[is_link] = network.link_between[src[is_link], dst[is_link]] < 0
    table.refuse(
        lacking,
        lambda row: (
            f"the network has no link from {row['src']!r} to {row['dst']!r}. "
            "Add it to `network.links` in the config, or remove its readings."
        ),
    )


def _check_no_self_traffic(
    table: Table, src: NDArray[np.int16], dst: NDArray[np.int16], sending: NDArray[np.bool_], network: Network
) -> None:
    members = map(network.members, range(len(network.ends)))
    only_node = np.array([nodes[0] if len(nodes) == 1 else -1 for nodes in members], np.int16)  # a group may be of one
    sender, receiver = only_node[src * sending], only_node[dst * sending]
    table.refuse(sending & (sender >= 0) & (sender == receiver), lambda row: f"{row['src']!r} {rules.SELF_TRAFFIC}")
