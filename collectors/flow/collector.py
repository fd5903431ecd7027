"""The `flow` collector."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tmsrd.components import Channel, EdgePort, Site
from tmsrd.errors import TmsrdError
from tmsrd.names import first_few
from tmsrd.network import ANY
from tmsrd.readings import Readings
from tmsrd.setup.probing import Probe

from .config import Address, ExporterSection, FlowSection
from .cuts import Cuts, Member
from .edge_ports import uncovered

if TYPE_CHECKING:
    from .pipeline import Pipeline
    from .tables import Records

log = logging.getLogger(__name__)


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

    @staticmethod
    def read_tables(paths: Sequence[Path], interval_s: int) -> "Records":
        """The CSV of nfdump or pmacct."""
        from .tables import read_tables

        return read_tables(paths, interval_s)

    def replay_records(self, records: "Records") -> Iterator[Readings]:
        from .table_replay import replay_records

        return replay_records(records, self.config, self._cuts, self._site.interval_s)

    @classmethod
    def for_captures(cls, captures: Sequence[Path], site: Site) -> "FlowCollector":
        from .offline import exporters_in

        return cls.for_exporters(exporters_in(captures), ", ".join(map(str, captures)), site)

    @classmethod
    def for_exporters(cls, addresses: Sequence[Address], names: str, site: Site) -> "FlowCollector":
        """For a config with no flow section. One exporter is taken to see the whole network."""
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
        from tmsrd import health  # `tmsrd check` needs none of these

        from .live import listener_for, run_live
        from .report import FLOW_FAULTS, FaultReport

        batch_s = 1 if self._margin_s >= 3 else 0.5 if self._margin_s > 1 else 0.25
        listener = listener_for(self.config.listen, batch_s, channel.kept)
        report = FaultReport("flows of", FLOW_FAULTS, self._site.interval_s)
        for gap in self._gaps:
            log.warning("%s", gap)
        if self._gaps:
            health.flag("config", "flow export", " ".join(self._gaps))
        run_live(listener, self.pipeline, report, channel)
