"""A peer's side of the protocol: it keeps the global model, and takes from each peer only what its turn allows."""

import logging
import time
from collections.abc import Callable, Set
from dataclasses import dataclass
from pathlib import Path
from threading import Condition, Event

from tmsrd.config.federation import FederationSection
from tmsrd.errors import TmsrdError
from tmsrd.federation.disk import flagging_failure
from tmsrd.federation.global_model import GlobalModel, pack, unpack
from tmsrd.federation.heart import Heart
from tmsrd.federation.inbox import CLOCKS_APART_S
from tmsrd.federation.letters import Head, Letter, Scores
from tmsrd.federation.post import Post
from tmsrd.federation.refusals import RefusedError
from tmsrd.federation.roster import GONE_BEATS, Roster, Sighting, Version
from tmsrd.federation.update import Tensors, Update

log = logging.getLogger(__name__)

POLL_S = 0.25  # for a peer's silence, which no message announces


@dataclass(frozen=True, eq=False)
class Call:
    coordinator: str
    round: int
    base: GlobalModel
    at: float


class Member:
    """Letters come in on the connection's thread. `stir` is called when they give the caller's thread work."""

    def __init__(self, config: FederationSection, first: Tensors, folder: Path, stir: Callable[[], None]) -> None:
        self.config, self.me, self.period_s = config, config.me, round(config.every)
        self._stir, self._path = stir, folder / "global.safetensors"
        self._beat_s = min(max(config.every / 10, 1), 30)
        self.held = GlobalModel.load(self._path, first)
        self._changed, self._beat_now = Condition(), Event()
        self._sightings: dict[str, Sighting] = {}
        self._arrival_at = time.monotonic()  # of the latest peer to come online
        self._call: Call | None = None  # the latest from a coordinator
        self._answered: Call | None = None
        self._open: Letter | None = None  # the call for which this peer is gathering updates
        self._updates: dict[str, Update | None] = {}  # None for a peer with nothing to give
        self.post = Post(config, len(self.held.packed), folder, self._deliver)
        self.heart = Heart(self.post, self._view, self._beat_now)

    def close(self) -> None:
        self.post.connection.close()
        self.heart.stop()

    def roster(self) -> Roster:
        return self._view()[0]

    @property
    def is_settled(self) -> bool:
        return self.heart.has_settled(self.roster())

    def waiting_call(self) -> Call | None:
        call = self._call
        is_waiting = call and call is not self._answered and time.monotonic() - call.at < self.config.deadline
        return call if is_waiting else None

    def answer(self, call: Call, update: Update | None) -> None:
        letter = Letter(kind="update", round=call.round, base=call.base.id)
        if update:
            letter = letter.model_copy(update={"samples": update.samples, "scores": Scores(**update.scores)})
        try:
            self.post.send(letter, pack(update.tensors) if update else b"", to=call.coordinator)
        finally:
            self._answered = call

    def catch_up(self) -> None:
        """Give a wanted model a little time to come."""
        with self._changed:
            self._changed.wait_for(lambda: not self.roster().wanted, GONE_BEATS * self._beat_s)

    def call(self, round: int, base: GlobalModel) -> None:
        with self._changed:
            self._open, self._updates = Letter(kind="call", round=round, base=base.id), {}
        self.post.send(self._open, base.packed)

    def gather(self, peers: Set[str], needed: int, round: int, called_at: float, timeout_s: float) -> dict[str, Update]:
        """Close the round once no more of these will answer.

        A silent peer may only be slow, on a busy host or a thin line. It is given up once the `needed` updates are in.
        """
        with self._changed:
            while True:
                updates = {peer: update for peer, update in self._updates.items() if update and peer in peers}
                roster, rival = self.roster(), self.waiting_call()
                awaited = roster.may_answer(round, called_at) & peers - self._updates.keys()
                if len(updates) >= needed:
                    awaited &= set(roster.online())
                if rival or not awaited or roster.now > called_at + timeout_s:
                    break
                self._changed.wait(POLL_S)
            self._open, self._updates = None, {}
        if rival:
            raise TmsrdError(f"{rival.coordinator} has come online, and coordinates.")
        return updates

    def publish(self, model: GlobalModel) -> None:
        try:
            self.post.send(Letter(kind="model", round=model.round, base=model.id), model.packed)
        finally:
            self._hold(model, self.me)  # peers that missed it will ask

    def _view(self) -> tuple[Roster, GlobalModel]:
        with self._changed:
            now, call = time.monotonic(), self.waiting_call()
            own = Sighting(now, Version(self.held.round, self.held.id), owes=call.round if call else None)
            return Roster([*self.config.peers], self.me, self._sightings | {self.me: own}, now, self._beat_s), self.held

    def _hold(self, model: GlobalModel, origin: str) -> None:
        with self._changed:
            if model.round <= self.held.round:
                return
            with flagging_failure(self._path):
                model.save(self._path)
            self.held = model
            self._changed.notify_all()
        log.info("Round %d gave the global model %s, from %s.", model.round, model.label, origin)
        self._stir()

    def _deliver(self, head: Head, weights: bytes) -> None:
        letter, sender = head.letter, head.sender
        if letter.round > head.sent_ms / 1000 + 2 * CLOCKS_APART_S:
            raise RefusedError("malformed")
        with self._changed:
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
        self._sightings[sender] = Sighting(before.now, Version(letter.round, letter.base), letter.wants, letter.owes)
        after = self.roster()
        if arrived := sender not in before.online():
            self._arrival_at = before.now
        if arrived or after.wanted != before.wanted or sender in after.to_serve:
            self._beat_now.set()

    def _take_call(self, head: Head, weights: bytes) -> None:
        """At most one call counts in each period, so a coordinator cannot keep its peers training."""
        letter = head.letter
        if not self.roster().may_coordinate(head.sender):
            raise self._out_of_turn()
        latest = max(self.held.round, self._call.round if self._call else 0)
        if letter.round // self.period_s <= latest // self.period_s:
            raise RefusedError("stale")
        if letter.round < head.sent_ms / 1000 - self.period_s - CLOCKS_APART_S:
            raise RefusedError("stale")
        self._call = Call(head.sender, letter.round, self._carried(letter, weights), time.monotonic())
        self._stir()

    def _take_update(self, sender: str, letter: Letter, weights: bytes) -> None:
        asked = self._open
        if not asked or (letter.round, letter.base) != (asked.round, asked.base) or sender in self._updates:
            raise RefusedError("stale")
        self._updates[sender] = None  # the round waits no longer for it, also if this is refused
        if weights:
            tensors = unpack(weights, self.held.tensors)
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
            raise self._out_of_turn()
        self._hold(self._carried(letter, weights), sender)

    def _out_of_turn(self) -> RefusedError:
        """The sender may not have heard yet of a peer that has just come."""
        return RefusedError("not_coordinator", excused=time.monotonic() - self._arrival_at < GONE_BEATS * self._beat_s)

    def _carried(self, letter: Letter, weights: bytes) -> GlobalModel:
        model = GlobalModel(letter.round, unpack(weights, self.held.tensors))
        if model.id != letter.base:
            raise RefusedError("malformed")
        return model
