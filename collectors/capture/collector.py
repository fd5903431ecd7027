"""The `capture` collector."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from tmsrd.components import Channel, Site
from tmsrd.errors import TmsrdError
from tmsrd.readings import Readings

from ..flow.cuts import Cuts, Member
from .config import CaptureSection
from .packets import check_tools, dissect

MAX_GAP_INTERVALS = 8


class CaptureCollector:
    Config = CaptureSection

    def __init__(self, config: CaptureSection, site: Site) -> None:
        self._config, self._interval_s = config, site.interval_s
        self._cuts = Cuts(site.network, [Member(config, config.interface or "the capture", 0, both_ways=True)])

    @property
    def delay_s(self) -> float:
        return min(max(self._interval_s / 10, 3), 15) + 1 if self._config.interface else 0

    def notes(self) -> list[str]:
        config = self._config
        source = f"on {config.interface}" if config.interface else "from files only, as it has no `interface`"
        try:
            check_tools()
        except TmsrdError as error:
            return [str(error)]
        return [f"{config.addresses} addresses {source}"]

    def run(self, channel: Channel) -> None:
        if not self._config.interface:
            channel.ready()
            channel.stop.wait()
            return
        check_tools()
        from .live import run_live  # scipy is slow to import, and `tmsrd check` doesn't need it

        run_live(self._config.interface, self._config, self._cuts, self._interval_s, self.delay_s - 1, channel)

    def replay(self, captures: Sequence[Path]) -> Iterator[Readings]:
        """Files of packets, in their order of time. The intervals in which they begin and end are missing."""
        from .tally import Tally

        check_tools()
        tally, last_ms = None, 0
        for path in captures:
            with path.open("rb") as stream, closing(dissect(stream, self._config)) as packets:
                for packet in packets:
                    if not tally or abs(packet.time_ms - last_ms) > MAX_GAP_INTERVALS * self._interval_s * 1000:
                        tally = Tally(self._cuts, self._interval_s, packet.time_ms)
                    last_ms = packet.time_ms
                    yield from tally.add(packet)
