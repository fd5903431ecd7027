"""The JSON API. Each public method answers /api/<its name>, given the query's parameters."""

import time
import zlib
from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any

import numpy as np

from tmsrd.charts.heatmap import Side, heat_map
from tmsrd.components import Site
from tmsrd.errors import TmsrdError, suggest
from tmsrd.estimate import Estimate
from tmsrd.store import Store
from tmsrd.store.views import Point, newest_end, newest_estimates, pair_history

from .ranking import biggest_changes, top_pairs
from .status import status_of

MAX_INTERVALS = 2016  # of a pair's history: a week of 5 minutes
MAX_RANKED = 1000

Query = Mapping[str, str]
Json = dict[str, Any]


class RequestError(TmsrdError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """Each request opens the store for itself, so that a slow one holds up no other."""

    def __init__(self, site: Site, open_store: Callable[[], Store]) -> None:
        self._site, self._open_store = site, open_store
        self._network_id = zlib.crc32(repr((site.interval_s, site.network.nodes, site.network.group_names)).encode())
        self._lock = Lock()
        self._end = 0
        self._estimates: list[Estimate] = []

    def status(self, _: Query) -> Json:
        return status_of(self._site, next(iter(self._newest()), None), time.time()) | {"network_id": self._network_id}

    def nodes(self, _: Query) -> Json:
        side = Side.of_nodes(self._site.network)
        return {"names": side.names, "groups": side.groups}

    def coarse(self, _: Query) -> Json:
        estimate, groups = self._current(), Side.of_groups(self._site.network)
        return _header(estimate) | heat_map(groups, groups, estimate.coarse)

    def matrix(self, query: Query) -> Json:
        src, dst, estimate = self._side(query, "src"), self._side(query, "dst"), self._current()
        return _header(estimate) | heat_map(
            src,
            dst,
            estimate.tm,
            measured=estimate.measured,
            validated=~np.isnan(estimate.row_sample_age_s),
            details={"low": estimate.low, "high": estimate.high},
        )

    def top(self, query: Query) -> Json:
        count = _number(query, "count", 10, 1, MAX_RANKED)
        estimate, *earlier = self._newest() or [self._current()]
        return _header(estimate) | {
            "pairs": top_pairs(estimate, count),
            "previous_start": earlier[0].start if earlier else None,
            "changes": biggest_changes(estimate, earlier[0], count) if earlier else [],
        }

    def pair(self, query: Query) -> Json:
        src, dst = self._node(query, "src"), self._node(query, "dst")
        span_s = _number(query, "intervals", 288, 1, MAX_INTERVALS) * self._site.interval_s
        with self._open_store() as store:
            end = newest_end(store)
            points = list(pair_history(store, src, dst, end - span_s, end))
        columns = {name: [point[at] for point in points] for at, name in enumerate(Point._fields)}
        return {"src": src, "dst": dst, **columns}

    def _newest(self) -> list[Estimate]:
        """The latest estimate and the one before, as far as there are any."""
        with self._lock, self._open_store() as store:
            if (end := newest_end(store)) != self._end:
                self._estimates, self._end = newest_estimates(store, 2), end
            return self._estimates

    def _current(self) -> Estimate:
        if not (estimates := self._newest()):
            raise RequestError(404, "there is no estimate yet. The first follows the first whole interval.")
        return estimates[0]

    def _side(self, query: Query, side: str) -> Side:
        count = len(self._site.network.nodes)
        first = _number(query, f"{side}_from", 0, 0, count - 1)
        return Side.of_nodes(self._site.network, slice(first, _number(query, f"{side}_to", count, first + 1, count)))

    def _node(self, query: Query, key: str) -> str:
        nodes = self._site.network.nodes
        if key not in query:
            raise RequestError(400, f"`{key}` is missing. Give a node's name.")
        if query[key] not in nodes:
            raise RequestError(404, f"the network has no node {query[key]!r}. {suggest(query[key], nodes)}")
        return query[key]


def _header(estimate: Estimate) -> Json:
    return {"start": estimate.start, "interval_s": estimate.interval_s}


def _number(query: Query, key: str, default: int, least: int, most: int) -> int:
    try:
        if least <= (number := int(query.get(key, default))) <= most:
            return number
    except ValueError:
        pass
    raise RequestError(400, f"`{key}` must be a whole number from {least} to {most}.")
