"""Repeats the paper's evaluation on GÉANT and Meta's pods, and writes its tables and plots into docs/."""

from benchmarks.paper.cache import Cache, options
from benchmarks.paper.experiments import Experiments
from benchmarks.paper.page import show
from benchmarks.paper.plots import PLOTS
from benchmarks.paper.series import Series
from benchmarks.paper.tables import SCALES, TABLES

given = options(__doc__, "paper")
results = Cache(given.cache, given.develop)
series = [Experiments(name, Series.load(given.data / f"{name}.npz", given.develop), results) for name in SCALES]
for table in TABLES:
    show(table.__name__, table(series), write=not given.develop)
if not given.develop:
    for plot in PLOTS:
        plot(series)
print(f"The experiments took {results.cpu_minutes:.0f} CPU-minutes.")
