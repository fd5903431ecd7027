"""EDTMSR as an estimator."""

import torch
from torch import Tensor

from tmsrd.errors import TmsrdError
from tmsrd.estimation.device import Runtime
from tmsrd.estimation.edtmsr.grid import Grid
from tmsrd.estimation.edtmsr.network import Edtmsr
from tmsrd.estimation.fit import fit
from tmsrd.estimation.model_file import Weights
from tmsrd.estimation.query import Prediction, Query
from tmsrd.estimation.simple import shares, with_sample_bands
from tmsrd.network import Network

MAX_LOG = 20.0  # keeps an output finite, whatever the input


def named_groups(network: Network) -> list[list[str]]:
    return [
        [network.nodes[node] for node in network.members(len(network.nodes) + g)] for g in range(len(network.groups))
    ]


class EdtmsrEstimator:
    """Its weights belong to one network's nodes and groups, though these may be listed in another order."""

    def __init__(self, weights: Weights, network: Network, runtime: Runtime) -> None:
        groups, self._unit = weights.settings["groups"], weights.settings["unit_bps"]
        if not self.fits(weights, network):
            raise TmsrdError(
                "the edtmsr model was trained for other nodes or groups. Train it again with `tmsrd train`."
            )
        members = [[network.end_index[name] for name in group] for group in groups]
        self._grid = Grid(members, runtime.device, weights.settings["scale"])
        self._order = torch.tensor(network.group_of[[nodes[0] for nodes in members]], device=runtime.device)
        module = Edtmsr(self._grid.scale, weights.settings["blocks"])
        weights.load_into(module)
        self._forward = runtime.graphed(runtime.place(module).eval())

    @staticmethod
    def fits(weights: Weights, network: Network) -> bool:
        return set(map(frozenset, weights.settings["groups"])) == set(map(frozenset, named_groups(network)))

    @torch.no_grad()
    def __call__(self, query: Query) -> Prediction:
        return with_sample_bands(fit(self.prior(query) + 1e-3, query.seen), query)

    @torch.no_grad()
    def prior(self, query: Query) -> Tensor:
        """[B, 1, P]: the network's own output, as the paper scores it."""
        to_unit = query.seen.level / self._unit
        low = (self._low_resolution(query) * to_unit).view(-1, 1, self._grid.groups, self._grid.groups)
        image = self._forward(low[:, :, self._order][..., self._order].log1p())
        prior: Tensor = self._grid.pairs(image).clamp(0, MAX_LOG).expm1()[:, None] / to_unit
        return prior

    def _low_resolution(self, query: Query) -> Tensor:
        """[B, 1, G * G], with the missing cells from `shares`."""
        read = query.layout.split(query.coarse[:, :1])[2]
        if not read.isnan().any():
            return read
        return torch.where(read.isnan(), query.layout.split(query.layout.coarse(shares(query).x))[2], read)
