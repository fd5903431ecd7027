"""A lasting connection to a broker: it reconnects, keeps messages in order, and reports those that are refused."""

import logging
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from threading import Condition, Thread
from typing import Self

from prometheus_client import Counter, Gauge

from tmsrd.errors import TmsrdError
from tmsrd.health import REGISTRY, Stage, flag, unflag

from .config import BrokerSection
from .messages import HUNG_UP, TOO_LARGE, Message, Presence, Refusal
from .session import HEADER_BYTES, NO_REASON, TIMED_OUT, Session, connect

log = logging.getLogger(__name__)

CONNECTED = Gauge("tmsrd_broker_connected", "Whether the broker is connected", ["client"], registry=REGISTRY)
ACCEPTED = Counter("tmsrd_broker_accepted", "Messages that the broker acknowledged", ["client"], registry=REGISTRY)
REFUSED = Counter("tmsrd_broker_refused", "Messages that the broker refused", ["client", "reason"], registry=REGISTRY)

STAGE_OF_ROLE: dict[str, Stage] = {"plugin": "publish", "collector": "collect", "federation": "federate"}
WINDOW = 16  # messages that await an answer
HANG_UPS = 3  # in a row at one message, after which it counts as refused
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 10
GOODBYE_S = 2


class Connection:
    """Connects in the background from the moment it is made. Any thread may call it."""

    def __init__(
        self,
        config: BrokerSection,
        role: str,
        client_id: str,
        *,
        presence: Presence | None = None,
        subscriptions: Sequence[str] = (),
        on_message: Callable[[Message], None] = lambda _: None,
    ) -> None:
        """`role` labels logs and metrics. `on_message` runs on the connection's thread, and must not wait for it."""
        self._config, self._role, self._client_id = config, role, config.client_id or client_id
        self._presence, self._subscriptions, self._on_message = presence, subscriptions, on_message
        self._subject = STAGE_OF_ROLE[role], f"broker {config.url}"
        self._changed = Condition()
        self._session: Session | None = None
        self._closed = False
        self._unanswered: deque[Message] = deque()
        self._refusals: list[Refusal] = []
        self._suspects = self._hang_ups = 0  # the first `_suspects` were in flight when the broker hung up
        self.trouble = ""  # why there is no connection
        self._bell, self._bell_push = socket.socketpair()
        self._bell.setblocking(False)
        self._bell_push.setblocking(False)
        CONNECTED.labels(role).set(0)
        self._thread = Thread(target=self._run, name=f"broker {role}", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def connected(self) -> bool:
        """True once the subscriptions stand."""
        return self._session is not None

    @property
    def was_refused(self) -> bool:
        """Whether `flush` has something to report."""
        return bool(self._refusals)

    def max_payload_bytes(self, topic: str, timeout_s: float | None = None) -> int:
        """Wait for the broker, and give the limit that it announced, or else MQTT's own."""
        with self._changed:
            self._wait_for(lambda: self.connected, timeout_s)
            assert self._session
            return _room(self._session, topic)

    def send(self, message: Message, timeout_s: float | None = None) -> None:
        """Wait for the broker if need be. The message is sent again after each reconnection until it is answered."""
        with self._changed:
            self._wait_for(lambda: self.connected and len(self._unanswered) < WINDOW, timeout_s)
            self._unanswered.append(message)
        self._ring()

    def flush(self, timeout_s: float | None = None) -> list[Refusal]:
        """Wait until the broker is there and has answered everything. Gives what it refused since the last call."""
        with self._changed:
            self._wait_for(lambda: self.connected and not self._unanswered, timeout_s)
            refusals, self._refusals = self._refusals, []
        return refusals

    def close(self) -> None:
        """Say goodbye, and make each call that waits raise TmsrdError."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._ring()
        self._thread.join(GOODBYE_S + 1)  # it may be stuck in a name lookup or a handshake
        unflag(*self._subject)

    def _wait_for(self, condition: Callable[[], bool], timeout_s: float | None) -> None:
        if not self._changed.wait_for(lambda: self._closed or condition(), timeout_s):
            raise TmsrdError(f"broker {self._config.url}: {self.trouble or f'gave no answer in {timeout_s:g} s.'}")
        if self._closed:
            raise TmsrdError(f"stopped before the broker {self._config.url} acknowledged.")

    def _ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or the thread has ended
            self._bell_push.send(b"!")

    def _run(self) -> None:
        pause_s = 0.0
        with self._bell, self._bell_push:
            while not self._closed:
                try:
                    self._serve()
                    pause_s = FIRST_PAUSE_S if self._hang_ups else 1
                except Exception as error:  # paho raises all kinds at a peer that is no MQTT broker
                    self._complain(str(error) if isinstance(error, TmsrdError) else f"failed with {error!r}.")
                    self._hang_ups = 0  # so it was the broker that failed, not the message
                    pause_s = min(max(2 * pause_s, FIRST_PAUSE_S), LONGEST_PAUSE_S)
                with self._changed:
                    self._changed.wait_for(lambda: self._closed, pause_s)

    def _serve(self) -> None:
        """One session, from connecting to its end."""
        presence = self._presence
        will = Message(presence.topic, presence.offline, retain=True) if presence else None
        session = connect(self._config, self._client_id, will)
        try:
            if self._closed:
                return
            session.on_message = self._receive
            session.subscribe(self._subscriptions)
            if presence and (answer := session.deliver(Message(presence.topic, presence.online, True))).is_failure:
                REFUSED.labels(self._role, str(answer)).inc()
                log.warning("broker %s: refused %s: %s. Check its ACL.", self._config.url, presence.topic, answer)
            log.info("%s: connected to the broker %s with MQTT %s", self._role, self._config.url, session.version)
            self.trouble = ""
            unflag(*self._subject)
            self._set_session(session)
            self._exchange(session)
        finally:
            self._set_session(None)
            said = False
            if will and self._closed:
                packet_id = session.publish(will)
                session.wait_for(lambda: packet_id in session.answers, GOODBYE_S)
                said = packet_id in session.answers
            session.close(leave_will=bool(will) and not said)

    def _exchange(self, session: Session) -> None:
        in_flight: deque[int] = deque()  # the packet ids of the first of `_unanswered`
        while not (self._closed or session.ended):
            with self._changed:
                window = 1 if self._suspects else session.receive_maximum
                due = list(islice(self._unanswered, len(in_flight), window))
            for message in due:
                if len(message.payload) <= _room(session, message.topic):
                    in_flight.append(session.publish(message))
                elif in_flight:
                    break
                else:
                    self._settle(TOO_LARGE)
                    self._ring()
            session.poll(1, self._bell)
            with suppress(BlockingIOError):
                self._bell.recv(4096)
            while in_flight and in_flight[0] in session.answers:
                answer = session.answers.pop(in_flight.popleft())
                self._settle(str(answer) if answer.is_failure else None)
        if session.ended:
            self._note_hang_up(session.ended, len(in_flight))

    def _note_hang_up(self, reason: str, in_flight: int) -> None:
        """MQTT 3.1.1 has no other way to refuse. The suspects go one at a time, to find which it is."""
        self._complain(
            f"the connection was lost{'' if reason == NO_REASON else f' ({reason})'}. "
            "If that keeps happening, check its limit on a message's size, "
            "and that no other daemon has the same `name` or `client_id`."
        )
        if in_flight and reason != TIMED_OUT:
            self._suspects = max(self._suspects, in_flight)
            self._hang_ups += 1
            if self._hang_ups >= HANG_UPS:
                self._settle(HUNG_UP)

    def _settle(self, refusal: str | None) -> None:
        """The oldest message has its answer."""
        (REFUSED.labels(self._role, refusal) if refusal else ACCEPTED.labels(self._role)).inc()
        self._suspects, self._hang_ups = max(self._suspects - 1, 0), 0
        with self._changed:
            message = self._unanswered.popleft()
            if refusal:
                self._refusals.append(Refusal(message, refusal))
            self._changed.notify_all()

    def _receive(self, message: Message) -> None:
        try:
            self._on_message(message)
        except Exception:
            log.exception("%s: failed on a message to %r", self._role, message.topic)

    def _set_session(self, session: Session | None) -> None:
        if session or self._session:
            CONNECTED.labels(self._role).set(session is not None)
        with self._changed:
            self._session = session
            self._changed.notify_all()

    def _complain(self, trouble: str) -> None:
        if trouble != self.trouble and not self._closed:
            log.warning("%s: broker %s: %s", self._role, self._config.url, trouble)
            flag(*self._subject, trouble)
        self.trouble = trouble


def _room(session: Session, topic: str) -> int:
    return session.max_packet_bytes - HEADER_BYTES - len(topic.encode())
