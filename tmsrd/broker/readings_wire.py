"""How one daemon's readings of an interval travel to another.

A *set* is the sender's network as a line of JSON, and then the readings as records. It is cut into parts, each behind
a line of JSON of its own, and is of use only whole.
"""

import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from tmsrd.components import Site
from tmsrd.network import Network
from tmsrd.readings import READING, Kind, Origin, Readings
from tmsrd.store.layout import describe, described

HEAD_BYTES = 200


class Head(BaseModel, defer_build=True):
    version: Literal[1] = Field(alias="schema")
    start: int
    interval_s: int
    crc32: int  # of the whole set
    part: int = Field(ge=1)
    parts: int = Field(ge=1)


def cut(readings: Readings, site: Site, limit: int) -> Iterator[bytes]:
    whole, room = b"\n".join([describe(site.network).encode(), readings.rows.tobytes()]), limit - HEAD_BYTES
    crc32, offsets = zlib.crc32(whole), range(0, len(whole), room)
    for part, offset in enumerate(offsets, 1):
        head = Head(
            schema=1, start=readings.start, interval_s=site.interval_s, crc32=crc32, part=part, parts=len(offsets)
        )
        yield head.model_dump_json(by_alias=True).encode() + b"\n" + whole[offset : offset + room]


def open_part(payload: bytes) -> tuple[Head, bytes]:
    """Raises ValueError at anything else."""
    line, _, body = payload.partition(b"\n")
    head = Head.model_validate_json(line)
    if head.part > head.parts:
        raise ValueError("there are fewer parts than that")
    return head, body


def join(bodies: Mapping[int, bytes], crc32: int) -> tuple[Network, NDArray[np.void]]:
    """The sender's network, and readings numbered by it. Raises ValueError if the set is damaged."""
    whole = b"".join(bodies[part] for part in sorted(bodies))
    if zlib.crc32(whole) != crc32:
        raise ValueError("the checksum is wrong")
    layout, _, records = whole.partition(b"\n")
    network, rows = _network(layout), np.frombuffer(records, READING)
    count = np.where(rows["kind"] == Kind.LINK, len(network.routers), len(network.ends))
    known = (
        (rows["kind"] <= max(Kind)) & (rows["origin"] <= max(Origin)) & (rows["src"] < count) & (rows["dst"] < count)
    )
    if not known.all():
        raise ValueError("a reading is of nothing in the network")
    return network, rows


@lru_cache(maxsize=16)
def _network(layout: bytes) -> Network:
    try:
        return described(layout.decode())
    except (KeyError, TypeError) as error:
        raise ValueError("the network is unreadable") from error
