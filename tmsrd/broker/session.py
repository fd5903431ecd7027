"""One network connection to a broker, driven by the caller's thread.

Each has a paho client of its own, because one that reconnects would send an unacceptable message again for ever.
"""

import select
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import cast

from paho.mqtt.client import MQTT_LOG_ERR, Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from tmsrd.errors import TmsrdError

from .config import BrokerSection
from .messages import Message

PROTOCOLS = {"5": MQTTProtocolVersion.MQTTv5, "3.1.1": MQTTProtocolVersion.MQTTv311}
MAX_PACKET_BYTES = 268_435_455  # MQTT 5, 2.1.4
HEADER_BYTES = 10  # of a PUBLISH at most, beside its topic
KEEPALIVE_S = 30
ANSWER_S = 10
FIRST_ANSWER_S, BARE_ANSWER_S = 2, 5
WRONG_VERSION, TIMED_OUT, NO_REASON = "Unsupported protocol version", "Keep alive timeout", "Unspecified error"
ADVICE = {
    WRONG_VERSION: "Check `version`.",
    "Client identifier not valid": "Check `client_id`.",
    "Not authorized": "Check `username`, `password` and `cert_file`.",
    "Bad user name or password": "Check `username` and `password`.",
}


class Session:
    """Raises TmsrdError, with a sentence to follow the broker's address, when the connection fails."""

    def __init__(self, config: BrokerSection, version: str, client_id: str, will: Message | None, login: bool) -> None:
        self.version, self._tls = version, config.url.tls
        self.max_packet_bytes, self.receive_maximum = MAX_PACKET_BYTES, 65_535
        self.verdict: ReasonCode | None = None  # on the connection
        self.ended = ""  # why, once it has
        self.answers: dict[int, ReasonCode] = {}  # by packet id, for the caller to take
        self.on_message: Callable[[Message], None] = lambda _: None
        self._socket_error = ""
        self._client = client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=PROTOCOLS[version], reconnect_on_failure=False
        )
        client.on_connect, client.on_disconnect, client.on_log = self._on_connect, self._on_disconnect, self._on_log
        client.on_publish, client.on_subscribe, client.on_message = self._on_answer, self._on_grant, self._on_message
        client.connect_timeout = ANSWER_S
        if will:
            client.will_set(will.topic, will.payload, qos=1, retain=will.retain)
        if login and config.username:
            client.username_pw_set(config.username, config.password.get_secret_value() if config.password else None)
        if config.url.tls:
            client.tls_set_context(config.tls_context())
        try:
            client.connect(config.url.host, config.url.port, KEEPALIVE_S)
        except OSError as error:
            raise TmsrdError(_why_unreachable(error, config.url.tls)) from None
        self._socket = cast("ssl.SSLSocket", client.socket())  # a plain one without TLS; None if it closed at once
        if self._socket:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def publish(self, message: Message) -> int:
        """The packet id under which the answer will come."""
        return self._client.publish(message.topic, message.payload, qos=1, retain=message.retain).mid

    def deliver(self, message: Message) -> ReasonCode:
        return self._answer_to(self.publish(message), f"a message to {message.topic}")

    def subscribe(self, topic_filters: Sequence[str]) -> None:
        for topic_filter in topic_filters:
            _, packet_id = self._client.subscribe(topic_filter, qos=1)
            if (answer := self._answer_to(packet_id, f"a subscription to {topic_filter}")).is_failure:
                raise TmsrdError(f"refused a subscription to {topic_filter}: {answer}. Check its ACL.")

    def poll(self, timeout_s: float, bell: socket.socket | None = None) -> None:
        """Wait until the network or `bell` is ready, and read and write what can be."""
        if self.ended:
            return
        if not (self._tls and self._socket.pending()):
            waiting = select.poll()
            waiting.register(self._socket, select.POLLIN | (select.POLLOUT if self._client.want_write() else 0))
            if bell:
                waiting.register(bell, select.POLLIN)
            waiting.poll(timeout_s * 1000)
        self._client.loop_read()
        self._client.loop_write()
        self._client.loop_misc()

    def wait_for(self, condition: Callable[[], object], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not (condition() or self.ended) and (left_s := deadline - time.monotonic()) > 0:
            self.poll(min(left_s, 1))

    def check_accepted(self) -> None:
        if self.verdict is not None:
            if self.verdict.is_failure:
                advice = ADVICE.get(str(self.verdict), "See its log.")
                raise TmsrdError(f"refused the connection: {self.verdict}. {advice}")
        elif "CERTIFICATE" in self._socket_error or "UNKNOWN_CA" in self._socket_error:
            # Under TLS 1.3 this comes after the handshake.
            raise TmsrdError("wants a client certificate that it trusts. Check `cert_file`.")
        else:
            what = "closed the connection unanswered" if self.ended else "gave no answer"
            needs = "a `cert_file`" if self._tls else "mqtts://"
            raise TmsrdError(f"{what}. Check the port, and whether it needs {needs} or another `version`.")

    def close(self, *, leave_will: bool = False) -> None:
        if not leave_will:
            self._client.disconnect()
        if self._socket:
            self._socket.close()

    def _answer_to(self, packet_id: int | None, what: str) -> ReasonCode:
        self.wait_for(lambda: packet_id in self.answers, ANSWER_S)
        if packet_id is None or packet_id not in self.answers:
            how = "closed the connection at" if self.ended else "did not answer"
            raise TmsrdError(f"{how} {what}. Check its ACL and its log.")
        return self.answers.pop(packet_id)

    def _on_connect(self, _c: Client, _d: object, _f: object, reason: ReasonCode, limits: Properties | None) -> None:
        self.verdict = reason
        self.max_packet_bytes = getattr(limits, "MaximumPacketSize", self.max_packet_bytes)
        self.receive_maximum = getattr(limits, "ReceiveMaximum", self.receive_maximum)

    def _on_disconnect(self, _c: Client, _d: object, _f: object, reason: ReasonCode, _p: object) -> None:
        self.ended = self.ended or str(reason)

    def _on_answer(self, _c: Client, _d: object, packet_id: int, reason: ReasonCode, _p: object) -> None:
        self.answers[packet_id] = reason

    def _on_grant(self, _c: Client, _d: object, packet_id: int, reasons: list[ReasonCode], _p: object) -> None:
        self.answers[packet_id] = reasons[0]

    def _on_message(self, _c: Client, _d: object, message: MQTTMessage) -> None:
        self.on_message(Message(message.topic, bytes(message.payload), bool(message.retain)))

    def _on_log(self, _c: Client, _d: object, level: int, text: str) -> None:
        if level == MQTT_LOG_ERR:  # paho passes on a socket's error in no other way
            self._socket_error = text


def connect(config: BrokerSection, client_id: str, will: Message | None = None) -> Session:
    """An accepted session. `auto` is MQTT 5, which reports refusals, unless the broker says that it lacks it."""
    session = Session(config, "5" if config.version == "auto" else config.version, client_id, will, login=True)
    try:
        if config.version == "auto" and _lacks_mqtt_5(config, session):
            session.close(leave_will=True)
            session = Session(config, "3.1.1", client_id, will, login=True)
        session.wait_for(lambda: session.verdict is not None, ANSWER_S)
        session.check_accepted()
    except BaseException:
        session.close(leave_will=True)
        raise
    return session


def _lacks_mqtt_5(config: BrokerSection, session: Session) -> bool:
    """Silence is no such answer: it may be a broker that is restarting."""
    session.wait_for(lambda: session.verdict is not None, FIRST_ANSWER_S)
    if session.verdict is not None:
        return str(session.verdict) == WRONG_VERSION
    # amqtt misreads an MQTT 5 will or login and waits for more, but it does answer a request that has neither.
    with suppress(TmsrdError), closing(Session(config, "5", "", None, login=False)) as bare:
        bare.wait_for(lambda: bare.verdict is not None, BARE_ANSWER_S)
        return str(bare.verdict) == WRONG_VERSION
    return False


def _why_unreachable(error: OSError, tls: bool) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}. Check `url` and `ca_file`."
    if isinstance(error, ssl.SSLError) or (tls and isinstance(error, ConnectionResetError)):
        why = getattr(error, "reason", None) or error.strerror
        return f"the TLS handshake failed: {why}. Check that this port speaks TLS, and whether it needs a `cert_file`."
    if isinstance(error, socket.gaierror):
        return f"cannot find its address: {error.strerror}. Check the host in `url`."
    return f"cannot connect: {error.strerror or error}. Check `url`, and that the broker is running."
