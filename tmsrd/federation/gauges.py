"""The federation's state, as metrics."""

from prometheus_client import Gauge

from tmsrd.federation.roster import Roster
from tmsrd.health import REGISTRY

PEERS = Gauge("tmsrd_federation_peers", "Peers that are listed", registry=REGISTRY)
ONLINE = Gauge("tmsrd_federation_peers_online", "Peers that are online, with this one", registry=REGISTRY)
UP = Gauge("tmsrd_federation_peer_up", "Whether the peer is online", ["peer"], registry=REGISTRY)
COORDINATING = Gauge("tmsrd_federation_coordinating", "Whether this peer coordinates", registry=REGISTRY)
LAST_ROUND = Gauge(
    "tmsrd_federation_last_round_time_seconds", "The round that made the global model, or 0", registry=REGISTRY
)
PERIOD = Gauge("tmsrd_federation_round_period_seconds", "The time between rounds", registry=REGISTRY)


def show(roster: Roster, settled: bool, period_s: int) -> None:
    online = roster.online()
    PEERS.set(len(roster.listed))
    ONLINE.set(len(online))
    for peer in roster.listed:
        UP.labels(peer).set(peer in online)
    COORDINATING.set(settled and roster.coordinator == roster.me)
    LAST_ROUND.set(roster.sightings[roster.me].holds.round)
    PERIOD.set(period_s)
