"""One round of a Flower strategy, over any Grid. It keeps no state, so any peer can run the next round."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tmsrd.federation.client import arrays_of, reply, update_of
from tmsrd.federation.flower import (
    ConfigRecord,
    DifferentialPrivacyServerSideFixedClipping,
    FedAvg,
    FedAvgM,
    FedMedian,
    FedTrimmedAvg,
    Grid,
    Message,
    PeerGrid,
    Strategy,
)
from tmsrd.federation.update import SCORES, Tensors, Update, fault_in

NEVER_WAIT: dict[str, Any] = {"min_train_nodes": 0, "min_available_nodes": 0}
OUTLYING = 3  # times the median change. Adam's steps have a set size, so honest peers move the weights about as far


@dataclass(frozen=True)
class Rule:
    """How updates become the next global model."""

    aggregate: Literal["fedavg", "median", "trimmed-mean"] = "fedavg"
    server_rate: float = 1.0  # alpha in the paper's equation 6, for fedavg
    trim: float = 0.2  # the share of the peers that trimmed-mean cuts from each end
    clip_norm: float | None = None  # of each peer's change to the weights; by default only outliers are clipped
    noise_multiplier: float = 0.0  # of clip_norm
    max_share: float = 0.5  # of the weight that one peer may have, whatever count it claims


PAPERS = Rule()


def run_round(
    grid: Grid, base: Tensors, number: int, rule: Rule = PAPERS, quorum: int = 2, timeout_s: float | None = None
) -> Update | None:
    """The next global tensors, with the peers' total count and mean scores. None if too few sent a sound update."""
    # Flower lists the nodes twice, and would wait for ever for one that left in between.
    roster = _Roster(grid.get_node_ids())
    if len(roster.nodes) < quorum:
        return None
    requests = list(FedAvg(**NEVER_WAIT).configure_train(number, arrays_of(base), ConfigRecord(), roster))
    # One NaN would poison the mean, and one error reply would make the clipping wrapper drop the round.
    replies = [each for each in grid.send_and_receive(requests, timeout=timeout_s) if not each.has_error()]
    replies.sort(key=lambda each: each.metadata.src_node_id)  # so that the sum is the same in any order of arrival
    updates = [update for update in map(update_of, replies) if _is_sound(update, base)]
    if len(updates) < max(quorum, 1):
        return None

    strategy = _strategy(rule, [_change(update, base) for update in updates])
    strategy.configure_train(number, arrays_of(base), ConfigRecord(), _Roster(()))  # it takes the base from here
    counts = [update.samples for update in updates]
    weighted = [replace(each, samples=n) for each, n in zip(updates, capped(counts, rule.max_share), strict=True)]
    arrays, metrics = strategy.aggregate_train(number, [reply(update, to=requests[0]) for update in weighted])
    tensors = {name: tensor.float() for name, tensor in arrays.to_torch_state_dict().items()} if arrays else {}
    scores: dict[str, Any] = dict(metrics or {})
    return None if fault_in(tensors, base) else Update(tensors, sum(counts), scores)


def capped(counts: Sequence[int], max_share: float) -> list[int]:
    """Sample counts, with the largest cut until none is over `max_share` of their sum. Failing that, all are equal."""
    ranked = sorted(counts, reverse=True)
    for cut, largest in enumerate(ranked):
        if cut * max_share >= 1:
            break
        cap = max_share * sum(ranked[cut:]) / (1 - cut * max_share)  # the `cut` largest stand at the cap
        if largest <= cap:
            return [min(count, int(cap)) for count in counts]
    return [1] * len(counts)


def _is_sound(update: Update, base: Tensors) -> bool:
    return (
        not fault_in(update.tensors, base)
        and update.samples >= 1
        and set(update.scores) == set(SCORES)  # Flower drops the round if the peers' keys differ
        and all(map(math.isfinite, update.scores.values()))
        and _change(update, base) > 1e-12  # Flower's clipping divides by it
    )


def _change(update: Update, base: Tensors) -> float:
    return math.hypot(*(float((update.tensors[name].double() - base[name]).norm()) for name in base))


def _strategy(rule: Rule, changes: Sequence[float]) -> Strategy:
    """Made once the updates are in, since the trimming, the clipping and the noise depend on them."""
    peers = len(changes)
    strategy: FedAvg
    if rule.aggregate == "fedavg":
        strategy = FedAvgM(server_learning_rate=rule.server_rate, **NEVER_WAIT)
    elif rule.aggregate == "median":
        strategy = FedMedian(**NEVER_WAIT)
    else:
        # Flower rounds down, and so would trim nothing from three or four peers.
        strategy = FedTrimmedAvg(beta=max(rule.trim, 1.01 / peers) if peers > 2 else rule.trim, **NEVER_WAIT)
    clip_norm = rule.clip_norm or OUTLYING * statistics.median_low(changes)
    return DifferentialPrivacyServerSideFixedClipping(strategy, rule.noise_multiplier, clip_norm, peers)


class _Roster(PeerGrid):
    """The nodes of one moment."""

    def __init__(self, nodes: Iterable[int]) -> None:
        self.nodes = list(nodes)

    def get_node_ids(self) -> list[int]:
        return self.nodes

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return []
