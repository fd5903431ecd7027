"""Federations of edtmsr-plus on three real networks. Each experiment gives lists of NMAE, in the order of the peers."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch

from benchmarks.federated.grid import Fit, federate
from benchmarks.federated.sites import SAMPLES, SETTINGS, Peer, model_of, pooled
from benchmarks.paper.cache import Result
from benchmarks.paper.series import parts
from tmsrd.estimation.model_file import Model
from tmsrd.federation.learner import Learner, Task, first_tensors
from tmsrd.federation.strategy import PAPERS, Rule
from tmsrd.federation.update import SCORES, Tensors, Update
from tmsrd.training import improve

ROUNDS, STEPS = 6, Task().steps
FEW_ROUNDS, FEW_STEPS = 3, 15  # where there are many federations to run
Spoil = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # from the global tensor, and an honest peer's
GARBAGE: dict[str, Spoil] = {
    "NaN": lambda base, honest: base * torch.nan,
    "Noise": lambda base, honest: torch.randn_like(base),
    "Reversed": lambda base, honest: base - 10 * (honest - base),
}


def trained(peers: Sequence[Fit], rounds: int, rule: Rule = PAPERS, dropped: int = 0) -> Tensors:
    *_, tensors = federate(peers, first_tensors(Task()), rounds, rule, dropped)
    return tensors


class Experiments:
    def __init__(self, peers: Sequence[Peer]) -> None:
        self.peers = peers

    @cached_property
    def _learners(self) -> list[Learner]:
        return [peer.learner(STEPS) for peer in self.peers]

    @cached_property
    def _brief_learners(self) -> list[Learner]:
        return [peer.learner(FEW_STEPS) for peer in self.peers]

    @cached_property
    def _global(self) -> Tensors:
        return trained([each.fit for each in self._learners], ROUNDS)

    def _errors(self, models: Sequence[Model | None] | Tensors) -> list[float]:
        each = [model_of(models)] * len(self.peers) if isinstance(models, dict) else models
        return [peer.error(model) for peer, model in zip(self.peers, each, strict=True)]

    def bundled(self) -> Result:
        return {"errors": self._errors([None] * len(self.peers))}

    def central(self) -> Result:
        return {"errors": self._errors(pooled(self.peers, len(self.peers) * ROUNDS * STEPS))}

    def three_peers(self) -> Result:
        """As in the daemon, each peer tunes by itself too, and the global model has to beat the result."""
        alone = [improve(peer.intervals, peer.series.site, SETTINGS, None) for peer in self.peers]
        chosen = [each.contest(self._global, own) or own for each, own in zip(self._learners, alone, strict=True)]
        return {"alone": self._errors(alone), "global": self._errors(self._global), "published": self._errors(chosen)}

    def newcomer(self, index: int, known: bool) -> Result:
        """If its network is not `known` to the federation, the global model comes from the other two."""
        others = [each.fit for position, each in enumerate(self._learners) if position != index]
        return {"errors": self.peers[index].as_newcomer(self._global if known else trained(others, FEW_ROUNDS))}

    def ten_peers(self, dropped: int) -> Result:
        """The networks' histories are cut into four, three and three periods."""
        learners = [
            peer.learner(FEW_STEPS, slice(part * SAMPLES // count, (part + 1) * SAMPLES // count))
            for peer, count in zip(self.peers, (4, 3, 3), strict=True)
            for part in range(count)
        ]
        return {"errors": self._errors(trained([each.fit for each in learners], ROUNDS, dropped=dropped))}

    def garbage(self, kind: str | None, aggregate: str) -> Result:
        """A fourth peer spoils the last one's update, and claims a billion samples."""
        learners = self._brief_learners

        def spoilt(base: Tensors, round: int) -> Update:
            honest = learners[-1].fit(base, round).tensors
            tensors = {name: GARBAGE[kind](base[name], honest[name]) for name in base}
            return Update(tensors, 10**9, dict.fromkeys(SCORES, 0.0))

        torch.manual_seed(0)
        tensors = trained([each.fit for each in learners] + [spoilt] * bool(kind), FEW_ROUNDS, Rule(aggregate))
        chosen = [each.contest(tensors, None) for each in learners]
        return {"global": self._errors(tensors), "published": self._errors(chosen)}

    def partial_views(self, index: int, count: int, scale: int) -> Result:
        """PTV with no overlap. The global model is then scored on the whole network."""
        whole = self.peers[index].series
        views = [Peer(whole.part(members).at_scale(scale)) for members in parts(whole.network, count, 0)]
        tensors = trained([view.learner(FEW_STEPS).fit for view in views], ROUNDS)
        return {"error": self.peers[index].error(model_of(tensors))}
