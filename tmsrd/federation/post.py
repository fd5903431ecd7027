"""A peer's only line to the others: signed letters, through the broker."""

import time
from collections.abc import Callable
from pathlib import Path
from threading import Lock

from paho.mqtt.client import topic_matches_sub

from tmsrd.broker.connection import Connection
from tmsrd.broker.messages import Message
from tmsrd.config.federation import FederationSection
from tmsrd.errors import TmsrdError
from tmsrd.federation.inbox import CLOCKS_APART_S, Inbox, terms_of
from tmsrd.federation.keys import private_key
from tmsrd.federation.letters import EVERYONE, MAX_HEAD_BYTES, Head, Letter, seal, subscriptions, topic
from tmsrd.federation.refusals import Refusals, RefusedError

PATIENCE_S = 60  # for the broker to take a packet


class Post:
    """`deliver` gets each letter and its weights on the connection's thread, and may raise RefusedError."""

    def __init__(
        self, config: FederationSection, model_bytes: int, folder: Path, deliver: Callable[[Head, bytes], None]
    ) -> None:
        self._config, self._me, self._deliver = config, config.me, deliver
        self._key = private_key(config.key.get_secret_value())
        self._inbox = Inbox(config, model_bytes, folder / "seen.json")
        self.refusals = Refusals(for_s=max(config.every, 60))
        self._sending, self._sent_ms = Lock(), 0
        self._subscriptions = subscriptions(config.name, self._me)
        self.connection = Connection(
            config.broker,
            "federation",
            f"tmsrd-federation-{config.name}-{self._me}",
            subscriptions=self._subscriptions,
            on_message=self._receive,
        )

    def send(self, letter: Letter, weights: bytes = b"", to: str = EVERYONE) -> None:
        """Returns once the broker has it. Raises TmsrdError if the broker is away or refuses it."""
        config, connection = self._config, self.connection
        address = topic(config.name, self._me, to)
        with self._sending:
            max_bytes = min(config.broker.max_part_bytes, connection.max_payload_bytes(address, timeout_s=0))
            if max_bytes < 2 * MAX_HEAD_BYTES:
                raise TmsrdError(f"broker {config.broker.url}: takes only {max_bytes} bytes at once. Raise its limit.")
            terms, sent_ms = terms_of(config), self._stamp()
            head = Head(federation=config.name, sender=self._me, to=to, terms=terms, sent_ms=sent_ms, letter=letter)
            for packet in seal(head, weights, self._key, max_bytes):
                connection.send(Message(address, packet), PATIENCE_S)
            if refusals := connection.flush(PATIENCE_S):
                raise TmsrdError(
                    f"broker {config.broker.url}: refused a message to {address}: {refusals[0].reason}. "
                    "Check its ACL, and `federation.broker.max_part_bytes` against its limit."
                )

    def _stamp(self) -> int:
        """Rises through a small step back of the clock. After a large one, no peer took the stamps before it."""
        now_ms = time.time_ns() // 1_000_000
        self._sent_ms = self._sent_ms + 1 if 0 <= self._sent_ms - now_ms < CLOCKS_APART_S * 1000 else now_ms
        return self._sent_ms

    def _receive(self, message: Message) -> None:
        if not any(topic_matches_sub(wanted, message.topic) for wanted in self._subscriptions):
            return  # amqtt sends retained messages that nobody asked for
        sender = message.topic.split("/")[2]
        try:
            if sender != self._me and (whole := self._inbox.take(sender, message.topic, message.payload)):
                self._deliver(*whole)
        except RefusedError as refused:
            self.refusals.note(sender if sender in self._config.peers else None, refused)
