"""Fills in report.html, with the style, the scripts and the plots' data inside it."""

from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import orjson

from tmsrd import charts
from tmsrd.charts.heatmap import Side, heat_map
from tmsrd.evaluation import Backtest, Comparison
from tmsrd.network import Network
from tmsrd.report import verdict
from tmsrd.report.findings import findings_of
from tmsrd.report.tally import Tally

HERE = Path(__file__).parent


def render(backtest: Backtest, comparison: Comparison, tally: Tally, *, trained: bool) -> str:
    found = findings_of(backtest, comparison, tally, trained=trained)
    style = "".join(path.read_text("utf-8") for path in (charts.STYLE, HERE / "report.css"))
    scripts = [path.read_text("utf-8") for path in (*charts.SCRIPTS, HERE / "report.js")]
    policy = charts.security_policy(" ".join(map(charts.source_hash, scripts)), charts.source_hash(style))
    return (
        _environment()
        .from_string((HERE / "report.html").read_text("utf-8"))
        .render(
            site=backtest.site,
            found=found,
            words=verdict,
            estimators=comparison.means,
            changes={name: metrics.nmae for name, metrics in comparison.means_after_changes.items()},
            plots=_plots(backtest.site.network, comparison, tally),
            version=version("tmsrd"),
            style=style,
            scripts=scripts,
            policy=policy,
        )
    )


def _plots(network: Network, comparison: Comparison, tally: Tally) -> dict[str, Any]:
    side = Side.of_nodes(network)
    return {
        "errors": [
            {"estimator": name, "start": list(results), "nmae": [metrics.nmae for metrics in results.values()]}
            for name, results in comparison.results.items()
        ],
        "followed": list(tally.followed.values()),
        "points": tally.points,
        "traffic": heat_map(side, side, tally.mean(tally.traffic)),
        "error": heat_map(side, side, tally.mean(tally.error)),
        "followed_names": [(network.nodes[src], network.nodes[dst]) for src, dst in tally.followed],
    }


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.policies |= {"json.dumps_function": _json, "json.dumps_kwargs": {}}
    environment.filters |= {
        "percent": _percent,
        "number": "{:,.0f}".format,
        "utc": lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}",
    }
    return environment


def _json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()  # it writes NaN as null


def _percent(share: float, digits: int = 0) -> str:
    return f"{share:.{digits}%}"
