"""SNMP messages, as pysnmp defines them, but with their variable bindings left as octets."""

from typing import Any, NamedTuple, Protocol

from pyasn1.codec.ber import decoder, encoder
from pyasn1.error import PyAsn1Error
from pyasn1.type import namedtype, univ
from pysnmp.proto import rfc1901, rfc1905

from . import varbinds
from .varbinds import Varbind

GET, GET_NEXT, GET_BULK = "get-request", "get-next-request", "get-bulk-request"
RESPONSE, REPORT = "response", "report"


class DeviceFault(Exception):
    """A device can't be polled. The message gives the cause and the next step."""


class Request(NamedTuple):
    operation: str
    varbinds: bytes
    repetitions: int = 0


class Response(NamedTuple):
    error_status: int
    error_index: int
    varbinds: list[Varbind]


class Security(Protocol):
    """One device's way of addressing and protecting messages."""

    def seal(self, request_id: int, request: Request) -> bytes: ...

    def open(self, request_id: int, datagram: bytes) -> Response | None:
        """The response, or None if the request must be sent again. Raises ValueError for a datagram to ignore."""


def with_field(schema: Any, name: str, syntax: Any) -> Any:
    """A copy of a pysnmp type in which one field has another syntax."""
    fields = [namedtype.NamedType(name, syntax) if f.name == name else f for f in schema.componentType.namedTypes]
    return schema.clone(componentType=namedtype.NamedTypes(*fields))


def _opaque_pdus() -> Any:
    pdus = rfc1905.PDUs()
    for name in (GET, GET_NEXT, GET_BULK, RESPONSE, REPORT):
        pdus = with_field(pdus, name, with_field(pdus.componentType[name].asn1Object, "variable-bindings", univ.Any()))
    return pdus


PDUS = _opaque_pdus()
_COMMUNITY_MESSAGE = with_field(rfc1901.Message(), "data", PDUS)


def encode(value: Any) -> bytes:
    return bytes(encoder.encode(value))


def decode(data: bytes, schema: Any) -> Any:
    try:
        return decoder.decode(data, asn1Spec=schema)[0]
    except (PyAsn1Error, IndexError, TypeError, OverflowError, RecursionError) as error:  # pyasn1 lets these out
        raise ValueError("not an SNMP message") from error


def put_request(pdus: Any, request_id: int, request: Request) -> None:
    pdu = pdus[request.operation]
    for position, value in enumerate((request_id, 0, request.repetitions, request.varbinds)):
        pdu[position] = value


def take_response(pdus: Any, request_id: int) -> Response:
    pdu = pdus.getComponent()
    if pdus.getName() != RESPONSE or pdu[0] != request_id:
        raise ValueError("not the response to this request")
    return Response(int(pdu[1]), int(pdu[2]), varbinds.decode(bytes(pdu[3])))


class Community:
    """Versions 1 and 2c, which encode the messages used here alike (RFC 1157, RFC 1901)."""

    def __init__(self, community: str, *, version_1: bool) -> None:
        self._message = _COMMUNITY_MESSAGE.clone()
        self._message["version"] = 0 if version_1 else 1
        self._message["community"] = community.encode()

    def seal(self, request_id: int, request: Request) -> bytes:
        put_request(self._message["data"], request_id, request)
        return encode(self._message)

    def open(self, request_id: int, datagram: bytes) -> Response:
        return take_response(decode(datagram, _COMMUNITY_MESSAGE)["data"], request_id)
