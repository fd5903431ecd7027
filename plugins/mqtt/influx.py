"""InfluxDB line protocol: one line for each pair, and one for the summary."""

import math
import re
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from tmsrd.estimate import Estimate

from .parts import runs
from .payloads import Fields, pairs, trust, written

# Parsers disagree about a backslash at the end of a tag, so none is sent.
TAG_ESCAPES = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ ", "\\": "%5C"})
UNKNOWN_FIELD = re.compile(rb"\w+=null,")
STRING_ESCAPES = str.maketrans({'"': r"\"", "\\": r"\\"})


def payloads(name: str, estimate: Estimate, limit: int) -> Iterator[bytes]:
    site, nodes = name.translate(TAG_ESCAPES), [node.translate(TAG_ESCAPES) for node in estimate.nodes]
    time_ns = estimate.start * 10**9
    beginnings = [f"tmsrd_pair,dst={dst},name={site},src=".encode() for dst in nodes]
    waiting: list[bytes] = []
    for row, src in enumerate(nodes):
        tag, ending = f"{src} ".encode(), f",{_fields(trust(estimate, row))} {time_ns}\n".encode()
        waiting += [
            b"".join((beginning, tag, fields, ending))
            for beginning, fields in zip(beginnings, _fields_of_pairs(estimate, row), strict=True)
        ]
        *full, rest = runs(map(len, waiting), limit)
        yield from (b"".join(waiting[lines]) for lines in full)
        waiting = waiting[rest]
    of_summary = _fields(asdict(estimate.summary) | {"interval_s": estimate.interval_s})
    waiting.append(f"tmsrd_summary,name={site} {of_summary} {time_ns}\n".encode())
    yield from (b"".join(waiting[lines]) for lines in runs(map(len, waiting), limit))


def _fields_of_pairs(estimate: Estimate, row: int) -> list[bytes]:
    """As `_fields`, but for a whole row at once: JSON's numbers and booleans are also the protocol's."""
    columns = map(written, pairs(estimate, row, slice(None)).values())
    lines = b"\n".join(map(b"bps=%b,low=%b,high=%b,measured=%b".__mod__, zip(*columns, strict=True)))
    return (UNKNOWN_FIELD.sub(b"", lines) if b"null" in lines else lines).split(b"\n")


def _fields(fields: Fields) -> str:
    """The protocol has no null, so what is unknown is left out. Every number is a float, so no field changes type."""
    texts = []
    for key, value in fields.items():
        if isinstance(value, bool | np.bool_):
            texts.append(f"{key}={'true' if value else 'false'}")
        elif isinstance(value, str):
            texts.append(f'{key}="{value.translate(STRING_ESCAPES)}"')
        elif value is not None and math.isfinite(value):
            texts.append(f"{key}={value!s}")
    return ",".join(texts)
