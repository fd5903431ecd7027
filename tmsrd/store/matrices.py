"""What `tmsrd export` reads: each interval's stored estimate, or its whole fine sample."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.files.matrix import Matrix
from tmsrd.readings import Origin
from tmsrd.store import blobs, dense
from tmsrd.store.store import IN_FORCE, Store

STANDARD_ERRORS = 1.645  # on each side, for a 90% band


@cache
def _unknown(size: int) -> NDArray[np.float32]:
    return np.broadcast_to(np.float32(np.nan), (size, size))


def _moved(matrix: Matrix, places: NDArray[np.int64], nodes: tuple[str, ...]) -> Matrix:
    """With each of the nodes taken from its place in the matrix, or unknown where that is -1."""

    def moved(array: NDArray[Any]) -> NDArray[Any]:
        padded = np.pad(array, (0, 1), constant_values=False if array.dtype == bool else np.nan)
        return padded[np.ix_(*[places] * array.ndim)]

    arrays: dict[str, Any] = {
        name: moved(value) for name, value in vars(matrix).items() if isinstance(value, np.ndarray)
    }
    return replace(matrix, nodes=nodes, **arrays)


class Matrices:
    """Those that start at or after `since` and before `until`, for the site's network as it is now."""

    def __init__(self, store: Store, since: int, until: int) -> None:
        self._store, self._network, self._interval_s = store, store.site.network, store.site.interval_s
        within, span = "start >= ? AND start < ? AND interval_s = ?", (since, until, self._interval_s)
        readings = (
            f"SELECT start, fine, imported, layout FROM readings WHERE fine IN (0, 1) AND {within} AND {IN_FORCE}"
        )
        with store.database.transaction() as db:
            self._estimates = dict(
                db.execute(f"SELECT start, max(id) FROM estimates WHERE {within} GROUP BY start", span)
            )
            found = db.execute(readings, span).fetchall()
        self.imported = {start for start, _, imported, _ in found if imported}
        self._imported_pairs = {start for start, fine, imported, _ in found if fine and imported}
        self._sampled = {start for start, fine, _, _ in found if fine}
        self._layouts: dict[int, list[int]] = defaultdict(list)  # that an interval's readings were stored under
        for start, _, _, layout in found:
            self._layouts[start].append(layout)
        self.starts = sorted(self._estimates.keys() | self._sampled | self.imported)  # some may have no matrix
        self._places = cache(self._places_in)
        size = len(self._network.nodes)
        self._measured_marks = np.ones((size, size), bool), np.ones(size, bool), np.full(size, np.nan, np.float32)

    def at(self, start: int, *, bands: bool) -> Matrix | None:
        """An estimate already holds the pairs that were collected, but not those that were imported since."""
        if start in self._imported_pairs and (sample := self._sample(start)):
            return sample
        if start in self._estimates:
            return self._estimate(self._estimates[start], bands)
        return self._sample(start) if start in self._sampled and start not in self._imported_pairs else None

    def without_later_nodes(self, matrix: Matrix) -> Matrix:
        """A node that the network lacked when the readings were stored is unknown, and gets no estimate."""
        if (present := self._present(matrix.start)).all():
            return matrix
        return _moved(matrix, np.where(present, np.arange(len(present)), -1), matrix.nodes)

    def _present(self, start: int) -> NDArray[np.bool_]:
        networks = map(self._store.network_of, self._layouts[start])
        return np.asarray(np.max([self._places(network.nodes) for network in networks], axis=0) >= 0)

    def _sample(self, start: int) -> Matrix | None:
        tm, error = self._stored_whole(start), None
        if tm is None:
            tm, error = self._pairs(start)
        if not self._network.self_traffic and tm.diagonal().any():
            tm = np.where(self._network.possible, tm, np.float32(0))
        if np.isnan(tm).any():
            present = self._present(start)
            if not present.any() or np.isnan(tm[np.ix_(present, present)]).any():
                return None
        low, high = (
            (tm, tm) if error is None else (np.maximum(tm - STANDARD_ERRORS * error, 0), tm + STANDARD_ERRORS * error)
        )
        end, nodes = start + self._interval_s, self._network.nodes
        return self.without_later_nodes(Matrix(start, end, nodes, tm, low, high, *self._measured_marks))

    def _stored_whole(self, start: int) -> NDArray[np.float32] | None:
        """The quick way, for a sample that lies in the store as one matrix."""
        query = f"SELECT * FROM readings WHERE fine = 1 AND start = ? AND interval_s = ? AND {IN_FORCE}"
        with self._store.database.transaction() as db:
            rows = db.execute(query, (start, self._interval_s)).fetchall()
        if len(rows) != 1 or rows[0]["checksum"] != blobs.readings_checksum(rows[0]):
            return None
        tm, nodes = dense.matrix_in(rows[0]["batch"]), self._store.network_of(rows[0]["layout"]).nodes
        if tm is None or len(tm) != len(nodes) or nodes != self._network.nodes:
            return None
        return tm.astype(np.float32, copy=False)

    def _pairs(self, start: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        readings = self._store.readings(start)
        rows, square = readings.rows[readings.is_pair(self._network)], self._network.possible.shape
        tm, error = np.full(square, np.nan, np.float32), np.zeros(square, np.float32)
        for own in (rows[rows["origin"] == Origin.FLOW], rows[rows["origin"] == Origin.COUNTER]):  # counters prevail
            tm[own["src"], own["dst"]], error[own["src"], own["dst"]] = own["bps"], own["error"]
        return tm, error

    def _estimate(self, key: int, bands: bool) -> Matrix | None:
        """None if it has just been pruned."""
        if bands:
            estimate = self._store.estimate(key)
            return self._carried_over(Matrix.of(estimate)) if estimate else None
        columns = "start, interval_s, layout, tm_checksum, tm, measured, row_sample_age_s, row_error"
        with self._store.database.transaction() as db:
            if not (row := db.execute(f"SELECT {columns} FROM estimates WHERE id = ?", (key,)).fetchone()):
                return None
            tm = blobs.checked_tm(row)
        nodes = self._store.network_of(row["layout"]).nodes
        measured, age_s, row_error = (np.frombuffer(row[name], blobs.STORED_ARRAYS[name]) for name in row.keys()[-3:])
        tm, measured = tm.reshape(len(nodes), -1), measured.reshape(len(nodes), -1)
        no_band, end = _unknown(len(nodes)), row["start"] + self._interval_s
        return self._carried_over(
            Matrix(row["start"], end, nodes, tm, no_band, no_band, measured, ~np.isnan(age_s), row_error)
        )

    def _carried_over(self, matrix: Matrix) -> Matrix | None:
        """By name, with the pairs of nodes that came later unknown. None if it is of another network altogether."""
        if matrix.nodes == self._network.nodes:
            return matrix
        places = self._places(matrix.nodes)
        return None if (places < 0).all() else _moved(matrix, places, self._network.nodes)

    def _places_in(self, nodes: tuple[str, ...]) -> NDArray[np.int64]:
        index = {name: place for place, name in enumerate(nodes)}
        return np.array([index.get(name, -1) for name in self._network.nodes])
