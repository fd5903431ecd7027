"""Tries a broker once, for `tmsrd check --probe`."""

from collections.abc import Sequence
from contextlib import closing

from tmsrd.errors import TmsrdError

from .config import BrokerSection
from .messages import Message
from .session import MAX_PACKET_BYTES, connect


def probe(config: BrokerSection, client_id: str, *, write: str | None = None, read: Sequence[str] = ()) -> str:
    """Connect, subscribe to `read`, and send an empty message to `write`. Says what works, or raises TmsrdError.

    It has an id of its own and no will, so a running daemon is not disturbed.
    """
    try:
        with closing(connect(config, f"{config.client_id or client_id}-probe")) as session:
            session.subscribe(read)
            if write and (answer := session.deliver(Message(write, b""))).is_failure:
                raise TmsrdError(f"refused a message to {write}: {answer}. Check its ACL.")
    except TmsrdError as error:
        raise TmsrdError(f"broker {config.url}: {error}") from None
    found = f"connected with MQTT {session.version}, {'over' if config.url.tls else 'without'} TLS."
    if session.max_packet_bytes < MAX_PACKET_BYTES:
        found += f" It takes messages of up to {session.max_packet_bytes} bytes."
    if write and session.version != "5":
        found += " That version does not say when an ACL denies a message."
    return found
