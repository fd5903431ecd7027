"""Cuts a matrix into parts that fit a size limit.

Sizes are upper bounds that depend on the names alone, so a pair is in the same part in every interval,
and the number of parts is known before the first is encoded.
"""

from collections.abc import Iterable, Iterator, Sequence

import orjson

NUMBER_BYTES = 19  # the longest float32 in JSON, such as 1234567900000000.0, and its comma
BOOLEAN_BYTES = 6
ROW_BYTES = 160  # a row's keys and single values


def runs(sizes: Iterable[int], room: int) -> Iterator[slice]:
    """Consecutive items, as many at a time as fit."""
    first = end = used = 0
    for size in sizes:
        if used + size > room and end > first:
            yield slice(first, end)
            first, used = end, 0
        end, used = end + 1, used + size
    yield slice(first, end)


def name_bytes(names: Sequence[str]) -> list[int]:
    return [len(orjson.dumps(name)) + 1 for name in names]


def tiles(names: Sequence[str], cell_bytes: int, room: int) -> list[tuple[slice, slice]]:
    """The rows and columns of each part. Parts hold whole rows, unless one row is too long for a part."""
    sizes = name_bytes(names)
    found = []
    for columns in runs((size + cell_bytes for size in sizes), room - ROW_BYTES - max(sizes)):
        row_bytes = ROW_BYTES + cell_bytes * len(sizes[columns])
        found += [(rows, columns) for rows in runs((size + row_bytes for size in sizes), room - sum(sizes[columns]))]
    return sorted(found, key=lambda tile: tile[0].start)
