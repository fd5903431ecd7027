"""Faults, counted by who had them and why, and logged with what to do about them."""

import logging
from collections import Counter
from enum import Enum

from tmsrd.names import first_few

log = logging.getLogger(__name__)

REPEAT_AFTER_S = 600


class Fault(Enum):
    STRANGER = "datagrams dropped: the address is not under `exporters`. Add it, or stop its export"
    UNKNOWN_PROTOCOL = "datagrams dropped: not NetFlow v5 or v9, IPFIX or sFlow v5. Set the export version"
    MALFORMED = "datagrams cut short or malformed. Check the path's MTU"
    DUPLICATE = "datagrams came twice, and were counted once"
    LOST = "gaps in the sequence numbers. Check the path for loss, and the exporter's rate limit"
    AGENT_DROPS = "samples dropped by the sFlow agent. Sample fewer packets"
    RESTART = "restarts of the export"
    KERNEL_DROPS = "datagrams dropped by this host. Raise the sysctl net.core.rmem_max, or sample fewer packets"
    NO_TEMPLATE = "sets held until their template comes. Make the exporter resend templates every minute"
    NO_RATE = (
        "sets held until their sampling rate comes. "
        "Export the sampler options, or set `sampling_rate` for this exporter (1 if it does not sample)"
    )
    NO_ENDS = "records ignored: they have no address, prefix, AS or BGP next hop. Add those to the record"
    NO_OCTETS = "records ignored: they do not count IP octets. Add that counter to the record"
    OVER_LIMIT = "templates, rates or held sets dropped, over the collector's limits"
    FLAPPING = "changes of template or rate, too quick to follow. Give each exporter its own address or domain id"
    SKEW = "clock error in seconds, so arrival times are used. Set the exporter's clock by NTP"
    SILENT = "intervals missing: no ingress records. Check the export, and `edge_interfaces`"
    PARTIAL = "intervals missing: the export did not run throughout"
    INCOMPLETE = "intervals missing: export was lost, or could not be read"
    LATE = "intervals missing: records come too late. Set `active_timeout` to the exporter's, or shorten that"
    MIXED = (
        "intervals missing or less fine: full export, or a second protocol, is on for only some of its exporters "
        "or ports. Configure them alike"
    )
    TOO_MANY_PACKETS = (
        "intervals missing: no packet came after their end, or more came than tshark can read. "
        "Check the mirror port, or narrow `capture_filter`"
    )
    UNMAPPED = "intervals with rows missing: 2% or more of their traffic maps to no node. Add `prefixes`"


class Faults:
    def __init__(self) -> None:
        self.counts: Counter[tuple[Fault, str]] = Counter()
        self._news: Counter[tuple[Fault, str]] = Counter()
        self._logged_at: dict[tuple[Fault, str], float] = {}

    def count(self, fault: Fault, who: str, times: int = 1) -> None:
        if times:
            self.counts[fault, who] += times
            self._news[fault, who] += times

    def measure(self, fault: Fault, who: str, size: int) -> None:
        """Count one fault whose line gives its size, and not how often it came."""
        self.counts[fault, who] = size
        self._news[fault, who] += 1

    def take_news(self) -> Counter[tuple[Fault, str]]:
        """What was counted since the last call."""
        news, self._news = self._news, Counter()
        return news

    def lines(self) -> list[str]:
        """One line for each kind of fault."""
        lines = []
        for fault in Fault:
            if found := [f"{who} ({times})" for (kind, who), times in self.counts.most_common() if kind is fault]:
                lines.append(f"{first_few(found)}: {fault.value}.")
        return lines

    def log(self, now: float) -> None:
        """Log the faults that are new at once, and let those that go on add up for a while."""
        self._logged_at = {key: at for key, at in self._logged_at.items() if now - at < REPEAT_AFTER_S}
        due = Faults()
        for key in self.counts.keys() - self._logged_at.keys():
            due.counts[key], self._logged_at[key] = self.counts.pop(key), now
        for line in due.lines():
            log.warning("%s", line)
