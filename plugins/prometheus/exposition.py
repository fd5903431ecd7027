"""What /metrics and /healthz answer."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from itertools import product
from typing import get_args

from aiohttp import web
from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily

from tmsrd import health
from tmsrd.health.verdict import judge

TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class Exposition:
    def __init__(self, name: str) -> None:
        self._name, self._process, self._version = name, ProcessCollector(registry=None), version("tmsrd")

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

    def app(self) -> web.Application:
        async def metrics(_: web.Request) -> web.Response:
            body = await asyncio.to_thread(generate_latest, self)  # /healthz need not wait for a large scrape
            return web.Response(body=body, headers={"Content-Type": TEXT_FORMAT})

        async def healthz(_: web.Request) -> web.Response:
            verdict = judge()
            return web.Response(status=200 if verdict.state in ("ok", "degraded") else 503, text=verdict.headline)

        app = web.Application()
        app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz)])
        return app
