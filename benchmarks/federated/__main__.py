"""Federates edtmsr-plus between GÉANT, Abilene and Meta, and writes the tables into docs/paper.md."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.federated.experiments import GARBAGE, Experiments
from benchmarks.federated.sites import Peer
from benchmarks.paper.cache import Cache, Result, options
from benchmarks.paper.page import Table, show
from benchmarks.paper.series import TITLES, Series

given = options(__doc__, "federated")
results = Cache(given.cache, given.develop)
experiments = Experiments([Peer(Series.load(given.data / f"{name}.npz", given.develop)) for name in TITLES])


def run(name: str, *arguments: object) -> Result:
    return results.get(" ".join(map(str, (name, *arguments))), partial(getattr(experiments, name), *arguments))


def cells(errors: Sequence[float], against: Sequence[float] | None = None) -> list[str]:
    if against is None:
        return [f"{error:.4f}" for error in errors]
    return [f"{error:.4f} ({error / other - 1:+.1%})" for error, other in zip(errors, against, strict=True)]


def three_peers() -> Table:
    central, three = run("central")["errors"], run("three_peers")
    yield ["NMAE (against central)", *TITLES.values()]
    yield ["Central, on the pooled samples", *cells(central)]
    yield ["Bundled weights", *cells(run("bundled")["errors"], central)]
    yield ["Alone, with local tuning", *cells(three["alone"], central)]
    yield ["The global model", *cells(three["global"], central)]
    yield ["What the peer publishes", *cells(three["published"], central)]


def newcomer() -> Table:
    yield ["NMAE (against bundled)", *TITLES.values()]
    for known, peers in ((True, "all three networks"), (False, "the other two")):
        arrivals = np.array([run("newcomer", index, known)["errors"] for index in range(len(TITLES))])
        bundled, offered, chosen = arrivals.mean(1).T
        if known:
            yield ["Bundled weights", *cells(bundled)]
        yield [f"The global model of {peers}", *cells(offered, bundled)]
        adopted = (arrivals[..., 2] != arrivals[..., 0]).sum(1)
        counts = [f"{count} of {arrivals.shape[1]}" for count in adopted]
        yield [
            "… as published, and how often it won",
            *map(", ".join, zip(cells(chosen, bundled), counts, strict=True)),
        ]


def ten_peers() -> Table:
    full = run("ten_peers", 0)["errors"]
    yield ["NMAE of the global model", *TITLES.values()]
    yield ["All 10 peers", *cells(full)]
    yield ["Half dropped in each round", *cells(run("ten_peers", 5)["errors"], full)]


def garbage() -> Table:
    bundled = run("bundled")["errors"]
    cases = [(None, "fedavg"), *((kind, "fedavg") for kind in GARBAGE), ("Reversed", "median")]
    yield ["NMAE: global, and published (against bundled)", *TITLES.values()]
    for kind, aggregate in cases:
        result = run("garbage", kind, aggregate)
        both = zip(cells(result["global"]), cells(result["published"], bundled), strict=True)
        yield [f"{kind or 'No garbage'}, `{aggregate}`", *map(", ".join, both)]


def partial_views() -> Table:
    bundled = run("bundled")["errors"]
    yield ["", "NMAE on the whole network (against bundled)"]
    for name, peers, scale in (("geant", 4, 4), ("meta", 2, 2)):
        index = list(TITLES).index(name)
        error = run("partial_views", index, peers, scale)["error"]
        yield [f"{TITLES[name]}, {peers} peers", *cells([error], [bundled[index]])]


for table in (three_peers, newcomer, ten_peers, garbage, partial_views):
    show(table.__name__, table(), write=not given.develop)
print(f"The experiments took {results.cpu_minutes:.0f} CPU-minutes.")
