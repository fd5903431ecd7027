"""The collector as the daemon sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tmsrd.components import Channel, EdgePort, Site
from tmsrd.setup.probing import Probe
from tmsrd.setup.survey import Survey

from .config import CounterSection, DeviceSection, SnmpSection
from .sums import check_sums
from .timing import Clock, Timing

SECONDS_PER_DEVICE = 0.02  # of a round, on a slow processor


class SnmpCollector:
    Config = SnmpSection

    def __init__(self, config: SnmpSection, site: Site, clock: Clock | None = None) -> None:
        check_sums(config.devices, site.network)
        self._devices, self._site, self._clock = config.devices, site, clock or Clock()
        slowest_s = max(device.timeout * (1 + device.retries) for device in config.devices)
        lag_s = min(2 * slowest_s + SECONDS_PER_DEVICE * len(config.devices), site.interval_s / 3)
        self._plans: list[tuple[DeviceSection, list[CounterSection], Timing]] = []
        for device in config.devices:
            by_refresh: dict[float | None, list[CounterSection]] = {}
            for counter in device.counters:
                by_refresh.setdefault(_refresh_s(device, counter), []).append(counter)
            for refresh_s, counters in by_refresh.items():
                self._plans.append((device, counters, Timing(site.interval_s, lag_s, refresh_s)))
        self._known_after_s = max(timing.delay_s for _, _, timing in self._plans)

    @property
    def delay_s(self) -> float:
        """Leaves time to add the sums up and send them."""
        return self._known_after_s + min(max(self._site.interval_s / 10, 0.3), 3)

    def edge_ports(self) -> list[EdgePort]:
        """The edge ports as the config names them, so that flow export can be checked against them."""
        return [
            EdgePort(counter.edge_of, device.host, name, _is_pattern(name, counter))
            for device in self._devices
            for counter in device.counters
            if counter.edge_of
            for name in counter.interface or counter.description
        ]

    def probe(self) -> Probe:
        from .probe import probe

        return probe(self._devices, self._site.network, self.edge_ports())

    @staticmethod
    def discover(devices: Sequence[Mapping[str, Any]]) -> list[Survey | str]:
        """For `tmsrd init`."""
        from .discovery import discover

        return discover(devices)

    def run(self, channel: Channel) -> None:
        import asyncio  # this and pysnmp are slow to import, and `tmsrd check` needs neither

        from .poller import Poller
        from .report import fresh_reports
        from .rounds import run_rounds

        delay_s = self._known_after_s
        reports = fresh_reports(device.label for device in self._devices)
        pollers = [
            Poller(device, counters, replace(timing, others_delay_s=delay_s), self._clock, reports[device.label])
            for device, counters, timing in self._plans
        ]
        asyncio.run(run_rounds(pollers, self._site, delay_s, channel, self._clock))


def _is_pattern(name: str, counter: CounterSection) -> bool:
    return bool(counter.description or counter.exclude or set(name) & set("*?["))


def _refresh_s(device: DeviceSection, counter: CounterSection) -> float | None:
    stated = (counter.refresh, counter.table.refresh_s if counter.table else None, device.refresh)
    return next((seconds for seconds in stated if seconds is not None), None)
