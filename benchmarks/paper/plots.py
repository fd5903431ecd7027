"""The plots of docs/paper.md, from the same experiments as its tables."""

from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from benchmarks.paper.experiments import Experiments
from benchmarks.paper.page import PAGE
from benchmarks.paper.runs import STEPS
from benchmarks.paper.series import TITLES
from benchmarks.paper.tables import DEPTHS, OVERLAPS, STUDIED, methods, ptv_cases


@contextmanager
def _panels(name: str, count: int, height: float = 3.2, **shared: bool) -> Iterator[list[Axes]]:
    figure, axes = plt.subplots(1, count, figsize=(9, height), layout="constrained", **shared)
    yield list(axes)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    (PAGE.parent / "paper").mkdir(exist_ok=True)
    figure.savefig(PAGE.parent / "paper" / f"{name}.png", dpi=90)
    plt.close(figure)


def _title(on: Experiments) -> str:
    return f"{TITLES[on.name]} x{STUDIED[on.name]}"


def convergence(series: list[Experiments]) -> None:
    """The paper's figures 1 and 2."""
    on = series[0]
    scale = STUDIED[on.name]
    groups = {
        "by residual blocks": {f"{blocks} blocks": on.central(scale, blocks) for blocks in DEPTHS},
        "by starting point": {"From scratch": on.central(scale), "From x2": on.central(scale, from_x2=True)},
    }
    with _panels("convergence", 2, sharey=True) as axes:
        for panel, (title, results) in zip(axes, groups.items(), strict=True):
            for name, result in results.items():
                losses = result["losses"]
                panel.plot(np.minimum(np.arange(len(losses)) * (STEPS // 30), STEPS)[1:], losses[1:], label=name)
            panel.set(title=f"{_title(on)}, {title}", xlabel="Step")
            panel.legend(frameon=False)
        axes[0].set_ylabel("Validation loss (L1, in logs)")


def comparison(series: list[Experiments]) -> None:
    """The paper's figure 7."""
    with _panels("comparison", len(series), height=4.2, sharey=True) as axes:
        for panel, on in zip(axes, series, strict=True):
            errors = {name.replace("`", ""): run(STUDIED[on.name])["nmae"] for name, run in methods(on).items()}
            colours = ["C0" if "EDTMSR" in name else "C1" if "†" in name else "C7" for name in errors]
            panel.bar_label(panel.barh(list(errors), list(errors.values()), color=colours), fmt="%.3f", padding=2)
            panel.set(title=_title(on), xlabel="NMAE")
            panel.margins(x=0.15)
        axes[0].invert_yaxis()


def overlap(series: list[Experiments]) -> None:
    """The paper's figure 5."""
    with _panels("overlap", len(series)) as axes:
        for panel, on in zip(axes, series, strict=True):
            scale = STUDIED[on.name]
            for setting, peers in ptv_cases(on):
                results = [
                    *(on.federated(setting, scale, peers, o) for o in OVERLAPS),
                    on.federated("PERF", scale, peers),
                ]
                label = f"{peers} peers{setting.removeprefix('PTV')}"
                panel.plot(100 * np.array([*OVERLAPS, 1]), [each["nmae"] for each in results], "o-", label=label)
            panel.axhline(on.untrained("gravity", scale, live=False)["nmae"], color="C7", ls=":", label="gravity")
            panel.axhline(on.central(scale)["nmae"], color="k", ls="--", label="central")
            panel.set(title=_title(on), xlabel="Nodes that all peers see, %", ylabel="NMAE", ylim=(0, None))
            panel.legend(frameon=False, ncols=3, fontsize="small", loc="lower center")


PLOTS = (convergence, comparison, overlap)
