"""An example plugin: appends what each node sends and receives to a file, as one line of JSON for each interval."""

import json
import os

from tmsrd.components import Site
from tmsrd.config.fields import FilePath, NodeName, Section
from tmsrd.errors import TmsrdError
from tmsrd.estimate import Estimate
from tmsrd.setup.probing import Finding, Probe


class TotalsSection(Section):
    """`plugins.totals`. A path starts at the config's folder, and a name is checked against the network."""

    path: FilePath
    nodes: tuple[NodeName, ...] = ()  # all, if none is named


class TotalsPlugin:
    Config = TotalsSection

    def __init__(self, config: TotalsSection, site: Site) -> None:
        """Open nothing here: `tmsrd check` builds the plugin too."""
        self._path, self._nodes = config.path, set(config.nodes or site.network.nodes)

    def probe(self) -> Probe:
        """Optional, for `tmsrd check --probe`."""
        if not os.access(self._path if self._path.exists() else self._path.parent, os.W_OK):
            raise TmsrdError(f"cannot write {self._path}. Create its folder, or change `path`.")
        return Probe([Finding(str(self._path), "can be written")])

    def start(self) -> None:
        pass

    def publish(self, estimate: Estimate) -> None:
        """Returning acknowledges the estimate, and raising has it offered again. After a crash one may come twice."""
        sent, received = estimate.tm.sum(axis=1).tolist(), estimate.tm.sum(axis=0).tolist()
        totals = {
            node: {"sent_bps": sent[index], "received_bps": received[index]}
            for index, node in enumerate(estimate.nodes)
            if node in self._nodes
        }
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"start": estimate.start, "nodes": totals}) + "\n")

    def stop(self) -> None:
        pass
