"""Polls those of a device's counters that are refreshed alike, and keeps their binding true."""

import logging
import math
from collections.abc import Mapping, Sequence

from .binding import Binding, Source, bind
from .config import CounterSection, DeviceSection
from .messages import DeviceFault
from .rates import WRAP, Poll, Rate, Track
from .session import Answer, Session
from .sums import Sum, add, sums_of
from .timing import Clock, Timing
from .varbinds import COUNTER32, COUNTER64, pack, parse_oid, text

log = logging.getLogger(__name__)

SYS_UPTIME = pack(parse_oid("1.3.6.1.2.1.1.3.0"))
# ifNumber, ifTableLastChange and ifStackLastChange: one of them moves when interfaces come, go or join a LAG.
LAYOUT = tuple(pack(parse_oid(f"1.3.6.1.2.1.{object_}.0")) for object_ in ("2.1", "31.1.5", "31.1.6"))
DOWN = (2, 6, 7)  # ifOperStatus: down, notPresent, lowerLayerDown
REBIND_S = 3600
SHORTEST_GAP_S = 5  # between the extra polls that keep 32-bit counters from wrapping twice
_ABSENT = Answer(None, 0, 0)


class Poller:
    def __init__(self, device: DeviceSection, counters: Sequence[CounterSection], timing: Timing, clock: Clock) -> None:
        self.sums = {total for counter in counters for total in sums_of(counter).values()}
        self._label, self._counters, self._timing, self._clock = device.label, counters, timing, clock
        self._session = Session(device, clock)
        self._binding = Binding()
        self._bound_at = -math.inf
        self._outdated = True  # the device no longer fits the binding
        self._changed_at: dict[Sum, float] = {}
        self._tracks: dict[Source, Track] = {}
        self._oids: list[bytes] = []
        self._layout: dict[bytes, object] = {}
        self._uptime, self._boots = _ABSENT, 0
        self._longest_gap_s = math.inf
        self._faults: set[str] = set()

    def next_poll(self, wall: float) -> float:
        return self._timing.next_poll(wall, self._longest_gap_s)

    async def poll(self) -> None:
        """Read the counters first, as their time matters, and then check the names if they are due."""
        clock = self._clock
        boundary = clock.monotonic() - clock.wall() % self._timing.interval_s
        if self._is_settled(boundary):
            return
        try:
            faults = await self._read() if self._tracks else set()
            if self._binding_is_due(boundary, doubted=bool(faults)) and await self._rebind():
                faults = await self._read()
            faults |= {f"{total} is missing: {fault}" for total, fault in self._binding.faults.items()}
        except DeviceFault as fault:
            faults = {f"{fault}. Until then its readings are missing."}
        self._report(faults)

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
        # A port's counters are read together, and a guard that they share comes after both.
        oids = [oid for source in sorted(sources, key=lambda source: source.name_oid) for oid in source.oids if oid]
        self._oids = [SYS_UPTIME, *self._layout, *reversed(dict.fromkeys(reversed(oids)))]
        self._binding = binding
        return are_new

    async def _read(self) -> set[str]:
        """Give each track its poll. Returns what the operator should know."""
        answers = await self._session.get(self._oids)
        if _restarted(self._uptime, answers[SYS_UPTIME]):
            self._boots += 1
            self._outdated = True
        self._uptime = answers[SYS_UPTIME]
        self._outdated |= any(answers[oid].value != value for oid, value in self._layout.items())
        faults, fastest_bps = set(), 0.0
        for source, track in self._tracks.items():
            value, tag, at = answers[source.octets]
            if source.name_oid and text(answers[source.name_oid].value) != source.name:
                self._outdated = True
                track.observe(Poll(at, None))
                continue
            count = value if isinstance(value, int) and tag in (COUNTER32, COUNTER64) else None
            down = answers.get(source.status, _ABSENT).value in DOWN
            top_bps = _top_speed(source, answers) if tag == COUNTER32 else None
            epoch = (self._boots, tag, answers.get(source.discontinuity, _ABSENT).value)
            speed_bps = source.max_bps or self._binding.speeds_bps.get(source.octets)
            track.observe(Poll(at, count, epoch, down, top_bps, speed_bps))
            if top_bps and not down and _wrap_s(top_bps) > SHORTEST_GAP_S:
                fastest_bps = max(fastest_bps, top_bps)
            if count is None and not down:
                cause = "is not on the device" if value is None else "is not a Counter32 or Counter64"
                faults.add(f"the counter {source.label} {cause}, so its sum is missing. Choose another.")
            elif track.doubt:
                faults.add(f"the counter {source.label} {track.doubt}.")
        self._longest_gap_s = _wrap_s(fastest_bps) if fastest_bps else math.inf
        return faults

    def _report(self, faults: set[str]) -> None:
        """Log a fault when it appears, and not at every poll."""
        for fault in sorted(faults - self._faults):
            log.warning("%s: %s", self._label, fault)
        if self._faults and not faults:
            log.info("%s: answers without faults again.", self._label)
        self._faults = faults


def _restarted(before: Answer, now: Answer) -> bool:
    """Whether sysUpTime shows a restart between two polls. Its own wrap, after 497 days, is none."""
    if not isinstance(before.value, int) or not isinstance(now.value, int):
        return False
    elapsed_s, advance_s = now.at - before.at, (now.value - before.value) % WRAP / 100
    if now.value < before.value:
        return abs(advance_s - elapsed_s) > 5 + elapsed_s / 10
    return advance_s > 0 and now.value / 100 < 0.9 * elapsed_s - 1


def _top_speed(source: Source, answers: Mapping[bytes, Answer]) -> float:
    """The highest rate that a counter can have. ifSpeed stops at its largest value, where ifHighSpeed goes on."""
    speed, high_speed = (answers.get(oid, _ABSENT).value for oid in (source.speed, source.high_speed))
    bps = speed if isinstance(speed, int) and speed < WRAP - 1 else 0
    return source.max_bps or max(bps, high_speed * 1e6 if isinstance(high_speed, int) else 0) or math.inf


def _wrap_s(bps: float) -> float:
    """A gap between polls in which a Counter32 surely wraps less than once, with room for lag and caches."""
    return 0.6 * WRAP * 8 / bps
