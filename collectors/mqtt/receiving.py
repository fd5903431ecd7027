"""Emits each interval once every sender has been heard, or the time is up."""

import time
from contextlib import closing
from queue import Empty, SimpleQueue

from tmsrd.broker.connection import Connection
from tmsrd.broker.messages import Message
from tmsrd.components import Channel, Site
from tmsrd.readings import Readings

from .config import MqttSection
from .faults import Faults
from .inbox import Inbox
from .merging import Merger

TICK_S = 0.2


class Receiver:
    """Reads no clock, so tests drive it directly."""

    def __init__(self, config: MqttSection, site: Site, channel: Channel, now: float) -> None:
        self._config, self._site, self._channel = config, site, channel
        self._faults, self._sender_at = Faults(config.senders), config.topics
        self._merger = Merger(config, site.network, self._faults, channel.saved)
        self._inbox, self._saved = Inbox(site, self._faults, self._oldest_open(now)), self._merger.state

    @property
    def due(self) -> float:
        """When the oldest open interval's time is up."""
        return self._inbox.open_from + self._site.interval_s + self._config.wait

    def add(self, message: Message, now: float) -> None:
        self.advance(now)
        if not message.payload:  # it clears a retained message
            return
        if sender := self._sender_at.get(message.topic):
            self._inbox.add_plain(sender, message, now)
        elif sender := self._sender_at.get("/".join(message.topic.split("/")[:3])):
            self._inbox.add_part(sender, message, now)
            self.advance(now)

    def advance(self, now: float) -> None:
        oldest = self._oldest_open(now)
        if abs(oldest - self._inbox.open_from) > self._config.wait + 3 * self._site.interval_s:
            self._inbox = Inbox(self._site, self._faults, oldest)  # the clock was stepped, or this process suspended
        while self._inbox.open_from < oldest or self._inbox.has_whole_sets(len(self._config.senders)):
            start, given = self._inbox.open_from, self._inbox.take_oldest()
            rows = self._merger.merge(given)
            if self._merger.state != self._saved:
                self._saved = self._merger.state
                self._channel.save(self._saved)
            if len(rows):
                self._channel.emit(Readings(start, rows))
            self._faults.end_interval(set(given))

    def close(self) -> None:
        self._faults.forget()

    def _oldest_open(self, now: float) -> int:
        return int((now - self._config.wait) // self._site.interval_s) * self._site.interval_s


def receive(config: MqttSection, site: Site, client_id: str, channel: Channel) -> None:
    arrivals: SimpleQueue[tuple[Message, float]] = SimpleQueue()

    def note(message: Message) -> None:
        arrivals.put((message, time.time()))

    with (
        closing(Receiver(config, site, channel, time.time())) as receiver,
        Connection(config, "collector", client_id, subscriptions=config.topic_filters, on_message=note),
    ):
        channel.ready()
        while not channel.stop.is_set():
            try:
                receiver.add(*arrivals.get(timeout=min(max(receiver.due - time.time(), 0), TICK_S)))
            except Empty:
                receiver.advance(time.time())
