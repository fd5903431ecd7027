"""The lines that the demo prints."""

from collections.abc import Iterable, Iterator
from statistics import mean

import numpy as np
from numpy.typing import NDArray

from tmsrd.demo.rig import INTERVAL_S, Outcome
from tmsrd.demo.scenario import Scenario

ROW = "{:>8}  {:>13}  {:<12} {:<15} {}"


def introduction(scenario: Scenario, broker_port: int, page_port: int) -> str:
    nodes, groups = len(scenario.network.nodes), len(scenario.network.groups)
    return (
        f"{scenario.title}: {nodes} nodes in {groups} groups, at one interval every {INTERVAL_S} s on loopback.\n"
        f"The daemon polls {2 * nodes} node totals over SNMP and takes {groups**2} group-to-group sums over IPFIX.\n"
        f"From those it estimates all {scenario.network.possible.sum()} pairs, and publishes them over MQTT. "
        "Now and then\nthe routers export every pair for one interval: a fine sample, which the daemon learns from.\n\n"
        f"To watch it, once the daemon is up: http://127.0.0.1:{page_port}/ (add --intervals 600 for a longer look)\n"
        f"To listen in: mosquitto_sub -h 127.0.0.1 -p {broker_port} -t 'tmsrd/#' -v\n"
    )


def nmae(tm: NDArray[np.floating], truth: NDArray[np.floating]) -> float:
    return float(np.abs(tm - truth).sum() / truth.sum())


def table(outcomes: Iterable[Outcome], intervals: int) -> Iterator[str]:
    """A line for each interval as it arrives, and then the mean errors."""
    yield ROW.format("interval", "total", "estimator", "last sample", "error against the truth")
    errors: dict[str, list[float]] = {"before the first fine sample": [], "after it": []}
    expected = 0
    for outcome in outcomes:
        for missed in range(expected, min(outcome.position, intervals)):
            yield ROW.format(missed + 1, "-", "-", "-", "no estimate: the readings did not arrive")
        if outcome.position < intervals:
            summary, age_s = outcome.received.summary, outcome.received.summary["sample_age_s"]
            if outcome.received.measured.any():
                estimator, age, verdict = "-", "this one", "measured pair by pair, not estimated"
            else:
                estimator, age = summary["estimator"], "none yet" if age_s is None else f"{age_s} s ago"
                error = nmae(outcome.received.tm, outcome.truth)
                errors["before the first fine sample" if age_s is None else "after it"].append(error)
                verdict = f"{error:6.1%}  {'#' * round(min(error, 1) * 20)}"
            yield ROW.format(outcome.position + 1, f"{summary['total_bps'] / 1e9:.2f} Gbit/s", estimator, age, verdict)
        if (expected := outcome.position + 1) >= intervals:
            break
    yield "\nThe error is the NMAE: the sum of |estimate - truth| over all pairs, divided by the total traffic."
    yield "Until its first fine sample, the daemon publishes every row as not validated."
    if means := [f"{mean(values):.1%} {when}" for when, values in errors.items() if values]:
        yield f"Mean error: {', and '.join(means)}."
