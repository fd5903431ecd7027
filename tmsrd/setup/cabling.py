"""Works out which ports of the surveyed routers lead to each other."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv4Network

from tmsrd.names import folded
from tmsrd.setup.survey import Neighbour, Port, Role, Survey

POINT_TO_POINT = (30, 31)  # prefix lengths. A wider subnet may be an exchange's or a customer's LAN


@dataclass(frozen=True)
class Cable:
    """A port that carries traffic, and the routers at its far end. An edge port has none."""

    port: Port
    far: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()  # the routers that its description names, if LLDP sees nothing
    guessed: bool = False


@dataclass(frozen=True)
class Cabling:
    cables: Sequence[Cable]
    lost: Sequence[str]  # its neighbours to which no port is known to lead


def cabling_of(surveys: Mapping[str, Survey]) -> dict[str, Cabling]:
    """By router. LLDP is believed from one end, and addresses and descriptions only where both ends agree."""
    routers = Routers(surveys)
    adjacent = {name: set[str]() for name in surveys}
    cables = {name: list(_cables(name, survey, routers)) for name, survey in surveys.items()}
    for near, survey in surveys.items():
        heard = [one for cable in cables[near] for one in cable.port.neighbours]
        for neighbour in (*heard, *survey.unplaced):
            if far := routers.find(neighbour):
                adjacent[near].add(far)
                adjacent[far].add(near)
                cables[far] = [_as_seen_by(near, neighbour, cable) for cable in cables[far]]
    claims = {(near, far) for near, own in cables.items() for cable in own for far in (*cable.far, *cable.mentions)}

    def believed(near: str, cable: Cable) -> Cable:
        agreed = not cable.far and len(cable.mentions) == 1 and (cable.mentions[0], near) in claims
        return replace(cable, far=cable.mentions, guessed=True) if agreed else cable

    def cabling(near: str) -> Cabling:
        own = [believed(near, cable) for cable in cables[near]]
        return Cabling(own, sorted(adjacent[near].difference(*(cable.far for cable in own))))

    return {near: cabling(near) for near in surveys}


def cut_off(cabling: Mapping[str, Cabling]) -> list[str]:
    """The routers that nothing found joins to the largest part of the network."""
    part_of = {name: {name} for name in cabling}
    for near, own in cabling.items():
        for far in set(own.lost).union(*(cable.far for cable in own.cables)):
            if far not in part_of[near]:
                joined = part_of[near] | part_of[far]
                part_of |= dict.fromkeys(joined, joined)
    largest = max(part_of.values(), key=len)
    return [name for name in cabling if name not in largest]


class Routers:
    """Finds the surveyed routers by what others call them."""

    def __init__(self, surveys: Mapping[str, Survey]) -> None:
        self._surveys = surveys
        self._by_chassis = {survey.chassis: name for name, survey in surveys.items() if survey.chassis}
        self._by_label: dict[str, set[str]] = {}
        self._full_names = {name: folded(survey.name) for name, survey in surveys.items()}
        for name, full in self._full_names.items():
            for label in {folded(name), full.partition(".")[0]} - {""}:
                self._by_label.setdefault(label, set()).add(name)
        self._on_subnet: dict[IPv4Network, list[tuple[str, IPv4Address]]] = {}
        for name, survey in surveys.items():
            for address in (one for port in survey.ports if port.role is Role.TRAFFIC for one in port.addresses):
                if address.network.prefixlen in POINT_TO_POINT:
                    self._on_subnet.setdefault(address.network, []).append((name, address.ip))

    def across_subnets(self, port: Port) -> set[str]:
        """The routers with the other address of a point-to-point subnet. One that is used again tells nothing."""
        subnets = ((self._on_subnet.get(address.network, ()), address.ip) for address in port.addresses)
        return {name for ends, own in subnets if len(ends) == 2 for name, ip in ends if ip != own}

    def find(self, neighbour: Neighbour) -> str | None:
        """A cable to a router's management port is no link."""
        name = self._identify(neighbour)
        ports = self._surveys[name].ports if name else ()
        return None if any(port.name == neighbour.port and port.role is Role.MANAGEMENT for port in ports) else name

    def _identify(self, neighbour: Neighbour) -> str | None:
        if neighbour.chassis in self._by_chassis:
            return self._by_chassis[neighbour.chassis]
        label = (given := folded(neighbour.name)).partition(".")[0]
        # A customer's router may have the name of one of ours, in another domain.
        fits = [
            name
            for name in self._by_label.get(label, ())
            if (full := self._full_names[name]) == given or label in (full, given)
        ]
        return fits[0] if len(fits) == 1 else None

    def named_in(self, description: str) -> set[str]:
        words = re.findall(r"[\w-]+", folded(description))
        words += [re.sub(r"^(to|from|link|uplink|core)[-_]", "", word) for word in words]
        return {name for word in words for name in self._by_label.get(word, ())}


def _cables(near: str, survey: Survey, routers: Routers) -> Iterator[Cable]:
    def cable(port: Port) -> Cable:
        far = {name for neighbour in port.neighbours if (name := routers.find(neighbour))}
        far = far or routers.across_subnets(port)
        mentions = set() if port.neighbours else routers.named_in(port.description) - {near}
        return Cable(port, tuple(sorted(far)), tuple(sorted(mentions)))

    for port in survey.ports:
        if port.role is Role.TRAFFIC:
            # The members of a multi-chassis LAG lead to different routers, so each counts on its own.
            is_split = port.members and len(cable(port).far) > 1
            yield from map(cable, port.members) if is_split else [cable(port)]


def _as_seen_by(near: str, neighbour: Neighbour, cable: Cable) -> Cable:
    """A router that only sends LLDP, or hides its table, still tells its neighbour which port it sends from."""
    is_meant = neighbour.port in (port.name for port in (cable.port, *cable.port.members))
    return replace(cable, far=(near,)) if is_meant and not cable.far else cable
