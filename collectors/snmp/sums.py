"""The sums that the config's counters are part of, and the readings that they give."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from tmsrd.errors import ConfigError
from tmsrd.network import ANY, Network
from tmsrd.readings import Kind, Readings

from .config import CounterSection, DeviceSection
from .rates import Rate

Direction = Literal["in", "out"]


class Sum(NamedTuple):
    kind: Kind
    src: str
    dst: str
    at_receiver: bool = False  # the two ends of a link each give its whole load

    def __str__(self) -> str:
        return f"{'the link ' if self.kind == Kind.LINK else ''}{self.src} -> {self.dst}"


def sums_of(counter: CounterSection) -> dict[Direction, Sum]:
    """The sum that each direction of a counter goes into."""
    if counter.edge_of:
        return {"in": Sum(Kind.DEMAND, counter.edge_of, ANY), "out": Sum(Kind.DEMAND, ANY, counter.edge_of)}
    if counter.uplink_of:
        return {"out": Sum(Kind.DEMAND, counter.uplink_of, ANY), "in": Sum(Kind.DEMAND, ANY, counter.uplink_of)}
    if counter.link:
        near, far = counter.link
        return {"out": Sum(Kind.LINK, near, far), "in": Sum(Kind.LINK, far, near, at_receiver=True)}
    return {counter.direction: Sum(Kind.DEMAND, str(counter.src), str(counter.dst))}


def check_sums(devices: Sequence[DeviceSection], network: Network) -> None:
    """Refuse a config that would count the same traffic twice, or count what the network doesn't have."""
    agents: dict[object, int] = {}
    link_ends: dict[tuple[str, str], int] = {}
    measured_by: dict[Sum, str] = {}
    for number, device in enumerate(devices):
        first = agents.setdefault((device.host, device.port, device.community, device.user, device.context), number)
        if first != number:
            raise ConfigError(f"is also devices[{first}]. List all its counters there.", ("devices", number, "host"))
        for position, counter in enumerate(device.counters):
            key = ("devices", number, "counters", position)
            if counter.uplink_of and network.self_traffic:
                message = "uplinks don't see a node's traffic to itself. Set `self_traffic: false` under `network`."
                raise ConfigError(message, (*key, "uplink_of"))
            if counter.link:
                near, far = counter.link
                if network.link_between[network.router_index[near], network.router_index[far]] < 0:
                    raise ConfigError(f"{near!r} and {far!r} are not linked. Add that to `network.links`.", key)
                if (other := link_ends.setdefault(counter.link, number)) != number:
                    message = f"{devices[other].label} is already this link's end at {near!r}."
                    raise ConfigError(f"{message} Name the device's own router first: [{far}, {near}].", key)
            role = "edge_of" if counter.edge_of else "uplink_of" if counter.uplink_of else "src and dst"
            for total in sums_of(counter).values():
                if measured_by.setdefault(total, role) != role:
                    message = f"{total} is already counted by {measured_by[total]}, and the two would be added."
                    raise ConfigError(f"{message} Keep one way.", key)


def add(rates: Iterable[Rate | None]) -> Rate | None:
    """A sum with one part missing is missing."""
    bps = variance = 0.0
    down = True
    for rate in rates:
        if rate is None:
            return None
        bps += rate.bps
        variance += rate.error**2
        down &= rate.down
    return Rate(bps, math.sqrt(variance), down)


def to_readings(start: int, rates: Mapping[Sum, Rate], network: Network) -> Readings:
    """A link is read at its sender, or failing that at its receiver. One that is down at either end reads zero."""
    down = [total for total, rate in rates.items() if total.kind == Kind.LINK and rate.down]
    rates = {**rates, **{total._replace(at_receiver=False): Rate(0, 0) for total in down}}
    kept = [total for total in rates if not (total.at_receiver and total._replace(at_receiver=False) in rates)]
    index = {Kind.DEMAND: network.end_index, Kind.LINK: network.router_index}
    return Readings.of(
        start,
        [index[total.kind][total.src] for total in kept],
        [index[total.kind][total.dst] for total in kept],
        [rates[total].bps for total in kept],
        kind=[total.kind for total in kept],
        error=[rates[total].error for total in kept],
    )
