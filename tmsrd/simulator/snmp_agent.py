"""Agents that answer SNMP v1 and v2c on loopback, from tables of objects."""

import selectors
import socket
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import Any

from pyasn1.codec.ber import decoder, encoder
from pyasn1.error import PyAsn1Error
from pysnmp.proto import api, rfc1902, rfc1905
from pysnmp.proto.error import ProtocolError

Oid = tuple[int, ...]
Binding = tuple[Oid, Any]

TOO_BIG, NO_SUCH_NAME = 1, 2  # RFC 3416, section 3


@dataclass(eq=False)
class Agent:
    """One device. Its fields may be changed while it is served."""

    objects: dict[Oid, Any] = field(default_factory=dict)  # each a pysnmp value, or a function of Unix time to one
    community: str = "public"
    silent: bool = False
    max_bindings: int = 1000  # a GET of more is refused as too big
    port: int = 0  # set by `serving`

    def answer(self, datagram: bytes, now: float) -> bytes | None:
        try:
            version = api.decodeMessageVersion(datagram)
            snmp = api.PROTOCOL_MODULES[version]
            request, _ = decoder.decode(datagram, asn1Spec=snmp.Message())
        except (KeyError, ProtocolError, PyAsn1Error):
            return None
        if self.silent or bytes(snmp.apiMessage.get_community(request)) != self.community.encode():
            return None
        asked = snmp.apiMessage.get_pdu(request)
        response = snmp.apiMessage.get_response(request)
        pdu = snmp.apiMessage.get_pdu(response)
        bindings = self._look_up(asked, snmp, now)
        # Version 1 has no way to mark one value as absent, and no Counter64 (RFC 3584, section 4.2.2).
        absent = [
            isinstance(value, rfc1902.Null | rfc1905.NoSuchInstance | rfc1905.EndOfMibView) for _, value in bindings
        ]
        if len(bindings) > self.max_bindings:
            snmp.apiPDU.set_error_status(pdu, TOO_BIG)
        elif snmp is api.v1 and any(absent):
            snmp.apiPDU.set_error_status(pdu, NO_SUCH_NAME)
            snmp.apiPDU.set_error_index(pdu, absent.index(True) + 1)
            snmp.apiPDU.set_varbinds(pdu, snmp.apiPDU.get_varbinds(asked))
        else:
            snmp.apiPDU.set_varbinds(pdu, bindings)
        return bytes(encoder.encode(response))

    def _look_up(self, pdu: Any, snmp: Any, now: float) -> list[Binding]:
        def read(oid: Oid) -> Any:
            value = self.objects.get(oid, rfc1905.noSuchInstance)
            value = value(now) if callable(value) else value
            return rfc1905.noSuchInstance if snmp is api.v1 and isinstance(value, rfc1902.Counter64) else value

        def after(oid: Oid) -> Binding:
            for position in range(bisect_right(order, oid), len(order)):
                if (value := read(order[position])) is not rfc1905.noSuchInstance:
                    return order[position], value
            return oid, rfc1905.endOfMibView

        oids = [tuple(oid) for oid, _ in snmp.apiPDU.get_varbinds(pdu)]
        if pdu.isSameTypeWith(snmp.GetRequestPDU()):
            return [(oid, read(oid)) for oid in oids]
        order = sorted(self.objects)
        is_bulk = pdu.isSameTypeWith(rfc1905.GetBulkRequestPDU())
        bindings: list[Binding] = []
        for _ in range(min(int(pdu["max-repetitions"]), self.max_bindings) if is_bulk else 1):
            row = [after(oid) for oid in oids]
            bindings += row
            oids = [oid for oid, _ in row]
            if all(value is rfc1905.endOfMibView for _, value in row):
                break
        return bindings


@contextmanager
def serving(agents: Sequence[Agent], clock: Callable[[], float] = time.time) -> Iterator[None]:
    """Answer for each agent on a free port of 127.0.0.1, all from one thread."""
    stop = Event()

    def serve() -> None:
        while not stop.is_set():
            for ready, _ in selector.select(0.05):
                agent, listener = ready.data
                datagram, sender = listener.recvfrom(65535)
                if answer := agent.answer(datagram, clock()):
                    listener.sendto(answer, sender)

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for agent in agents:
            listener = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            listener.bind(("127.0.0.1", 0))
            agent.port = listener.getsockname()[1]
            selector.register(listener, selectors.EVENT_READ, (agent, listener))
        thread = Thread(target=serve, name="snmp-agents", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield
