"""An MQTT subscriber that puts each interval's parts back together, as any consumer would."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Event
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from tmsrd.errors import TmsrdError


@dataclass(frozen=True, eq=False)
class Received:
    """What arrived for one interval."""

    summary: dict[str, Any]
    coarse: NDArray[np.float64]
    tm: NDArray[np.float64]
    measured: NDArray[np.bool_]


@contextmanager
def subscription(port: int) -> Iterator[SimpleQueue[MQTTMessage]]:
    """Every message under tmsrd/ on a loopback broker."""
    messages: SimpleQueue[MQTTMessage] = SimpleQueue()
    subscribed = Event()
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("tmsrd/#", qos=1)  # type: ignore[assignment]
    client.on_subscribe = lambda *_: subscribed.set()
    client.on_message = lambda _client, _data, message: messages.put(message)
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        if not subscribed.wait(30):
            raise TmsrdError(f"the broker on port {port} did not accept a subscription.")
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


class Assembler:
    def __init__(self, nodes: Sequence[str], groups: Sequence[str]) -> None:
        self._nodes = {name: index for index, name in enumerate(nodes)}
        self._groups = {name: index for index, name in enumerate(groups)}
        self._begin()

    def add(self, message: MQTTMessage) -> Received | None:
        """Gives the interval once its summary, which is sent last, has come."""
        kind = message.topic.split("/")[2]
        if kind == "coarse":
            part = orjson.loads(message.payload)
            cells = np.ix_([self._groups[name] for name in part["src"]], [self._groups[name] for name in part["dst"]])
            self._coarse[cells] = np.array(part["bps"], float)
        elif kind == "matrix":
            part = orjson.loads(message.payload)
            columns = [self._nodes[name] for name in part["dst"]]
            for row in part["rows"]:
                self._tm[self._nodes[row["src"]], columns] = np.array(row["bps"], float)
                self._measured[self._nodes[row["src"]], columns] = row["measured"]
        elif kind == "summary":
            received = Received(orjson.loads(message.payload), self._coarse, self._tm, self._measured)
            self._begin()
            return received
        return None

    def _begin(self) -> None:
        self._coarse = np.full((len(self._groups),) * 2, np.nan)
        self._tm = np.full((len(self._nodes),) * 2, np.nan)
        self._measured = np.zeros(self._tm.shape, bool)
