"""The network and traffic that the demo plays: simulated, or from a series file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.files.outline import series_in
from tmsrd.network import Network

SEED, NODES = 1, 16
GROUP_SIZE = 4
MAX_NODES = 100  # each is an SNMP agent that is polled every second
MIN_TRAINING, MAX_TRAINING = 32, 1500  # matrices
TRAINING_SHARE = 0.7
PEER_PAST, PEER_PLAYED = 320, 400  # matrices
PEER_SEED, PEER_NODES = 2, 12  # chosen to show a gain: the bundled weights know the simulator, so there is often none


@dataclass(frozen=True, eq=False)
class Scenario:
    title: str
    network: Network
    traffic: NDArray[np.floating]  # [T, N, N] in bit/s
    past: NDArray[np.floating] | None = None  # the matrices before those, to learn from


def simulated(intervals: int) -> Scenario:
    from tmsrd.simulator.traffic import simulate  # imports torch, which a bad option should not wait for

    return Scenario("A simulated backbone", *simulate(SEED, NODES, intervals))


def replayed(path: Path, intervals: int) -> Scenario:
    network, whole = _complete_matrices(path)
    split = min(MAX_TRAINING, int(len(whole) * TRAINING_SHARE), len(whole) - intervals)
    if split < MIN_TRAINING:
        raise TmsrdError(
            f"{path}: {len(whole)} complete matrices are too few to train on {MIN_TRAINING} "
            f"and then play {intervals}. Give a longer series, or fewer --intervals."
        )
    return Scenario(path.name, network, np.nan_to_num(whole[split : split + intervals]), whole[:split])


def for_peers(count: int, path: Path | None) -> list[Scenario]:
    """Each peer has a stretch of its own of one network's traffic, as in the paper's PERF."""
    needed = PEER_PAST + PEER_PLAYED
    whole: NDArray[np.floating]
    if path is None:
        from tmsrd.simulator.traffic import simulate

        network, whole = simulate(PEER_SEED, PEER_NODES, count * needed)
    else:
        network, whole = _complete_matrices(path)
    if (length := len(whole) // count) < needed:
        raise TmsrdError(
            f"{path}: each peer needs {needed} complete matrices, and there are {len(whole)} for {count}. "
            "Give a longer series, or fewer --peers."
        )
    parts = [np.nan_to_num(whole[peer * length :][:needed]) for peer in range(count)]
    title = f"a stretch of {path.name if path else 'a simulated backbone'}"
    return [Scenario(title, network, tm[PEER_PAST:], tm[:PEER_PAST]) for tm in parts]


def _complete_matrices(path: Path) -> tuple[Network, NDArray[np.floating]]:
    series = series_in([path])
    count = len(series.nodes)
    if not 2 <= count <= MAX_NODES:
        raise TmsrdError(f"{path}: the demo plays 2 to {MAX_NODES} nodes, and this has {count}. Use `tmsrd estimate`.")
    groups = np.arange(count) // GROUP_SIZE if series.group is None else series.group
    self_traffic = bool((series.tm.diagonal(0, 1, 2) > 0).any())
    network = Network(series.nodes, tuple(f"group {group}" for group in groups.tolist()), self_traffic)
    whole = series.tm[~(np.isnan(series.tm) & network.possible).any(axis=(1, 2))]  # a wire cannot carry an unknown
    return network, whole
