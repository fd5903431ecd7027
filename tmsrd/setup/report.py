"""What `tmsrd check --probe` prints."""

from collections.abc import Iterable, Iterator

from tmsrd.config import Config
from tmsrd.errors import TmsrdError
from tmsrd.names import printable
from tmsrd.setup.coverage import coverage_of
from tmsrd.setup.probing import Probe, Verdict
from tmsrd.setup.trial import probe_collectors, probe_outputs


def report(config: Config) -> Iterator[str]:
    """Each line as it is known, since some probes take seconds. Raises TmsrdError at the end if one failed."""
    yield "\nDevices and brokers"
    collected, sent = dict[str, Probe](), dict[str, Probe]()
    for done, probes in (collected, probe_collectors(config)), (sent, probe_outputs(config)):
        for name, probe in probes:
            done[name] = probe
            for finding in probe.findings:
                text = ": ".join(filter(None, (name, finding.subject, finding.text)))
                yield f"  {finding.verdict.value:<8}{printable(text)}"
    everything = [*collected.values(), *sent.values()]
    if not any(probe.findings for probe in everything):
        yield "  There are none to try."
    readings = [probe.readings for probe in collected.values() if probe.readings is not None]
    coverage = coverage_of(readings, config.site.network)
    yield "\nReadings in each interval"
    yield from (f"  {label:<17}{text}" for label, text in coverage.lines())
    if unknown := [name for name, probe in collected.items() if probe.readings is None]:
        yield f"  Not counted is whatever comes from: {', '.join(unknown)}."
    yield "\nWhat would improve accuracy most"
    mend = ["Mend what FAILED above: its readings are missing."] if _failures(collected.values()) else []
    advice = [f"  {rank}. {text}" for rank, text in enumerate([*mend, *coverage.advice()], 1)]
    yield from advice or ["  Nothing is missing."]
    if failures := _failures(everything):
        raise TmsrdError(f"{failures} of the probes FAILED.")


def _failures(probes: Iterable[Probe]) -> int:
    return sum(finding.verdict is Verdict.FAILED for probe in probes for finding in probe.findings)
