"""The two seams for outside code: collectors, which yield readings, and plugins, which take estimates."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from threading import Event
from typing import Any, ClassVar, Literal, Protocol

from pydantic import BaseModel

from tmsrd.estimate import Estimate
from tmsrd.network import Network
from tmsrd.readings import Readings

GapReason = Literal["no_readings", "no_estimate", "lost"]  # `lost`: pruned or damaged before it was delivered


@dataclass(frozen=True)
class Site:
    """What every component knows of the daemon that it serves."""

    name: str
    interval_s: int
    network: Network


@dataclass(frozen=True)
class Channel:
    """A running collector's line to the daemon."""

    ready: Callable[[], None]  # to call once, when its sockets are open
    emit: Callable[[Readings], None]
    stop: Event
    saved: bytes = b""  # what this collector last saved, perhaps before a restart
    save: Callable[[bytes], None] = lambda _: None
    kept: dict[str, Any] = field(default_factory=dict)  # passes to the collector that a reload puts in this one's place


@dataclass(frozen=True)
class Gap:
    """Time that has no estimate. Estimates and gaps follow each other with nothing left out."""

    start: int  # Unix seconds
    end: int
    interval_s: int
    reason: GapReason

    @property
    def intervals(self) -> int:
        return -(-(self.end - self.start) // self.interval_s)


@dataclass(frozen=True)
class EdgePort:
    """A port by which a node's traffic enters the network, as one collector's config names it."""

    node: str
    host: str
    name: str
    is_pattern: bool = False  # it may stand for any number of ports


class Component(Protocol):
    Config: ClassVar[type[BaseModel]]  # the schema of its config section

    def __init__(self, config: Any, site: Site) -> None:
        """Check the config against the site, raising ConfigError. Open nothing: `tmsrd check` calls this too."""


class Collector(Component, Protocol):
    """Built in the daemon, pickled, and run in a child process of its own.

    One that knows of edge ports may have `edge_ports() -> list[EdgePort]`. Once all are built, those are given to
    each that has `compare_edge_ports(ports)`. One that passes on others' readings sets `may_overlap`, and a demand
    that another collector gives too is then left out.
    """

    @property
    def delay_s(self) -> float:
        """How long after an interval's end its last readings may be emitted."""

    def run(self, channel: Channel) -> None:
        """Emit readings until `channel.stop` is set. Raise TmsrdError if that is impossible.

        One that for two intervals neither emits, nor looks at `channel.stop`, nor waits on it, is taken to hang.
        """


class Plugin(Component, Protocol):
    """Run in the daemon, on a thread of its own, and given the stored estimates in order. It may also have:

    - `attach(open_store)`, called before `start` with a function that opens a read-only `Store`
    - `publish_gap(gap)`, for time that has no estimate
    - `publish_readings(readings)`, for each closed interval under `estimator.use: none`
    - `is_waiting()`, true while its destination is away. Until then, a call that takes two intervals is timed out.
    """

    def start(self) -> None:
        """It may follow a `stop`."""

    def publish(self, estimate: Estimate) -> None:
        """Return once the estimate is delivered. After an exception it is offered again."""

    def stop(self) -> None:
        """Release everything, and make a `publish` that is waiting raise."""


def installed(section: str) -> dict[str, EntryPoint]:
    """The installed `collectors` or `plugins`, by name."""
    return {point.name: point for point in entry_points(group=f"tmsrd.{section}")}
