"""Tells the other peers that this one is online, and serves the global model to those that want it."""

import logging
import math
import time
from collections.abc import Callable
from threading import Event, Thread

from prometheus_client import Gauge

from tmsrd import health
from tmsrd.errors import TmsrdError
from tmsrd.federation.global_model import GlobalModel
from tmsrd.federation.letters import Letter
from tmsrd.federation.post import Post
from tmsrd.federation.roster import Roster
from tmsrd.health import REGISTRY

log = logging.getLogger(__name__)

PEERS = Gauge("tmsrd_federation_peers", "Peers that are listed", registry=REGISTRY)
ONLINE = Gauge("tmsrd_federation_peers_online", "Peers that are online, with this one", registry=REGISTRY)
UP = Gauge("tmsrd_federation_peer_up", "Whether the peer is online", ["peer"], registry=REGISTRY)
COORDINATING = Gauge("tmsrd_federation_coordinating", "Whether this peer coordinates", registry=REGISTRY)

REST_S = 0.25  # between beats, however often one is asked for


class Heart:
    """A thread of its own, so a peer stays online while it trains. Setting `hurry` brings the next beat forward."""

    def __init__(self, post: Post, view: Callable[[], tuple[Roster, GlobalModel]], hurry: Event) -> None:
        self._post, self._view, self._hurry = post, view, hurry
        self._served_at: dict[str, float] = {}
        self._online_since: float | None = None
        self._beats_until = math.inf
        self._stopping = Event()
        self._thread = Thread(target=self._run, name="presence", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._hurry.set()
        self._thread.join()

    def keep_beating(self, for_s: float) -> None:
        """Fall silent unless this is called again in time, so that no round waits for a peer whose work hangs."""
        self._beats_until = time.monotonic() + for_s

    def has_settled(self, roster: Roster) -> bool:
        """Whether this peer has listened long enough to know who is online."""
        if (since := self._online_since) is None or not self._post.connection.connected:
            return False
        return len(roster.online()) == len(roster.listed) or roster.now - since > 2 * roster.beat_s

    def _run(self) -> None:
        while not self._stopping.is_set():
            roster, held = self._view()
            self._online_since = (self._online_since or roster.now) if self._post.connection.connected else None
            if self._online_since and roster.now < self._beats_until:
                self._beat(roster, held)
            self._post.refusals.expire()
            self._show(roster)
            if not self._stopping.wait(REST_S) and self._online_since:
                self._hurry.wait(roster.beat_s - REST_S)
            self._hurry.clear()

    def _beat(self, roster: Roster, held: GlobalModel) -> None:
        wants, owes = roster.wanted.id if roster.wanted else None, roster.sightings[roster.me].owes
        try:
            self._post.send(Letter(kind="presence", round=held.round, base=held.id, wants=wants, owes=owes))
            for peer in roster.to_serve:
                if roster.now - self._served_at.get(peer, float("-inf")) > 2 * roster.beat_s:
                    self._served_at[peer] = roster.now
                    self._post.send(Letter(kind="model", round=held.round, base=held.id), held.packed, to=peer)
            health.unflag("federate", "presence")
        except TmsrdError as error:
            if self._post.connection.connected:  # or else the connection has said why
                log.warning("%s", error)
                health.flag("federate", "presence", str(error))

    def _show(self, roster: Roster) -> None:
        online = roster.online()
        PEERS.set(len(roster.listed))
        ONLINE.set(len(online))
        for peer in roster.listed:
            UP.labels(peer).set(peer in online)
        COORDINATING.set(self.has_settled(roster) and roster.coordinator == roster.me)
