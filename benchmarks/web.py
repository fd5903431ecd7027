"""The web page's API over HTTP, and the page in Chromium where there is one."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

from benchmarks.rows import Row
from tests.browser import chromium
from tests.made_up_estimates import estimate_of, site_of
from tmsrd.demo.ports import free_port
from tmsrd.plugins.web import WebPlugin
from tmsrd.store import Store

INTERVAL_S = 300
SIZES = {24: 2016, 1024: 48}  # nodes, and stored estimates: one of 1,024 nodes takes 14 MB


def rows() -> Iterator[Row]:
    for nodes, count in SIZES.items():
        with _serving(nodes, count) as (url, store):
            yield from _api_rows(url, store, f"{nodes:,} nodes", count)
            if executable := shutil.which("chromium"):
                yield from _page_rows(url, executable, f"{nodes:,} nodes")


def _api_rows(url: str, store: Store, size: str, count: int) -> Iterator[Row]:
    def ask(path: str) -> float:
        return _ms(lambda: build_opener(ProxyHandler({})).open(f"{url}api/{path}").read())

    def read_whole() -> None:
        with store.database.transaction() as db:
            for _ in db.execute("SELECT tm, low, high, measured FROM estimates"):
                pass

    yield Row(f"Page: the first status after a new estimate, {size}", ask("status"), "ms", at_most=500)
    for name in ("status", "coarse", "matrix", "top"):
        yield Row(f"Page: /api/{name}, {size}", min(ask(name) for _ in range(3)), "ms", at_most=100)
    last = store.site.network.nodes[-1]  # its pairs lie furthest into the stored matrices
    history = f"Page: a pair's history of {count:,} intervals, {size}"
    yield Row(history, min(ask(f"pair?src={last}&dst={last}&intervals={count}") for _ in range(3)), "ms", at_most=500)
    yield Row(f"{history}, by reading whole matrices", min(_ms(read_whole) for _ in range(3)), "ms")


def _page_rows(url: str, executable: str, size: str) -> Iterator[Row]:
    with chromium(executable) as tab:
        opening = _ms(lambda: (tab.page.goto(url), tab.page.wait_for_selector("body[data-start]")))
        yield Row(f"Page: opened and drawn, {size}", opening, "ms", at_most=4000)
        redrawing = min(_ms(lambda: tab.page.evaluate("() => (redraw(), queue)")) for _ in range(3))
        yield Row(f"Page: redrawn for a new estimate, {size}", redrawing, "ms", at_most=1000)


@contextmanager
def _serving(nodes: int, count: int) -> Iterator[tuple[str, Store]]:
    site = site_of([f"n{node}" for node in range(nodes)], [f"g{node // 4}" for node in range(nodes)], INTERVAL_S)
    port = free_port()
    plugin, now = WebPlugin(WebPlugin.Config(listen=port), site), int(time.time()) // INTERVAL_S * INTERVAL_S
    with TemporaryDirectory() as folder, Store(Path(folder), site) as store:
        in_turn = [estimate_of(site, seed) for seed in range(2)]
        for age in range(count, 0, -1):
            store.add_estimate(replace(in_turn[age % 2], start=now - age * INTERVAL_S))
        plugin.attach(partial(Store, Path(folder), site, read_only=True))
        plugin.start()
        try:
            yield f"http://127.0.0.1:{port}/", store
        finally:
            plugin.stop()


def _ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)
