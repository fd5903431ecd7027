"""The running collector: takes datagrams from the sockets, emits readings, and saves what a restart needs."""

import logging
import queue
import time
from collections.abc import Callable, Sequence
from typing import Any

from tmsrd.components import Channel
from tmsrd.errors import TmsrdError

from .config import Endpoint
from .decode.state import dump_state, restore_state
from .faults import REPEAT_AFTER_S, Fault
from .listen import KeptListener, Listener
from .pipeline import Pipeline
from .report import ExporterReport, FaultReport

log = logging.getLogger(__name__)

SMALL_BUFFER_OCTETS = 4 << 20
SAVE_NEWS_AFTER_S = 1
STALLED_S = 60
MAX_CLOCK_STEP_S = 5


def listener_for(endpoints: Sequence[Endpoint], batch_s: float, kept: dict[str, Any]) -> Listener:
    """The one from before a reload, if it still fits."""
    if "listener" in kept and kept["listener"].settings != (endpoints, batch_s):
        kept.pop("listener").close()
    if "listener" not in kept:
        kept["listener"] = KeptListener(endpoints, batch_s)
    listener: Listener = kept["listener"].listener
    if listener.buffer_octets < SMALL_BUFFER_OCTETS:
        log.warning(
            "The receive buffer for flows is only %d kB, which a burst can overflow. "
            "Raise the sysctl net.core.rmem_max to 33554432.",
            listener.buffer_octets // 1000,
        )
    return listener


def run_live(listener: Listener, start: Callable[[int], Pipeline], report: FaultReport, channel: Channel) -> None:
    """`start` gives a pipeline that listens from a time on."""
    pipeline, saved = start(time.time_ns() // 1_000_000), channel.saved
    channel.ready()
    while True:
        saved = _collect(listener, pipeline, report, channel, saved)
        if channel.stop.is_set():
            return
        pipeline = start(time.time_ns() // 1_000_000)


def _collect(listener: Listener, pipeline: Pipeline, report: FaultReport, channel: Channel, saved: bytes) -> bytes:
    """Run until told to stop or until the clock steps, which spoils the open intervals. Give the state."""
    clock_offset_s = time.time() - time.monotonic()
    exporters, faults = pipeline.decoder.exporters.values(), pipeline.decoder.faults
    restore_state(exporters, saved, time.time())
    pipeline.losses.kernel_drops, saved_at, reported_at = listener.drops(), 0.0, 0.0
    heard = ExporterReport(exporters, silence_s=(pipeline.interval_ms + pipeline.wait_ms) / 1000)
    report_after_s = min(pipeline.interval_ms / 10_000, 5)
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
        if abs(now - reported_at) >= report_after_s:
            report.update(faults, time.monotonic())
            heard.update(time.monotonic())
            reported_at = now
        if closing:
            pipeline.meter.unmapped.log(now)
        if now - saved_at >= (SAVE_NEWS_AFTER_S if pipeline.decoder.has_news else REPEAT_AFTER_S):
            channel.save(dump_state(exporters, now))
            saved_at, pipeline.decoder.has_news = now, False
    channel.save(saved := dump_state(exporters, time.time()))
    return saved
