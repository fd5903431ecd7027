"""The `flow` collector."""

import logging
import queue
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tmsrd import health
from tmsrd.components import Channel, EdgePort, Site
from tmsrd.errors import TmsrdError
from tmsrd.names import first_few
from tmsrd.network import ANY
from tmsrd.readings import Readings
from tmsrd.setup.probing import Probe

from .config import ExporterSection, FlowSection
from .cuts import Cuts, Member
from .decode.state import dump_state, restore_state
from .edge_ports import uncovered
from .faults import REPEAT_AFTER_S, Fault
from .listen import KeptListener, Listener
from .report import FLOW_FAULTS, ExporterReport, FaultReport

if TYPE_CHECKING:
    from .pipeline import Pipeline

log = logging.getLogger(__name__)

SMALL_BUFFER_OCTETS = 4 << 20
SAVE_NEWS_AFTER_S = 1
REPORT_AFTER_S = 0.5
STALLED_S = 60
MAX_CLOCK_STEP_S = 5


class FlowCollector:
    Config = FlowSection

    def __init__(self, config: FlowSection, site: Site) -> None:
        self.config, self._site = config, site
        index = {address: number for number, address in enumerate(dict.fromkeys(e.address for e in config.exporters))}
        members = [Member(e, str(e.address), index[e.address], e.edge_interfaces) for e in config.exporters]
        self._cuts = Cuts(site.network, members)
        self._gaps: list[str] = []
        # For a router to notice that a flow has timed out, and as long again to work out the readings.
        self._margin_s = min(max(site.interval_s / 20, 0.5), 7.5)

    @property
    def delay_s(self) -> float:
        return self.config.active_timeout + 2 * self._margin_s

    def compare_edge_ports(self, ports: Sequence[EdgePort]) -> None:
        """Export that covers only some of a node's edge ports is not that node's row."""
        cuts = self._cuts
        self._gaps.clear()
        cuts.partial[:] = False
        for cut, end in enumerate(cuts.ends):
            name = cuts.network.ends[end]
            exporters = [self.config.exporters[member] for member in (cuts.cut_of_member == cut).nonzero()[0]]
            gaps = ". ".join(uncovered(cuts.network, name, exporters, ports))
            if gaps and not any(exporter.covers_all_ports for exporter in exporters):
                cuts.partial[cut] = True
                self._gaps.append(
                    f"{name!r} gets no flow readings: {gaps}. Export from the rest, or make the covered ports a node "
                    "of their own. If the export does see them all, set `covers_all_ports: true`."
                )

    def notes(self) -> list[str]:
        config, network = self.config, self._site.network
        notes = [
            f"{len(config.exporters)} exporter(s) in {len(self._cuts.ends)} cut(s), "
            f"on {', '.join(map(str, config.listen))}; readings come {self.delay_s:g} s after each interval",
            *self._gaps,
        ]
        at_nodes = [str(e.address) for e in config.exporters if e.covers in network.nodes and not e.edge_interfaces]
        if at_nodes:
            notes.append(
                f"with no `edge_interfaces`, all ingress counts as the node's own at {first_few(at_nodes)}. "
                "Set them if core ports export too."
            )
        identified = self._cuts.map.identifies(by_next_hop=True)
        if unknown := [node for index, node in enumerate(network.nodes) if not identified[index]]:
            notes.append(
                f"no pair is measured to a node with no `prefixes`, `next_hops` or `asns`: {first_few(unknown)}."
            )
        return notes

    def probe(self) -> Probe:
        from .probe import probe

        return probe(self.config, self._cuts, self._gaps)

    @staticmethod
    def record_rows(capture: Path) -> Iterator[Sequence[Any]]:
        """For `tmsrd flows`."""
        from .offline import record_rows

        return record_rows(capture)

    @staticmethod
    def is_export(capture: Path) -> bool:
        from .offline import is_export

        return is_export(capture)

    def replay(self, captures: Sequence[Path]) -> Iterator[Readings]:
        from .offline import replay

        return replay(captures, self.pipeline, self._site.interval_s, {own.port for own in self.config.listen})

    @classmethod
    def for_captures(cls, captures: Sequence[Path], site: Site) -> "FlowCollector":
        """For a config with no flow section. One exporter is taken to see the whole network."""
        from .offline import exporters_in

        addresses, names = exporters_in(captures), ", ".join(map(str, captures))
        if not addresses:
            raise TmsrdError(f"{names}: there are no flow records. For a capture of traffic, add collectors.capture.")
        if len(addresses) > 1:
            raise TmsrdError(
                f"{names}: {first_few(list(map(str, addresses)))} may each have seen the same traffic. "
                "Say what each covers under collectors.flow.exporters."
            )
        log.warning("The config has no collectors.flow, so %s is taken to see all traffic, once.", addresses[0])
        return cls(FlowSection(exporters=(ExporterSection(address=addresses[0], covers=ANY),)), site)

    def pipeline(self, since_ms: int) -> "Pipeline":
        from .pipeline import Pipeline  # scipy is slow to import, and `tmsrd check` doesn't need it

        wait_s = self.config.active_timeout + self._margin_s
        return Pipeline(self.config, self._cuts, self._site.interval_s, wait_s, since_ms)

    def run(self, channel: Channel) -> None:
        self.pipeline(0)  # so that its imports are done before datagrams come
        listener, since_ms = self._listener(channel.kept), time.time_ns() // 1_000_000
        saved, report = channel.saved, FaultReport("flows of", FLOW_FAULTS, 1.5 * self._site.interval_s)
        if listener.buffer_octets < SMALL_BUFFER_OCTETS:
            log.warning(
                "The receive buffer for flows is only %d kB, which a burst can overflow. "
                "Raise the sysctl net.core.rmem_max to 33554432.",
                listener.buffer_octets // 1000,
            )
        for gap in self._gaps:
            log.warning("%s", gap)
        if self._gaps:
            health.flag("config", "flow export", " ".join(self._gaps))
        channel.ready()
        while not channel.stop.is_set():
            saved = self._collect(listener, channel, report, saved, since_ms)
            since_ms = time.time_ns() // 1_000_000

    def _listener(self, kept: dict[str, Any]) -> Listener:
        settings = self.config.listen, 0.5 if self._margin_s > 1 else 0.25
        if "listener" in kept and kept["listener"].settings != settings:
            kept.pop("listener").close()
        held: KeptListener = kept.get("listener") or KeptListener(*settings)
        kept["listener"] = held
        return held.listener

    def _collect(self, listener: Listener, channel: Channel, report: FaultReport, saved: bytes, since_ms: int) -> bytes:
        """Run until told to stop or until the clock steps, which spoils the open intervals. Give the state."""
        pipeline, clock_offset_s = self.pipeline(since_ms), time.time() - time.monotonic()
        exporters, faults = pipeline.decoder.exporters.values(), pipeline.decoder.faults
        restore_state(exporters, saved, time.time())
        pipeline.losses.kernel_drops, saved_at, reported_at = listener.drops(), 0.0, 0.0
        heard = ExporterReport(exporters, self._site.interval_s + self.config.active_timeout)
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
            if now - reported_at >= REPORT_AFTER_S:
                report.update(faults, time.monotonic())
                heard.update(reported_at := now)
            if closing:
                pipeline.meter.unmapped.log(now)
            if now - saved_at >= (SAVE_NEWS_AFTER_S if pipeline.decoder.has_news else REPEAT_AFTER_S):
                channel.save(dump_state(exporters, now))
                saved_at, pipeline.decoder.has_news = now, False
        channel.save(saved := dump_state(exporters, time.time()))
        return saved
