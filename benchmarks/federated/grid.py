"""A federation in one process: the product's strategy and ClientApp, with calls in place of the broker."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from tmsrd.federation.client import answer, client_app
from tmsrd.federation.flower import Message, PeerGrid
from tmsrd.federation.strategy import PAPERS, Rule, run_round
from tmsrd.federation.update import Tensors, Update

Fit = Callable[[Tensors, int], Update]


class LocalGrid(PeerGrid):
    """In each round a new draw of `dropped` peers never answers."""

    def __init__(self, peers: Sequence[Fit], dropped: int = 0) -> None:
        self._apps, self._dropped = [client_app(fit) for fit in peers], dropped
        self._rng = np.random.default_rng(0)

    def get_node_ids(self) -> Iterable[int]:
        return range(len(self._apps))

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        silent = self._rng.permutation(len(self._apps))[: self._dropped]
        heard = [each for each in messages if each.metadata.dst_node_id not in silent]
        return [answer(self._apps[each.metadata.dst_node_id], each) for each in heard]


def federate(
    peers: Sequence[Fit], tensors: Tensors, rounds: int, rule: Rule = PAPERS, dropped: int = 0
) -> Iterator[Tensors]:
    """The global tensors after each round."""
    grid = LocalGrid(peers, dropped)
    for number in range(1, rounds + 1):
        if update := run_round(grid, tensors, number, rule, quorum=1):
            tensors = update.tensors
        yield tensors
