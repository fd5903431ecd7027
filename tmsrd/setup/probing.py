"""What a collector or plugin tells `tmsrd check --probe`, from an optional method `probe() -> Probe`.

It is called on a component that has not been started, perhaps beside a running daemon, which it must not disturb.
It gives up within seconds, and may raise TmsrdError in place of a finding that failed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from tmsrd.components import EdgePort
from tmsrd.readings import Readings


class Verdict(Enum):
    OK = "ok"
    NOTE = "note"  # worth a look, but it may be meant
    FAILED = "FAILED"  # the command exits with 1


@dataclass(frozen=True)
class Finding:
    subject: str  # a device, a broker or a port
    text: str
    verdict: Verdict = Verdict.OK


@dataclass(frozen=True)
class Probe:
    findings: Sequence[Finding]
    readings: Readings | None = None  # those that a collector will give, with any start and rates; None if it can't say
    edge_ports: Sequence[EdgePort] = ()  # its `edge_ports()`, with the patterns resolved
