"""The tables of docs/paper.md. Asking for one runs its experiments."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.paper.baselines import FROM_LR
from benchmarks.paper.cache import Result
from benchmarks.paper.experiments import Experiments
from benchmarks.paper.page import Table
from benchmarks.paper.runs import STEPS
from benchmarks.paper.series import TITLES

SCALES = {"geant": (2, 3, 4, 6), "meta": (2, 4)}
PERF_PEERS = (2, 4, 10)
PTV_PEERS = {"geant": (2, 4), "meta": (2,)}  # more would leave each fewer than 4 of Meta's 8 pods
COMPARED = {"geant": 4, "meta": 2}  # peers, where federation stands beside the baselines
STUDIED = {"geant": 4, "meta": 2}  # the scale, where only one is run
SLOW = ("SVR", "Gradient boosting")  # with a model for each pair, they run at that scale alone
OVERLAPS = (0, 0.5)  # the paper's 100% is PERF
DEPTHS = (2, 4, 8, 16)
LONGER = 4  # times
SEEDS = (0, 1, 2)


def nmae(result: Result) -> str:
    return f"{result['nmae']:.3f}"


def methods(on: Experiments) -> dict[str, Callable[[int], Result]]:
    """By name, each method's result at a scale."""
    return {
        "EDTMSR, central": on.central,
        "EDTMSR, PERF": partial(on.federated, "PERF", peers=COMPARED[on.name]),
        "EDTMSR, PTV": partial(on.federated, "PTV", peers=COMPARED[on.name]),
        **{name: partial(on.baseline, name) for name in FROM_LR},
        **{f"`{name}`": partial(on.untrained, name, live=False) for name in ("gravity", "shares")},
        "Fractal †": partial(on.baseline, "Fractal"),
        **{f"`{name}` †": partial(on.untrained, name, live=True) for name in ("shares", "edtmsr-plus")},
    }


def _columns(series: list[Experiments]) -> list[tuple[Experiments, int]]:
    return [(on, scale) for on in series for scale in SCALES[on.name]]


def _heads(series: list[Experiments]) -> list[str]:
    return [f"{TITLES[on.name]} x{scale}" for on, scale in _columns(series)]


def by_scale(series: list[Experiments]) -> Table:
    yield ["NMAE", *_heads(series)]
    for name in methods(series[0]):
        results = [(name not in SLOW or s == STUDIED[on.name]) and methods(on)[name](s) for on, s in _columns(series)]
        yield [name, *(nmae(result) if result else "" for result in results)]


def measures(series: list[Experiments]) -> Table:
    def cells(result: Result) -> Iterator[str]:
        yield from (f"{result['mae']:.4f}", f"{result['ssim']:.3f}", f"{result['psnr_db']:.1f}")
        yield f"{result['unfitted']:.3f}" if "unfitted" in result else ""

    heads = [(f"{TITLES[on.name]} x{STUDIED[on.name]}: MAE", "SSIM", "PSNR, dB", "NMAE, no fit") for on in series]
    yield ["", *(head for four in heads for head in four)]
    for name in methods(series[0]):
        yield [name, *(cell for on in series for cell in cells(methods(on)[name](STUDIED[on.name])))]


def depth(series: list[Experiments]) -> Table:
    yield ["NMAE", *(f"{blocks} blocks" for blocks in DEPTHS), "4 blocks, other seeds"]
    for on in series:
        scale = STUDIED[on.name]
        others = ", ".join(nmae(on.central(scale, seed=seed)) for seed in SEEDS[1:])
        yield [f"{TITLES[on.name]} x{scale}", *(nmae(on.central(scale, blocks)) for blocks in DEPTHS), others]


def start(series: list[Experiments]) -> Table:
    columns = [(on, scale) for on, scale in _columns(series) if scale > 2]
    yield ["NMAE (best validation loss)", *(f"{TITLES[on.name]} x{scale}" for on, scale in columns)]
    for name, from_x2 in (("From scratch", False), ("From x2", True)):
        results = [on.central(scale, from_x2=from_x2) for on, scale in columns]
        yield [name, *(f"{nmae(result)} ({min(result['losses']):.3f})" for result in results)]


def perf(series: list[Experiments]) -> Table:
    yield ["NMAE", "Central", *(f"{peers} peers" for peers in PERF_PEERS)]
    for on in series:
        scale = STUDIED[on.name]
        results = [on.central(scale), *(on.federated("PERF", scale, peers) for peers in PERF_PEERS)]
        yield [f"{TITLES[on.name]} x{scale}", *map(nmae, results)]


def longer(series: list[Experiments]) -> Table:
    on = series[0]
    scale = STUDIED[on.name]
    yield [f"NMAE, {TITLES[on.name]} x{scale}", "Central", "PERF, 2 peers"]
    yield [f"{STEPS} steps", nmae(on.central(scale)), nmae(on.federated("PERF", scale, 2))]
    yield [f"{LONGER * STEPS:,} steps", *(nmae(on.longer(scale, peers, LONGER)) for peers in (0, 2))]


def ptv_cases(on: Experiments) -> list[tuple[str, int]]:
    return [*(("PTV", peers) for peers in PTV_PEERS[on.name]), ("PTV, own rows", COMPARED[on.name])]


def ptv(series: list[Experiments]) -> Table:
    yield ["NMAE, by overlap", *(f"{overlap:.0%}" for overlap in OVERLAPS), "100% (PERF)"]
    for on in series:
        scale = STUDIED[on.name]
        for setting, peers in ptv_cases(on):
            results = [on.federated(setting, scale, peers, overlap) for overlap in OVERLAPS]
            name = f"{TITLES[on.name]} x{scale}, {peers} peers{setting.removeprefix('PTV')}"
            yield [name, *map(nmae, results), nmae(on.federated("PERF", scale, peers))]


def dropped(series: list[Experiments]) -> Table:
    yield ["NMAE, by peers dropped in each round", "None", "Half", "All but one"]
    for on in series:
        scale = STUDIED[on.name]
        for setting, peers in [("PERF", 10), *(("PTV", count) for count in PTV_PEERS[on.name])]:
            results = [on.federated(setting, scale, peers, dropped=count) for count in (0, peers // 2, peers - 1)]
            yield [f"{TITLES[on.name]} x{scale}, {setting}, {peers} peers", *map(nmae, results)]


TABLES = (depth, start, ptv, dropped, by_scale, measures, perf, longer)
