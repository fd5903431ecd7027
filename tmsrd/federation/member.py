"""A peer's side of the protocol: it stays present, keeps the global model, and takes only what its turn allows."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Condition, Event, Thread
from typing import Self

from tmsrd import health
from tmsrd.config.federation import FederationSection
from tmsrd.errors import TmsrdError
from tmsrd.federation import gauges
from tmsrd.federation.global_model import GlobalModel, unpack
from tmsrd.federation.inbox import CLOCKS_APART_S
from tmsrd.federation.letters import Head, Letter
from tmsrd.federation.post import Post
from tmsrd.federation.refusals import RefusedError
from tmsrd.federation.roster import GONE_BEATS, Roster, Sighting, Version
from tmsrd.federation.update import Tensors, Update

log = logging.getLogger(__name__)

POLL_S = 0.25  # for what no message announces: a connection, or a peer's silence


@dataclass(frozen=True, eq=False)
class Call:
    coordinator: str
    round: int
    base: GlobalModel
    at: float


class Member:
    """Its own threads listen and beat, so a peer stays online while it trains. `stir` is called when there is work."""

    def __init__(self, config: FederationSection, first: Tensors, folder: Path, stir: Callable[[], None]) -> None:
        self.config, self.me, self.period_s = config, config.me, round(config.every)
        self._first, self._stir, self._path = first, stir, folder / "global.safetensors"
        self._beat_s = min(max(config.every / 10, 1), 30)
        self.held = GlobalModel.load(self._path, first)
        self._changed, self._beat_now, self._closed = Condition(), Event(), False
        self._sightings: dict[str, Sighting] = {}
        self._served_at: dict[str, float] = {}
        self._online_since: float | None = None
        self._call: Call | None = None  # the latest
        self._call_taken = True
        self._open: Letter | None = None  # the call for which this peer is gathering updates
        self._updates: dict[str, Update | None] = {}
        self.post = Post(config, len(self.held.packed), folder, self._deliver)
        self._heart = Thread(target=self._keep_beating, name="presence", daemon=True)
        self._heart.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._beat_now.set()
        self.post.connection.close()
        self._heart.join()

    def roster(self) -> Roster:
        with self._changed:
            now = time.monotonic()
            own = Sighting(now, Version(self.held.round, self.held.id))
            return Roster([*self.config.peers], self.me, self._sightings | {self.me: own}, now, self._beat_s)

    @property
    def is_settled(self) -> bool:
        """Whether it has listened long enough to know who is online."""
        since, roster = self._online_since, self.roster()
        if since is None or not self.post.connection.connected:
            return False
        return len(roster.online()) == len(roster.listed) or roster.now - since > 2 * self._beat_s

    def take_call(self) -> Call | None:
        """The call that awaits an answer, once."""
        with self._changed:
            taken, self._call_taken = self._call_taken, True
            call = None if taken else self._call
        return call if call and time.monotonic() - call.at < self.config.deadline else None

    def catch_up(self) -> None:
        """Give a wanted model a little time to come."""
        with self._changed:
            self._changed.wait_for(lambda: not self.roster().wanted, GONE_BEATS * self._beat_s)

    def call(self, round: int, base: GlobalModel) -> None:
        with self._changed:
            self._open, self._updates = Letter(kind="call", round=round, base=base.id), {}
        self.post.send(self._open, base.packed)

    def gather(self, peers: Collection[str], deadline: float) -> dict[str, Update | None]:
        """Close the round once all of these have answered or gone. None stands for a peer with nothing to give."""
        with self._changed:
            while time.monotonic() < deadline and set(self.roster().online()) & set(peers) - set(self._updates):
                self._changed.wait(POLL_S)
            self._open = None
            return {peer: update for peer, update in self._updates.items() if peer in peers}

    def publish(self, model: GlobalModel) -> None:
        try:
            self.post.send(_announcing(model), model.packed)
        finally:
            self._hold(model, self.me)  # peers that missed it will ask

    def _hold(self, model: GlobalModel, origin: str) -> None:
        with self._changed:
            if model.round <= self.held.round:
                return
            model.save(self._path)
            self.held = model
            self._changed.notify_all()
        log.info("Round %d gave the global model %s, from %s.", model.round, model.id[:12], origin)
        self._beat_now.set()
        self._stir()

    def _deliver(self, head: Head, weights: bytes) -> None:
        letter, sender = head.letter, head.sender
        if letter.round % self.period_s or letter.round > head.sent_ms / 1000 + 2 * CLOCKS_APART_S:
            raise RefusedError("malformed")
        with self._changed:
            if sender in self._sightings:
                self._sightings[sender] = replace(self._sightings[sender], at=time.monotonic())
            try:
                match letter.kind:
                    case "presence":
                        self._take_presence(sender, letter)
                    case "call":
                        self._take_call(head, weights)
                    case "update":
                        self._take_update(sender, letter, weights)
                    case "model":
                        self._take_model(sender, letter, weights)
            finally:
                self._changed.notify_all()

    def _take_presence(self, sender: str, letter: Letter) -> None:
        before = self.roster()
        self._sightings[sender] = Sighting(before.now, Version(letter.round, letter.base), letter.wants)
        after = self.roster()
        if sender not in before.online() or after.wanted != before.wanted or sender in after.owed:
            self._beat_now.set()

    def _take_call(self, head: Head, weights: bytes) -> None:
        """At most one call counts in each period, so a coordinator cannot keep its peers training."""
        letter = head.letter
        if not self.roster().may_coordinate(head.sender):
            raise RefusedError("not_coordinator")
        latest = max(self.held.round, self._call.round if self._call else 0)
        if letter.round <= latest or letter.round < head.sent_ms / 1000 - self.period_s - CLOCKS_APART_S:
            raise RefusedError("stale")
        self._call = Call(head.sender, letter.round, self._carried(letter, weights), time.monotonic())
        self._call_taken = False
        self._stir()

    def _take_update(self, sender: str, letter: Letter, weights: bytes) -> None:
        asked = self._open
        if not asked or (letter.round, letter.base) != (asked.round, asked.base) or sender in self._updates:
            raise RefusedError("stale")
        self._updates[sender] = None  # the round waits no longer for it, also if this is refused
        if weights:
            tensors = unpack(weights, self._first)
            if not letter.samples or not letter.scores:
                raise RefusedError("malformed")
            self._updates[sender] = Update(tensors, letter.samples, letter.scores.model_dump())

    def _take_model(self, sender: str, letter: Letter, weights: bytes) -> None:
        roster, call, version = self.roster(), self._call, Version(letter.round, letter.base)
        if version == (self.held.round, self.held.id):
            return  # it was asked for while on its way
        if letter.round <= self.held.round:
            raise RefusedError("stale")
        ends_call = call and (call.coordinator, call.round) == (sender, letter.round)
        if not (ends_call or version == roster.wanted or roster.may_coordinate(sender)):
            raise RefusedError("not_coordinator")
        self._hold(self._carried(letter, weights), sender)

    def _carried(self, letter: Letter, weights: bytes) -> GlobalModel:
        model = GlobalModel(letter.round, unpack(weights, self._first))
        if model.id != letter.base:
            raise RefusedError("malformed")
        return model

    def _keep_beating(self) -> None:
        while not self._closed:
            self._beat_now.clear()
            if not self.post.connection.connected:
                self._online_since = None
            else:
                self._online_since = self._online_since or time.monotonic()
                self._beat()
            self.post.refusals.expire()
            gauges.show(self.roster(), self.is_settled, self.period_s)
            time.sleep(POLL_S)  # however much it is prompted
            if self._online_since:
                self._beat_now.wait(self._beat_s - POLL_S)

    def _beat(self) -> None:
        with self._changed:
            roster, held = self.roster(), self.held
        wanted = roster.wanted
        try:
            self.post.send(Letter(kind="presence", round=held.round, base=held.id, wants=wanted.id if wanted else None))
            for peer in roster.owed:
                if roster.now - self._served_at.get(peer, float("-inf")) > 2 * self._beat_s:
                    self._served_at[peer] = roster.now
                    self.post.send(_announcing(held), held.packed, to=peer)
            health.unflag("federate", "presence")
        except TmsrdError as error:
            if self.post.connection.connected and not self._closed:  # or else the connection has said why
                log.warning("%s", error)
                health.flag("federate", "presence", str(error))


def _announcing(model: GlobalModel) -> Letter:
    return Letter(kind="model", round=model.round, base=model.id)
