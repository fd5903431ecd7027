"""Which readings a config gives, which it lacks, and which of those would help most."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tmsrd.estimation.tables import add_up, table_of
from tmsrd.names import first_few
from tmsrd.network import Network
from tmsrd.readings import READING, Kind, Readings


@dataclass(frozen=True)
class Tally:
    """Of one kind of reading."""

    wanted: int
    missing: Sequence[str]

    @property
    def given(self) -> int:
        return self.wanted - len(self.missing)

    def __str__(self) -> str:
        partly = self.missing and self.given
        return f"{self.given} of {self.wanted}" + (f"; missing: {first_few(self.missing)}" if partly else "")


@dataclass(frozen=True)
class Coverage:
    sent: Tally
    received: Tally
    cells: Tally  # of the LR matrix; none are wanted if every node is a group of its own
    links: Tally
    rows: Tally  # those that a fine sample covers whole
    pairs: int

    def lines(self) -> Iterator[tuple[str, str]]:
        yield "totals sent", str(self.sent)
        yield "totals received", str(self.received)
        yield "LR cells", str(self.cells) if self.cells.wanted else "none, as there are no groups"
        yield "link loads", str(self.links) if self.links.wanted else "none, as there are no links"
        yield "sampled rows", str(self.rows)
        yield "measured pairs", str(self.pairs)

    def advice(self) -> Iterator[str]:
        """In the order of the gains on real networks (docs/accuracy.md)."""
        lacking = list(dict.fromkeys([*self.sent.missing, *self.received.missing]))
        totals = f"Count the edge ports of {first_few(lacking)} over SNMP, with `edge_of`."
        has_nothing = not (self.sent.given or self.received.given or self.cells.given or self.links.given)
        if has_nothing:
            yield totals
        if self.rows.missing:
            yield (
                f"Take fine samples of {first_few(self.rows.missing)}: export their flows now and then, or import "
                "history. A row with no sample is rough, and its error is unknown."
            )
        if lacking and not has_nothing:
            yield totals
        if not self.links.wanted:
            yield "List the links with their IGP metrics, and count their ports with `link`."
        elif self.links.missing:
            yield f"Count the links {first_few(self.links.missing)}, with `link`. Their metrics must be the IGP's."
        if not self.cells.wanted and self.rows.missing:
            yield "Put the nodes into groups, and measure group to group with aggregated flows or class counters."
        elif self.cells.missing:
            yield f"Measure {first_few(self.cells.missing)} with aggregated flows, LSP counters or class counters."


def coverage_of(parts: Sequence[Readings], network: Network) -> Coverage:
    """Sums that finer readings add up to count as given."""
    rows = np.concatenate([np.empty(0, READING), *(part.rows for part in parts)])
    is_link, count = rows["kind"] == Kind.LINK, len(network.nodes)
    table = table_of(rows[~is_link], network)[0]
    unknown = np.isnan(add_up(table, network))
    loaded = set(network.link_between[rows["src"][is_link], rows["dst"][is_link]].tolist())

    def by_node(missing: ArrayLike) -> Tally:
        return Tally(count, [network.nodes[node] for node in np.flatnonzero(missing)])

    groups = network.groups if len(network.groups) < count else ()
    # A node with no traffic to itself leaves its group, if it is alone in that, no cell to measure.
    void = 0 if network.self_traffic or not groups else int((np.bincount(network.group_of) == 1).sum())
    cells = np.argwhere(unknown[count : count + len(groups), count : count + len(groups)]).tolist()
    links = [f"{link.src} -> {link.dst}" for index, link in enumerate(network.links) if index not in loaded]
    return Coverage(
        sent=by_node(unknown[:count, -1]),
        received=by_node(unknown[-1, :count]),
        cells=Tally(len(groups) ** 2 - void, [f"{groups[src]} -> {groups[dst]}" for src, dst in cells]),
        links=Tally(len(network.links), links),
        rows=by_node(unknown[:count, :count].any(axis=1)),
        pairs=int((~np.isnan(table[:count, :count])).sum()),
    )
