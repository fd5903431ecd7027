"""A connection to the broker that reconnects by itself and keeps the `status` topic true."""

import logging
import ssl
import sys
from threading import Condition, Thread

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from tmsrd.errors import TmsrdError

from .config import MqttSection

log = logging.getLogger(__name__)

WINDOW = 16  # messages that await acknowledgement: this bounds paho's queue, and leaves `status` a place in its 20
MAX_RECONNECT_DELAY_S = 30
GOODBYE_S = 2


class Connection:
    def __init__(self, config: MqttSection, tls: ssl.SSLContext | None, client_id: str, status_topic: str) -> None:
        self._broker, self._status_topic = config.url, status_topic
        self._changed = Condition()
        self._connected = self._closed = self._resending = False
        self._unacknowledged = 0
        self._last_complaint = ""
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id)
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_disconnect, client.on_publish = self._on_disconnect, self._on_publish
        client.will_set(status_topic, "offline", qos=1, retain=True)
        client.reconnect_delay_set(max_delay=MAX_RECONNECT_DELAY_S)
        if config.username:
            client.username_pw_set(config.username, config.password.get_secret_value() if config.password else None)
        if tls:
            client.tls_set_context(tls)
        client.connect_async(config.url.host, config.url.port)
        client.loop_start()

    def send(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Wait for the broker if need be. paho sends a message again after a reconnection, so this never retries."""
        self._wait_until_at_most(WINDOW - 1)
        self._publish(topic, payload, retain)

    def flush(self) -> None:
        """Return once the broker has acknowledged everything."""
        self._wait_until_at_most(0)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._connected:
            self._publish(self._status_topic, b"offline", retain=True)
            with self._changed:
                self._changed.wait_for(lambda: not (self._connected and self._unacknowledged), GOODBYE_S)
        self._client.disconnect()
        # loop_stop has no timeout, and paho may be stuck in a name lookup or a handshake.
        stopping = Thread(target=self._client.loop_stop, daemon=True)
        stopping.start()
        stopping.join(GOODBYE_S)

    def _wait_until_at_most(self, unacknowledged: int) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: (
                    self._closed or (self._connected and not self._resending and self._unacknowledged <= unacknowledged)
                )
            )
            if self._closed:
                raise TmsrdError(f"stopped before the broker {self._broker} acknowledged.")

    def _publish(self, topic: str, payload: bytes, retain: bool) -> None:
        with self._changed:
            self._unacknowledged += 1
        self._client.publish(topic, payload, qos=1, retain=retain)

    def _set_connected(self, connected: bool) -> None:
        with self._changed:
            self._connected = connected
            self._changed.notify_all()

    def _complain(self, complaint: str) -> None:
        if complaint != self._last_complaint and not self._closed:
            log.warning("broker %s: %s Estimates wait in the store meanwhile.", self._broker, complaint)
        self._last_complaint = complaint

    def _on_connect(self, _client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object) -> None:
        if reason.is_failure:
            self._complain(f"refused the connection: {reason}. Check `username` and `password`.")
        elif not self._closed:
            log.info("connected to the broker %s", self._broker)
            self._last_complaint = ""
            self._resending = True  # paho does that only after this returns, and no new message may overtake it
            self._publish(self._status_topic, b"online", retain=True)
            self._set_connected(True)

    def _on_connect_fail(self, *_: object) -> None:
        error = sys.exception()  # paho passes no reason, but calls this from its `except` clause
        if isinstance(error, ssl.SSLCertVerificationError):
            self._complain(f"its certificate is not trusted: {error.verify_message}. Check `url` and `ca_file`.")
        else:
            self._complain(f"cannot connect: {error}. Check `url`, and that the broker is running.")

    def _on_disconnect(self, *_: object) -> None:
        if self._connected:
            self._complain(
                "the connection was lost. If that keeps happening, lower `max_part_bytes` to the broker's limit, "
                "and check that no other daemon has the same `name` or `client_id`."
            )
        elif not self._last_complaint:
            self._complain("closed the connection unanswered. Check the port, and whether it needs mqtts://.")
        self._set_connected(False)

    def _on_publish(self, *_: object) -> None:
        with self._changed:
            self._unacknowledged -= 1
            self._resending &= self._unacknowledged > 0
            self._changed.notify_all()
