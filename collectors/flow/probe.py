"""For `tmsrd check --probe`: listens for the exporters, and works out the readings that their cuts can give."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from tmsrd.errors import TmsrdError
from tmsrd.names import first_few
from tmsrd.readings import Readings
from tmsrd.setup.probing import Finding, Probe, Verdict

from .config import Address, FlowSection
from .cuts import Cuts
from .listen import listening
from .sums import Sums

LISTEN_S = 10


def probe(config: FlowSection, cuts: Cuts, gaps: Sequence[str]) -> Probe:
    findings = [*_exporters(config), *(Finding("", gap, Verdict.FAILED) for gap in gaps)]
    return Probe(findings, _readings(cuts))


def _exporters(config: FlowSection) -> Iterator[Finding]:
    """Silence is no failure: export for fine samples is off most of the time."""
    listed = list(dict.fromkeys(exporter.address for exporter in config.exporters))
    heard: set[Address] = set()
    try:
        with listening(config.listen, 0.25) as listener:
            until = time.monotonic() + LISTEN_S
            while time.monotonic() < until and not heard.issuperset(listed):
                if (received := listener.received.get()).chunks:
                    heard.update(address for address, _ in received.batch()[1])
    except TmsrdError as error:
        yield Finding("", f"{error} If that program is tmsrd, ask `tmsrd status` about the exporters.", Verdict.NOTE)
        return
    for addresses, text, verdict in (
        ([one for one in listed if one in heard], "sending", Verdict.OK),
        (
            [one for one in listed if one not in heard],
            f"nothing came in {LISTEN_S} s. The flow readings below come only while the export is on.",
            Verdict.NOTE,
        ),
        (heard.difference(listed), "sending, but not under `exporters`, and so ignored.", Verdict.NOTE),
    ):
        if addresses:
            yield Finding(first_few(sorted(map(str, addresses))), text, verdict)


def _readings(cuts: Cuts) -> Readings:
    """What full records would give, with traffic between all the addresses that the config names."""
    from_known = cuts.map.identifies(by_next_hop=False)[cuts.end_of_row]
    from_known[cuts.top_row] |= np.bincount(cuts.cut_of_row, from_known) == 0
    to_known = np.append(cuts.map.identifies(by_next_hop=True), False)
    return Sums(cuts, 1).readings(0, np.outer(from_known, to_known).astype(float), None, ~cuts.partial)[0]
