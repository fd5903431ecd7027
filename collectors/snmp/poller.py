"""Polls those of a device's counters that are refreshed alike, and keeps their binding true."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .binding import Binding, Source, bind
from .config import CounterSection, DeviceSection
from .messages import DeviceFault
from .rates import WRAP, Poll, Rate, Track
from .report import DeviceReport, Reason
from .session import Answer, Session
from .sums import Sum, add, sums_of
from .timing import Clock, Timing
from .varbinds import COUNTER32, COUNTER64, Value, pack, parse_oid, text

log = logging.getLogger(__name__)

SYS_UPTIME = pack(parse_oid("1.3.6.1.2.1.1.3.0"))
# ifNumber, ifTableLastChange and ifStackLastChange: one of them moves when interfaces come, go or join a LAG.
LAYOUT = tuple(pack(parse_oid(f"1.3.6.1.2.1.{object_}.0")) for object_ in ("2.1", "31.1.5", "31.1.6"))
DOWN = (2, 6, 7)  # ifOperStatus: down, notPresent, lowerLayerDown
REBIND_S = 3600
SHORTEST_GAP_S = 5  # between the extra polls that keep 32-bit counters from wrapping twice
_ABSENT = Answer(None, 0, 0)


class Memory(NamedTuple):
    """What a poller in another process needs to carry on. It has lists of pairs, as JSON's keys are only text."""

    members: list[tuple[Sum, list[Source]]]
    changed_at: list[tuple[Sum, float]]
    speeds_bps: list[tuple[bytes, float]]
    tracks: list[tuple[Source, Track]]
    layout: list[tuple[bytes, Value]]
    outdated: bool
    uptime: Answer
    boots: int
    longest_gap_s: float


class Poller:
    def __init__(
        self,
        device: DeviceSection,
        counters: Sequence[CounterSection],
        timing: Timing,
        clock: Clock,
        report: DeviceReport,
    ) -> None:
        community = device.community and device.community.get_secret_value()  # it can select a context
        agent = device.host, device.port, community, device.user, device.context
        self.identity = repr((agent, counters, timing.interval_s, timing.stated_refresh_s))
        self.sums = {total for counter in counters for total in sums_of(counter).values()}
        self._report, self._counters, self._timing, self._clock = report, counters, timing, clock
        self._session = Session(device, clock)
        self._binding = Binding()
        self._bound_at = -math.inf
        self._outdated = True  # the device no longer fits the binding
        self._changed_at: dict[Sum, float] = {}
        self._tracks: dict[Source, Track] = {}
        self._oids: list[bytes] = []
        self._layout: dict[bytes, Value] = {}
        self._uptime, self._boots = _ABSENT, 0
        self._longest_gap_s = math.inf

    def memory(self) -> Memory:
        return Memory(
            [(total, list(members.values())) for total, members in self._binding.members.items()],
            list(self._changed_at.items()),
            list(self._binding.speeds_bps.items()),
            list(self._tracks.items()),
            list(self._layout.items()),
            self._outdated,
            self._uptime,
            self._boots,
            self._longest_gap_s,
        )

    def recall(self, memory: Memory) -> None:
        """The next poll checks the device's uptime and looks the names up again."""
        self._binding = Binding(speeds_bps=dict(memory.speeds_bps))
        for total, sources in memory.members:
            self._binding.add(total, sources)
        self._tracks = {source: replace(track, timing=self._timing) for source, track in memory.tracks}
        self._changed_at, self._layout, self._outdated = dict(memory.changed_at), dict(memory.layout), memory.outdated
        self._uptime, self._boots, self._longest_gap_s = memory.uptime, memory.boots, memory.longest_gap_s
        self._plan_request()

    def next_poll(self, wall: float) -> float:
        return self._timing.next_poll(wall, self._longest_gap_s)

    async def poll(self) -> None:
        """Read the counters first, as their time matters, and then check the names if they are due."""
        clock = self._clock
        began = clock.monotonic()
        boundary = began - clock.wall() % self._timing.interval_s
        if self._is_settled(boundary):
            return
        try:
            faults = await self._read(boundary) if self._tracks else {}
            if self._binding_is_due(boundary, doubted=bool(faults)) and await self._rebind():
                faults = await self._read(boundary)
            faults |= {f"{total} is missing: {fault}": "binding" for total, fault in self._binding.faults.items()}
        except DeviceFault as fault:
            faults = {f"{fault}. Until then its readings are missing.": "poll"}
        except Exception as error:  # whatever one device sends, the others are still polled
            log.debug("a poll failed", exc_info=True)
            faults = {f"unexpected {type(error).__name__}. Run with --debug, and report the output.": "poll"}
        self._report.polled(self, faults, clock.monotonic() - began)

    def rate(self, total: Sum, start: float, end: float) -> Rate | None:
        """This device's part of a sum, between two monotonic times."""
        members = self._binding.members.get(total)
        if members is None or self._outdated or self._changed_at[total] > start + self._timing.lag_s:
            return None
        return add(self._tracks[source].rate(start, end) for source in members.values())

    def reset(self) -> None:
        """Forget the counters' values, and close the socket. The next poll opens another."""
        self._tracks = {source: Track(self._timing) for source in self._tracks}
        self._session.close()

    def _is_settled(self, boundary: float) -> bool:
        """Whether the watch after this boundary has nothing left to wait for."""
        if not self._timing.watched or self._outdated or self._longest_gap_s < self._timing.interval_s:
            return False
        return bool(self._tracks) and all(track.knot >= boundary for track in self._tracks.values())

    def _binding_is_due(self, boundary: float, *, doubted: bool) -> bool:
        if self._outdated:
            return True
        if self._bound_at >= boundary - 1e-3:
            return False
        # Nothing announces a new tunnel, class or description, so those are looked for in every interval.
        unannounced = any(
            counter.description or (counter.kind != "oid" and (counter.kind != "interface" or not self._layout))
            for counter in self._counters
        )
        return doubted or unannounced or bool(self._binding.faults) or boundary - self._bound_at > REBIND_S

    async def _rebind(self) -> bool:
        """Returns whether there are new counters, which need a first value."""
        try:
            by_name = any(counter.kind == "interface" for counter in self._counters)
            layout = await self._session.get(LAYOUT if by_name else ())
            binding = await bind(self._session, self._counters)
        except DeviceFault:
            self._outdated = True
            raise
        self._bound_at, self._outdated = self._clock.monotonic(), False
        for total, members in binding.members.items():
            if members != self._binding.members.get(total):
                self._changed_at[total] = self._bound_at
        sources = [source for members in binding.members.values() for source in members.values()]
        are_new = any(source not in self._tracks for source in sources)
        self._tracks = {source: self._tracks.get(source) or Track(self._timing) for source in sources}
        self._layout = {oid: answer.value for oid, answer in layout.items() if answer.value is not None}
        self._binding = binding
        self._plan_request()
        return are_new

    def _plan_request(self) -> None:
        """A port's counters are read together, and a guard that they share comes after both."""
        sources = sorted(self._tracks, key=lambda source: source.name_oid)
        oids = [oid for source in sources for oid in source.oids if oid]
        self._oids = [SYS_UPTIME, *self._layout, *reversed(dict.fromkeys(reversed(oids)))]

    async def _read(self, boundary: float) -> dict[str, Reason]:
        """Give each track its poll. Returns what the operator should know."""
        answers = await self._session.get(self._oids)
        if _restarted(self._uptime, answers[SYS_UPTIME]):
            self._boots += 1
            self._outdated = True
        if self._uptime.at < boundary - 1e-3 and answers[SYS_UPTIME].at > boundary + self._timing.delay_s:
            for track in self._tracks.values():
                track.last = None  # no poll came near the boundary, so the octets since can't be divided there
        self._uptime = answers[SYS_UPTIME]
        self._outdated |= any(answers[oid].value != value for oid, value in self._layout.items())
        faults: dict[str, Reason] = {}
        fastest_bps = 0.0
        for source, track in self._tracks.items():
            value, tag, at = answers[source.octets]
            if source.name_oid and text(answers[source.name_oid].value) != source.name:
                self._outdated = True
                track.observe(Poll(at, None))
                continue
            count = value if isinstance(value, int) and tag in (COUNTER32, COUNTER64) else None
            down = answers.get(source.status, _ABSENT).value in DOWN
            top_bps = top_speed(source, answers) if tag == COUNTER32 else None
            epoch = (self._boots, tag, answers.get(source.discontinuity, _ABSENT).value)
            speed_bps = source.max_bps or self._binding.speeds_bps.get(source.octets)
            track.observe(Poll(at, count, epoch, down, top_bps, speed_bps))
            if top_bps and not down and wrap_s(top_bps) > SHORTEST_GAP_S:
                fastest_bps = max(fastest_bps, top_bps)
            if count is None and not down:
                cause = "is not on the device" if value is None else "is not a Counter32 or Counter64"
                faults[f"the counter {source.label} {cause}, so its sum is missing. Choose another."] = "counter"
            elif track.doubt:
                faults[f"the counter {source.label} {track.doubt}."] = "counter"
        self._longest_gap_s = wrap_s(fastest_bps) if fastest_bps else math.inf
        return faults


def _restarted(before: Answer, now: Answer) -> bool:
    """Whether sysUpTime shows a restart between two polls. Its own wrap, after 497 days, is none."""
    if not isinstance(before.value, int) or not isinstance(now.value, int):
        return False
    elapsed_s, advance_s = now.at - before.at, (now.value - before.value) % WRAP / 100
    if now.value < before.value:
        return abs(advance_s - elapsed_s) > 5 + elapsed_s / 10
    return advance_s > 0 and now.value / 100 < 0.9 * elapsed_s - 1


def top_speed(source: Source, answers: Mapping[bytes, Answer]) -> float:
    """The highest rate that a counter can have. ifSpeed stops at its largest value, where ifHighSpeed goes on."""
    speed, high_speed = (answers.get(oid, _ABSENT).value for oid in (source.speed, source.high_speed))
    bps = speed if isinstance(speed, int) and speed < WRAP - 1 else 0
    return source.max_bps or max(bps, high_speed * 1e6 if isinstance(high_speed, int) else 0) or math.inf


def wrap_s(bps: float) -> float:
    """A gap between polls in which a Counter32 surely wraps less than once, with room for lag and caches."""
    return 0.6 * WRAP * 8 / bps
