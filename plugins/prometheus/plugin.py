"""Serves the daemon's metrics at /metrics, and its verdict at /healthz."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from itertools import product
from typing import TYPE_CHECKING, get_args

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily

from tmsrd import health
from tmsrd.components import Site
from tmsrd.config.fields import Section
from tmsrd.estimate import Estimate
from tmsrd.health.serving import Address, Listen, Server
from tmsrd.health.verdict import judge

if TYPE_CHECKING:
    from aiohttp import web


TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class PrometheusSection(Section):
    listen: Listen = Address("127.0.0.1", 9877)


class PrometheusPlugin:
    Config = PrometheusSection

    def __init__(self, config: PrometheusSection, site: Site) -> None:
        self._listen, self._name = config.listen, site.name
        self._server = Server(config.listen, self._app)

    def notes(self) -> list[str]:
        return [f"serves http://{self._listen}/metrics and /healthz"]

    def start(self) -> None:
        self._process, self._version = ProcessCollector(registry=None), version("tmsrd")
        self._server.start()

    def publish(self, estimate: Estimate) -> None:
        """The metrics are about the daemon. A matrix would be a series for every pair."""

    def stop(self) -> None:
        self._server.stop()

    def collect(self) -> Iterator[Metric]:
        metrics = health.everything()
        yield from (family for family in metrics if family.name != health.FLAGS)
        found = Counter((problem.stage, problem.failing) for problem in judge(metrics).problems)
        problems = GaugeMetricFamily("tmsrd_problems", "What `tmsrd status` lists.", labels=["stage", "effect"])
        for stage, failing in product(get_args(health.Stage), (False, True)):
            problems.add_metric([stage, "failing" if failing else "degraded"], found[stage, failing])
        yield problems
        yield InfoMetricFamily("tmsrd", "This daemon.", {"name": self._name, "version": self._version})
        yield from self._process.collect()

    def _app(self) -> "web.Application":
        from aiohttp import web

        async def metrics(_: web.Request) -> web.Response:
            body = await asyncio.to_thread(generate_latest, self)  # /healthz need not wait for a large scrape
            return web.Response(body=body, headers={"Content-Type": TEXT_FORMAT})

        async def healthz(_: web.Request) -> web.Response:
            verdict = judge()
            return web.Response(status=200 if verdict.state in ("ok", "degraded") else 503, text=verdict.headline)

        app = web.Application()
        app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz)])
        return app
