"""A real traffic series: its network, its history and its scored part."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tmsrd.components import Site
from tmsrd.estimation.evidence import gather
from tmsrd.grouping import by_distance
from tmsrd.network import Link, Network
from tmsrd.readings import Readings
from tmsrd.withholding import sums_from

HISTORY = 0.7  # the rest is scored
EVERY = 25  # intervals between fine samples, where not all are
TITLES = {"geant": "GÉANT", "abilene": "Abilene", "meta": "Meta"}


@dataclass(frozen=True, eq=False)
class Series:
    network: Network
    tm: NDArray[np.float32]  # [T, N, N]
    time: NDArray[np.int64]

    @classmethod
    def load(cls, path: Path, develop: bool) -> Self:
        """To `develop` on it, the scored part is left out, and what remains is split in the same way."""
        with np.load(path) as file:
            data = dict(file)
        nodes = tuple(data["nodes"].tolist())
        links = tuple(
            Link(nodes[src], nodes[dst], float(metric))
            for ends, metric in zip(data.get("links", ()), data.get("link_weight", ()), strict=True)
            for src, dst in (ends, ends[::-1])
        )
        groups = tuple(f"g{group}" for group in data["group"])
        network = Network(nodes, groups, bool(np.einsum("tii->", data["tm"]) > 0), links)
        end = int(HISTORY * len(data["tm"])) if develop else None
        return cls(network, data["tm"][:end], data["time"][:end].astype(np.int64))

    @property
    def site(self) -> Site:
        return Site("benchmark", int(np.median(np.diff(self.time))), self.network)

    @property
    def split(self) -> int:
        """The first interval of the scored part."""
        return int(HISTORY * len(self.tm))

    def at_scale(self, scale: int) -> Self:
        """Grouped as in the paper's section V-B: by k-means on distance, or with no links, in node order."""
        network = self.network
        in_order = [f"g{index // scale}" for index in range(len(network.nodes))]
        groups = by_distance(network, scale) if network.links else in_order
        return replace(self, network=replace(network, group_names=tuple(groups)))

    def part(self, members: Sequence[int]) -> Self:
        """What a peer sees that has only these nodes. The other routers still count for distances."""
        whole = self.network
        nodes, groups = (tuple(names[index] for index in members) for names in (whole.nodes, whole.group_names))
        transit = tuple(name for name in whole.nodes if name not in nodes)
        network = replace(whole, nodes=nodes, group_names=groups, transit=transit)
        return replace(self, network=network, tm=self.tm[:, members][:, :, members])

    def readings(self, indexes: Iterable[int], inputs: Collection[str], sampled: Collection[int]) -> list[Readings]:
        """Each interval's `inputs`, and for those that are `sampled` the pairs too."""
        intervals = []
        for index in indexes:
            pairs = Readings.of_matrix(int(self.time[index]), self.tm[index].astype(float))
            sums = sums_from(gather(pairs, self.network), inputs)
            intervals.append(Readings.join([sums, pairs]) if index in sampled else sums)
        return intervals


def parts(network: Network, peers: int, overlap: float) -> list[list[int]]:
    """The paper's section VI-A3: every peer has the same shared nodes, and a region of the others to itself."""
    count = len(network.nodes)
    regions = by_distance(network, -(-count // peers)) if network.links else [""] * count
    shared = np.random.default_rng(0).permutation(count)[: round(overlap * count)].tolist()
    others = [node for node in sorted(range(count), key=regions.__getitem__) if node not in shared]
    return [sorted([*shared, *own.tolist()]) for own in np.array_split(np.array(others, int), peers)]
