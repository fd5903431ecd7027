"""What passes to and from a broker."""

from dataclasses import dataclass
from urllib.parse import quote

TOO_LARGE = "Packet too large"
HUNG_UP = "Connection closed"


@dataclass(frozen=True, eq=False)
class Message:
    """Always sent at QoS 1. On one that is received, `retain` says that the broker had kept it from before."""

    topic: str
    payload: bytes
    retain: bool = False


@dataclass(frozen=True)
class Refusal:
    message: Message
    reason: str  # the name of an MQTT 5 reason code, or HUNG_UP


@dataclass(frozen=True)
class Presence:
    """A retained topic that says whether a client is connected. `offline` is also its last will."""

    topic: str
    online: bytes = b"online"
    offline: bytes = b"offline"


def topic_root(name: str) -> str:
    """Where the daemon of this name publishes."""
    return f"tmsrd/{topic_level(name)}"


def topic_level(name: str) -> str:
    """Percent-encoded, since `/`, `+` and `#` have meanings in a topic."""
    return quote(name, safe="")
