"""InfluxDB line protocol: one line for each pair, and one for the summary."""

import math
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from tmsrd.estimate import Estimate

from .parts import runs
from .payloads import Fields, pairs, trust

# Parsers disagree about a backslash at the end of a tag, so none is sent.
TAG_ESCAPES = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ ", "\\": "%5C"})
STRING_ESCAPES = str.maketrans({'"': r"\"", "\\": r"\\"})


def payloads(name: str, estimate: Estimate, limit: int) -> Iterator[bytes]:
    site, nodes = name.translate(TAG_ESCAPES), [node.translate(TAG_ESCAPES) for node in estimate.nodes]
    time_ns = estimate.start * 10**9
    waiting: list[bytes] = []
    for row, src in enumerate(nodes):
        values, of_row = pairs(estimate, row, slice(None)), _fields(trust(estimate, row))
        for column, dst in enumerate(nodes):
            of_pair = _fields({key: array[column] for key, array in values.items()})
            waiting.append(f"tmsrd_pair,dst={dst},name={site},src={src} {of_pair},{of_row} {time_ns}\n".encode())
        *full, rest = runs(map(len, waiting), limit)
        yield from (b"".join(waiting[lines]) for lines in full)
        waiting = waiting[rest]
    of_summary = _fields(asdict(estimate.summary) | {"interval_s": estimate.interval_s})
    waiting.append(f"tmsrd_summary,name={site} {of_summary} {time_ns}\n".encode())
    yield from (b"".join(waiting[lines]) for lines in runs(map(len, waiting), limit))


def _fields(fields: Fields) -> str:
    """The protocol has no null, so what is unknown is left out. Every number is a float, so no field changes type."""
    written = []
    for key, value in fields.items():
        if isinstance(value, bool | np.bool_):
            written.append(f"{key}={'true' if value else 'false'}")
        elif isinstance(value, str):
            written.append(f'{key}="{value.translate(STRING_ESCAPES)}"')
        elif value is not None and math.isfinite(value):
            written.append(f"{key}={value!s}")
    return ",".join(written)
