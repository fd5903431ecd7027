"""Who is online, who coordinates, and which model is the current one. It reads no clock."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

GONE_BEATS = 5  # a peer that is silent for so many is offline
YIELD_BEATS = 3  # fewer, so that the others are ready to follow by the time that a peer takes over


class Version(NamedTuple):
    round: int
    id: str


@dataclass(frozen=True)
class Sighting:
    at: float
    holds: Version
    wants: str | None = None
    owes: int | None = None  # the round that it has yet to answer


@dataclass(frozen=True)
class Roster:
    """One peer's view at one moment. All peers that hear each other come to the same answers."""

    listed: Sequence[str]
    me: str
    sightings: dict[str, Sighting]  # with its own, as of `now`
    now: float
    beat_s: float

    def online(self, beats: int = GONE_BEATS) -> list[str]:
        since = self.now - beats * self.beat_s
        return [peer for peer in self.listed if peer in self.sightings and self.sightings[peer].at > since]

    @property
    def coordinator(self) -> str:
        return self.online()[0]

    def may_coordinate(self, peer: str) -> bool:
        return self.listed.index(peer) <= self.listed.index(self.online(YIELD_BEATS)[0])

    def may_answer(self, round: int, called_at: float) -> set[str]:
        """Leaves out those whose presence shows that the call or the answer was lost, as in a broker's restart."""
        heard_by = called_at + GONE_BEATS * self.beat_s
        return {peer for peer, seen in self.sightings.items() if seen.owes == round or seen.at < heard_by}

    @property
    def wanted(self) -> Version | None:
        """A newer model to fetch: the coordinator's, and for a coordinator that was away, the one that most hold.

        Peers with an older one count for the coordinator's, so one peer cannot slip its own in while they catch up.
        """
        mine, current = self.sightings[self.me].holds, self.sightings[self.coordinator].holds
        if self.coordinator == self.me:
            held = (self.sightings[peer].holds for peer in self.online())
            holders = Counter(version if version.round > mine.round else mine for version in held if version.round)
            current = max(holders, key=lambda version: (holders[version], version), default=mine)
        return current if current.round > mine.round else None

    @property
    def to_serve(self) -> list[str]:
        """The peers that want this one's model, if it is the first that can give it."""
        mine = self.sightings[self.me].holds.id
        if next(peer for peer in self.online() if self.sightings[peer].holds.id == mine) != self.me:
            return []
        return [peer for peer in self.online() if peer != self.me and self.sightings[peer].wants == mine]
