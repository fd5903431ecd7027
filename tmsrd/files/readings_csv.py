"""The readings CSV: time,src,dst,kind,bps, with optional origin and error."""

from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tmsrd.components import Site
from tmsrd.errors import suggest
from tmsrd.files import rules
from tmsrd.files.csv_layout import find_layout
from tmsrd.files.csv_table import Table, read_table
from tmsrd.files.history import History, latest
from tmsrd.files.times import parse_times
from tmsrd.names import match_names
from tmsrd.network import Network
from tmsrd.readings import Kind, Origin, Readings


def read_readings_csv(path: Path, site: Site) -> History:
    layout = find_layout(path, required=("time", "src", "dst", "bps"), optional=("kind", "origin", "error"))
    if {"low", "high"} <= set(layout.names):
        raise layout.fault(layout.header_line, f"the file {rules.ESTIMATES}")
    if "type" in layout.names and "kind" not in layout.names:  # or its link readings would pass for demands
        raise layout.fault(layout.header_line, "unknown column 'type'. Rename it to 'kind', or remove it.")
    table = read_table(layout, texts=("time", "src", "dst", "kind", "origin"), numbers=("bps", "error"))
    starts, interval = _intervals(table, site.interval_s)
    kind, origin = _keyword(table, "kind", Kind.DEMAND), _keyword(table, "origin", Origin.COUNTER)
    is_link = kind == Kind.LINK
    src, dst = _ends(table, "src", is_link, site.network), _ends(table, "dst", is_link, site.network)
    bps, error = _rates(table, "bps"), _rates(table, "error")
    _check_links(table, src, dst, is_link, site.network)
    if not site.network.self_traffic:
        _check_no_self_traffic(table, src, dst, ~is_link & (bps > 0), site.network)

    known = np.flatnonzero(~np.isnan(bps))
    order = known[np.argsort(interval[known], kind="stable")]
    edges = np.searchsorted(interval[order], np.arange(len(starts) + 1, dtype=interval.dtype))

    def at(start: int) -> Readings:
        index = np.searchsorted(starts, start)
        rows = order[edges[index] : edges[index + 1]]
        errors = np.fmax(error[rows], 0)  # an empty error is zero
        return latest(
            Readings.of(start, src[rows], dst[rows], bps[rows], kind=kind[rows], origin=origin[rows], error=errors)
        )

    return History(starts[np.diff(edges) > 0], at)


def _intervals(table: Table, interval_s: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """The distinct starts in order, and each row's position among them."""
    column = table.texts["time"]
    times, problem = parse_times(column.values)
    table.refuse_cell(np.isnan(times)[column.codes], "time", problem)
    is_off = (times % interval_s != 0)[column.codes]
    table.refuse(is_off, lambda _: rules.off_grid(times[column.codes[is_off.argmax()]], interval_s))
    starts, position = np.unique(times.astype(np.int64), return_inverse=True)
    return starts, position.astype(np.int32)[column.codes]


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


def _rates(table: Table, name: str) -> NDArray[np.float64]:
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
