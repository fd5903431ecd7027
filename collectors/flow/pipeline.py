"""From datagrams to readings. It has no clock of its own, so it serves the daemon and captures alike."""

from collections.abc import Iterator, Sequence

from tmsrd.readings import Readings

from .batch import Batch
from .config import Address, FlowSection
from .cuts import Cuts
from .decode import Decoder
from .losses import Losses
from .meter import Meter


class Pipeline:
    def __init__(self, config: FlowSection, cuts: Cuts, interval_s: int, wait_s: float, since_ms: int) -> None:
        """An interval closes `wait_s` after its end."""
        rates = {exporter.address: exporter.sampling_rate for exporter in config.exporters}
        self.decoder = Decoder(rates, timeout_s=config.active_timeout)
        self.meter = Meter(cuts, interval_s, config.active_timeout, self.decoder.faults, since_ms)
        self.interval_ms, self.wait_ms = interval_s * 1000, round(wait_s * 1000)
        self.losses = Losses(self.decoder.exporters.values(), self.interval_ms)
        self._next_start_ms = self.meter.oldest_ms

    @property
    def next_close_ms(self) -> int:
        return self.meter.oldest_ms + self.interval_ms + self.wait_ms

    def receive(self, batch: Batch, senders: Sequence[tuple[Address, int]]) -> None:
        now_ms = int(batch.arrival_ms[-1])
        self._begin_intervals(now_ms)
        for flows in self.decoder.decode(batch, senders):
            self.meter.add(flows, now_ms)

    def close_due(self, now_ms: int) -> Iterator[Readings]:
        while (close_ms := self.next_close_ms) <= now_ms:
            self._begin_intervals(close_ms)
            readings = self.meter.close(self.losses.end(self.meter.oldest_ms, close_ms), close_ms)
            self.decoder.forget_held(self.meter.oldest_ms)
            if readings:
                yield readings

    def _begin_intervals(self, now_ms: int) -> None:
        while self._next_start_ms <= now_ms:
            self.losses.begin(self._next_start_ms)
            self._next_start_ms += self.interval_ms
