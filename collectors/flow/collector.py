"""The `flow` collector."""

import logging
import queue
import time
from typing import TYPE_CHECKING

from tmsrd.components import Channel, Site
from tmsrd.errors import ConfigError, TmsrdError

from .config import FlowSection
from .cuts import Cuts, Member
from .decode.state import dump_state, restore_state
from .faults import REPEAT_AFTER_S, Fault
from .listen import Listener, listening

if TYPE_CHECKING:
    from .pipeline import Pipeline

log = logging.getLogger(__name__)

SMALL_BUFFER_OCTETS = 4 << 20
SAVE_NEWS_AFTER_S = 1
STALLED_S = 60
MAX_CLOCK_STEP_S = 5


class FlowCollector:
    Config = FlowSection

    def __init__(self, config: FlowSection, site: Site) -> None:
        self.config, self._site = config, site
        index = {address: number for number, address in enumerate(dict.fromkeys(e.address for e in config.exporters))}
        members = [Member(e, str(e.address), index[e.address], e.edge_interfaces) for e in config.exporters]
        self._cuts = Cuts(site.network, members)
        if not self._cuts.map.identifies(by_next_hop=True).any():
            raise ConfigError("no flow could be mapped. Give the nodes or groups `prefixes`, `next_hops` or `asns`.")
        # For a router to notice that a flow has timed out, and as long again to work out the readings.
        self._margin_s = min(max(site.interval_s / 20, 0.5), 7.5)

    @property
    def delay_s(self) -> float:
        return self.config.active_timeout + 2 * self._margin_s

    def pipeline(self, since_ms: int) -> "Pipeline":
        from .pipeline import Pipeline  # scipy is slow to import, and `tmsrd check` doesn't need it

        wait_s = self.config.active_timeout + self._margin_s
        return Pipeline(self.config, self._cuts, self._site.interval_s, wait_s, since_ms)

    def run(self, channel: Channel) -> None:
        self.pipeline(0)  # so that its imports are done before datagrams come
        with listening(self.config.listen) as listener:
            since_ms = time.time_ns() // 1_000_000
            if listener.buffer_octets < SMALL_BUFFER_OCTETS:
                log.warning(
                    "The receive buffer for flows is only %d kB, which a burst can overflow. "
                    "Raise the sysctl net.core.rmem_max to 33554432.",
                    listener.buffer_octets // 1000,
                )
            channel.ready()
            saved = channel.saved
            while not channel.stop.is_set():
                saved = self._collect(listener, channel, saved, since_ms)
                since_ms = time.time_ns() // 1_000_000

    def _collect(self, listener: Listener, channel: Channel, saved: bytes, since_ms: int) -> bytes:
        """Run until told to stop or until the clock steps, which spoils the open intervals. Give the state."""
        pipeline, clock_offset_s = self.pipeline(since_ms), time.time() - time.monotonic()
        exporters, faults = pipeline.decoder.exporters.values(), pipeline.decoder.faults
        restore_state(exporters, saved, time.time())
        pipeline.losses.kernel_drops, saved_at, reported_at = listener.drops(), 0.0, 0.0
        while not channel.stop.is_set():
            try:
                received = listener.received.get(timeout=STALLED_S)
            except queue.Empty:
                raise TmsrdError("the thread that receives flows has stopped. See the log above.") from None
            if abs(time.time() - time.monotonic() - clock_offset_s) > MAX_CLOCK_STEP_S:
                log.warning("This host's clock has stepped, so the flow readings of the open intervals are missing.")
                break
            if received.chunks:
                pipeline.receive(*received.batch())
            if (drops := listener.drops()) != pipeline.losses.kernel_drops:
                faults.count(Fault.KERNEL_DROPS, "all exporters", drops - pipeline.losses.kernel_drops)
                pipeline.losses.kernel_drops = drops
            now, closing = received.until_ms / 1000, received.until_ms >= pipeline.next_close_ms
            for readings in pipeline.close_due(received.until_ms):
                channel.emit(readings)
            faults.log(now)
            if closing and now - reported_at >= REPEAT_AFTER_S and (report := pipeline.meter.unmapped.report()):
                log.info("%s", report)
                reported_at = now
            if now - saved_at >= (SAVE_NEWS_AFTER_S if pipeline.decoder.has_news else REPEAT_AFTER_S):
                channel.save(dump_state(exporters, now))
                saved_at, pipeline.decoder.has_news = now, False
        channel.save(saved := dump_state(exporters, time.time()))
        return saved
