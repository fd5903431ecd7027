"""What a collector's `discover` tells `tmsrd init` about one device."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from ipaddress import IPv4Interface


class Role(Enum):
    """The values complete "left out as ..."."""

    TRAFFIC = "traffic"
    MANAGEMENT = "management ports"
    VIRTUAL = "not physical ports"  # loopbacks, VLANs and tunnels, whose traffic also crosses a real port
    BARE_LAG = "LAGs of unknown members, which count as ports of their own"


@dataclass(frozen=True)
class Neighbour:
    """A device that LLDP sees, as it describes itself."""

    name: str
    chassis: bytes = b""
    port: str = ""


@dataclass(frozen=True)
class Port:
    """An interface that is no part of another: a LAG stands for its members, and a port for its sub-interfaces."""

    name: str
    description: str = ""
    role: Role = Role.TRAFFIC
    up: bool = True
    neighbours: tuple[Neighbour, ...] = ()
    members: tuple["Port", ...] = ()  # of a LAG
    sub_interfaces: int = 0
    metric: int | None = None  # of the IGP
    has_igp_neighbour: bool = False
    addresses: tuple[IPv4Interface, ...] = ()


@dataclass(frozen=True)
class Survey:
    name: str  # sysName, if it has one
    ports: Sequence[Port]
    chassis: bytes = b""  # what its neighbours know it by
    unplaced: Sequence[Neighbour] = ()  # those on a port that could not be identified
