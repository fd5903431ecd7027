"""Readings in plain JSON, as a script or Telegraf writes them."""

from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from tmsrd.config.fields import MAX_NAME_LENGTH
from tmsrd.errors import suggest
from tmsrd.files.rules import MAX_BPS, SELF_TRAFFIC
from tmsrd.names import match_names
from tmsrd.network import Network
from tmsrd.readings import Kind, Origin

MAX_MESSAGE_BYTES = 16_000_000
POLL_JITTER = 0.1  # of an interval
Row = tuple[int, int, Kind, Origin, float, float]  # the fields of READING


class PlainReading(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    start: float | None = None
    timestamp: float | None = None  # Telegraf's: when it polled, which is the end of the time that a rate covers
    interval_s: int | None = None
    src: str
    dst: str
    bps: float | None = Field(ge=0, le=MAX_BPS)
    kind: Literal["demand", "link"] = "demand"
    origin: Literal["counter", "flow"] = "counter"
    error: float = Field(0, ge=0, le=MAX_BPS)

    def start_of(self, interval_s: int) -> int:
        """Raises ValueError unless it is of exactly one interval."""
        if self.interval_s not in (None, interval_s):
            raise ValueError(f"`interval_s` is {self.interval_s}, but this daemon's `interval` is {interval_s} s.")
        if self.start is not None:
            if self.start % interval_s:
                raise ValueError(f"`start` is {self.start:.0f}, which is no multiple of {interval_s} s.")
            return int(self.start)
        if self.timestamp is None:
            raise ValueError("it has no `start`. Give the interval's start in Unix seconds.")
        end = round(self.timestamp / interval_s) * interval_s
        if abs(self.timestamp - end) > POLL_JITTER * interval_s:
            raise ValueError(f"`timestamp` is {self.timestamp:.0f}. Poll at multiples of {interval_s} s.")
        return end - interval_s

    def row(self, network: Network) -> Row | None:
        """None if the rate is unknown. Raises ValueError if the network has no such sum."""
        kind = Kind[self.kind.upper()]
        what, index = ("router", network.router_index) if kind == Kind.LINK else ("node or group", network.end_index)
        src, dst = _number(self.src, index, what), _number(self.dst, index, what)
        if kind == Kind.LINK and network.link_between[src, dst] < 0:
            raise ValueError(f"{self.src!r} and {self.dst!r} are not linked. Add that to `network.links`.")
        if kind == Kind.DEMAND and src == dst < len(network.nodes) and self.bps and not network.self_traffic:
            raise ValueError(f"{self.src!r} {SELF_TRAFFIC}")
        return None if self.bps is None else (src, dst, kind, Origin[self.origin.upper()], self.bps, self.error)


READINGS = TypeAdapter(list[PlainReading])


def parse(payload: bytes) -> list[PlainReading]:
    """One reading or a list of them, or Telegraf's metric or batch. Raises ValueError at anything else."""
    if len(payload) > MAX_MESSAGE_BYTES:
        raise ValueError(f"it has over {MAX_MESSAGE_BYTES} bytes. Send several messages.")
    try:
        document = orjson.loads(payload.decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"it is not JSON in UTF-8: {error}.") from None
    if isinstance(document, dict):
        document = document.get("metrics", [document])
    try:
        return READINGS.validate_python(list(map(_flat, document)) if isinstance(document, list) else [document])
    except ValidationError as error:
        first = error.errors()[0]
        number, *keys = first["loc"]
        where = f"`{keys[0]}` of reading {int(number) + 1}" if keys else f"reading {int(number) + 1}"
        raise ValueError(f"{where}: {first['msg'] if keys else 'it must be a JSON object'}.") from None


def _number(name: str, index: dict[str, int], what: str) -> int:
    if (number := index[name] if name in index else int(match_names([name], index)[0])) < 0:
        shown = name[:MAX_NAME_LENGTH]
        raise ValueError(f"the network has no {what} {shown!r}. {suggest(shown, index)}")
    return number


def _flat(item: Any) -> Any:
    match item:
        case {"tags": dict(tags), "fields": dict(fields)}:
            return item | tags | fields
    return item
