"""Requests to one device: GET and walk, with timeouts and retries."""

import asyncio
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from . import varbinds
from .config import DeviceSection
from .messages import GET, GET_BULK, GET_NEXT, Community, DeviceFault, Request, Response, Security
from .timing import Clock
from .usm import User
from .varbinds import END_OF_MIB_VIEW, Oid, Value

MAX_ROWS = 100_000  # of one walk
MAX_HANDSHAKES = 4  # a stale engine id, discovery, the time window, and then the request itself
TOO_BIG, NO_SUCH_NAME, AUTHORIZATION_ERROR = 1, 2, 16  # RFC 3416, section 3


class Answer(NamedTuple):
    value: Value
    tag: int
    at: float  # monotonic seconds at which it was asked for: the reply may wait in line behind other devices'


class Session:
    """Has a socket of its own, so that devices never wait for each other. Makes one request at a time."""

    def __init__(self, device: DeviceSection, clock: Clock) -> None:
        self._device, self._clock = device, clock
        self._version_1, self._batch = device.version == "1", device.max_oids
        self._security: Security = (
            Community(device.community.get_secret_value(), version_1=self._version_1)
            if device.community
            else User(device)
        )
        self._socket: socket.socket | None = None
        self._failures = 0
        self._sent_at = 0.0

    async def get(self, oids: Sequence[bytes]) -> dict[bytes, Answer]:
        """The answer for each packed OID. Its value is None if the device lacks it."""
        answers: dict[bytes, Answer] = {}
        waiting = list(oids)
        while batch := waiting[: self._batch]:
            status, index, values = await self._exchange(Request(GET, varbinds.encode(batch)))
            if status == TOO_BIG:
                self._halve(len(batch))
            elif status:
                # Version 1 refuses a whole request for one absent object, and so may any agent for a broken one.
                if not 0 < index <= len(batch):
                    raise DeviceFault(f"answers with SNMP error {status}. Check its log")
                answers[waiting.pop(index - 1)] = Answer(None, 0, self._sent_at)
            elif [oid for oid, _, _ in values] == batch:
                answers.update({oid: Answer(value, tag, self._sent_at) for oid, tag, value in values})
                del waiting[: len(batch)]
            else:
                raise DeviceFault("answers with other objects than were asked for. Try a lower `max_oids`")
        return answers

    async def walk(self, column: Oid) -> dict[Oid, Value]:
        """The values in a column, by index. A walk that can't be finished is a fault, never a shorter table."""
        prefix = last = varbinds.pack(column)
        name = ".".join(map(str, column))
        rows: dict[Oid, Value] = {}
        while len(rows) <= MAX_ROWS:
            asked = varbinds.encode([last])
            request = Request(GET_NEXT, asked) if self._version_1 else Request(GET_BULK, asked, self._batch)
            status, _, values = await self._exchange(request)
            if status == NO_SUCH_NAME:
                return rows
            if status == TOO_BIG or not (status or values):
                self._halve(self._batch)
                continue
            if status:
                raise DeviceFault(f"answers a walk of {name} with SNMP error {status}. Check its log")
            for last, tag, value in values:
                if tag == END_OF_MIB_VIEW or not last.startswith(prefix):
                    return rows
                if (index := varbinds.unpack_index(last[len(prefix) :])) in rows:
                    raise DeviceFault(f"goes round in a circle in a walk of {name}. Choose its counters by `oid`")
                rows[index] = value
        raise DeviceFault(f"has over {MAX_ROWS:,} rows under {name}. Choose its counters by `oid`")

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def _halve(self, size: int) -> None:
        if size == 1:
            raise DeviceFault("finds even one value too big to send. Raise its SNMP packet size")
        self._batch = size // 2

    async def _exchange(self, request: Request) -> Response:
        device = self._device
        cause = f"doesn't answer within {device.timeout:g} s"
        for _ in range(1 + device.retries):
            try:
                return await self._attempt(request)
            except OSError as error:
                cause = f"can't be reached: {error.strerror}" if error.strerror else cause
                # The next attempt looks the name up again, and takes its next address.
                self._failures += 1
                self.close()
        if isinstance(self._security, User):
            self._security.forget()
        secret = "community" if device.community else "privacy_password"
        raise DeviceFault(f"{cause}. Check `host`, `{secret}` and the device's access list")

    async def _attempt(self, request: Request) -> Response:
        connection = self._socket = self._socket or await self._connect()
        for _ in range(MAX_HANDSHAKES):
            request_id = 1 + secrets.randbelow(2**31 - 1)
            datagram = self._security.seal(request_id, request)
            self._sent_at = self._clock.monotonic()
            connection.send(datagram)
            if response := await self._receive(connection, request_id):
                if response.error_status == AUTHORIZATION_ERROR:
                    raise DeviceFault("refuses access. Check the user's view and security level on the device")
                return response
        raise DeviceFault("keeps refusing its own engine id or time. Restart its SNMP agent")

    async def _receive(self, connection: socket.socket, request_id: int) -> Response | None:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[Response | None] = loop.create_future()

        def read() -> None:
            try:
                with suppress(ValueError, BlockingIOError):  # a stray, late or damaged datagram costs only itself
                    if not outcome.done():
                        outcome.set_result(self._security.open(request_id, connection.recv(65535)))
            except (OSError, DeviceFault) as error:
                outcome.set_exception(error)

        def expire() -> None:
            read()  # the reply may have come in time, while this process was busy
            if not outcome.done():
                outcome.set_exception(TimeoutError())

        loop.add_reader(connection.fileno(), read)
        timer = loop.call_later(self._device.timeout, expire)
        try:
            return await outcome
        finally:
            timer.cancel()
            loop.remove_reader(connection.fileno())

    async def _connect(self) -> socket.socket:
        host, port = self._device.host, self._device.port
        try:  # an address needs no resolver, whose few threads may all be waiting on dead names
            found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM, flags=socket.AI_NUMERICHOST)
        except socket.gaierror:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        family, kind, _, _, address = found[self._failures % len(found)]
        self._socket = socket.socket(family, kind)
        self._socket.setblocking(False)
        self._socket.connect(address)
        return self._socket
