"""`tmsrd demo --peers`: daemons federate, and each one's published error is set beside what it would be alone."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from statistics import mean

from paho.mqtt.client import MQTTMessage

from tmsrd.config.estimator import EstimatorSection
from tmsrd.demo.daemon import Daemon, running_daemon
from tmsrd.demo.peers import Peer, set_up
from tmsrd.demo.playback import Playback
from tmsrd.demo.report import nmae
from tmsrd.demo.rig import broker_section, next_message
from tmsrd.demo.scenario import Scenario
from tmsrd.demo.subscriber import Assembler, Received, subscription
from tmsrd.estimation.panel import available_weights
from tmsrd.pipeline import Pipeline
from tmsrd.store import Store

ROUNDS = 3
SETTINGS = {"name": "demo", "every": "5s", "steps": 20}
PATIENCE_S = 900
ROW = "{:<9} {:>6} {:>8} {:>8}   {}"
NEWS = re.compile(r" tmsrd\.federation\.(?:peer|rounds|refusals|client): (.*)\n")


def federate(
    scenarios: Sequence[Scenario], intervals: int, broker_port: int, folder: Path, say: Callable[[str], None]
) -> None:
    peers = set_up(scenarios, folder, broker_port, lambda _: SETTINGS | {"broker": broker_section(broker_port)})
    for peer in peers:
        say(f"{peer.site.name} watches {peer.scenario.title}, with {len(peer.site.network.nodes)} nodes.")
    say(
        "Each has its own fine samples, and only weights pass between them. All start from the bundled weights.\n\n"
        f"To listen in: mosquitto_sub -h 127.0.0.1 -p {broker_port} -t 'tmsrd-federation/#' -F '%t %l bytes'\n\n"
        "Starting the daemons ...\n"
    )
    with ExitStack() as stack:
        messages = stack.enter_context(subscription(broker_port))
        playbacks = [stack.enter_context(peer.exporting()) for peer in peers]
        daemons = [stack.enter_context(running_daemon(peer.config)) for peer in peers]
        for line in _news(peers, daemons, messages):
            say(line)
        say(f"\nTaking each daemon's next {intervals} estimates ...\n")
        published = _published(peers, daemons, messages, intervals)
    say(ROW.format("peer", "nodes", "before", "after", "weights in use"))
    for peer, playback, estimates in zip(peers, playbacks, published, strict=True):
        say(_row(peer, playback, estimates))
    say(
        "\nBoth are the NMAE against the truth, on the same intervals and readings. After: what the daemon published.\n"
        "Before: what it would have published with the bundled weights. A peer uses a global model only if that wins\n"
        "on its own unseen samples."
    )


def _news(peers: Sequence[Peer], daemons: Sequence[Daemon], messages: SimpleQueue[MQTTMessage]) -> Iterator[str]:
    """The daemons' log lines on federation, until each has judged enough global models."""
    shown, judged, deadline = [0] * len(peers), [0] * len(peers), time.monotonic() + PATIENCE_S
    while min(judged) < ROUNDS:
        next_message(messages, *daemons)
        for index, (peer, daemon) in enumerate(zip(peers, daemons, strict=True)):
            for line in NEWS.findall(daemon.log.read_text(errors="replace"))[shown[index] :]:
                shown[index] += 1
                judged[index] += line.startswith("The global model")
                yield f"{peer.site.name:<9} {line}"
        if time.monotonic() > deadline:
            raise daemons[judged.index(min(judged))].failure(f"a daemon saw no {ROUNDS} rounds in {PATIENCE_S} s.")


def _published(
    peers: Sequence[Peer], daemons: Sequence[Daemon], messages: SimpleQueue[MQTTMessage], count: int
) -> list[list[Received]]:
    """Each peer's estimates from now on, but for fine samples."""
    since = time.time()
    assemblers = {peer.site.name: Assembler(peer.site.network.nodes, peer.site.network.groups) for peer in peers}
    taken: dict[str, list[Received]] = {name: [] for name in assemblers}
    while min(map(len, taken.values())) < count:
        message = next_message(messages, *daemons)
        name = message.topic.split("/")[1]
        if (received := assemblers[name].add(message)) and received.summary["start"] >= since:
            taken[name] += [] if received.measured.any() else [received]
    return [estimates[:count] for estimates in taken.values()]


def _row(peer: Peer, playback: Playback, published: Sequence[Received]) -> str:
    starts = [received.summary["start"] for received in published]
    alone = Pipeline(peer.site, EstimatorSection())
    with Store(peer.state_dir, peer.site, read_only=True) as store:
        alone.remember(store.history(until=starts[0]))
        replayed = {each.start: each for each in alone.estimate(map(store.readings, store.starts(starts[0])))}
    before = mean(nmae(replayed[start].tm, playback.matrix_at(start)) for start in starts)
    after = mean(nmae(each.tm, playback.matrix_at(start)) for each, start in zip(published, starts, strict=True))
    own_ids = None, *(weights.id for weights in available_weights(None).values())
    bundled = all(received.summary["model_id"] in own_ids for received in published)
    nodes = len(peer.site.network.nodes)
    return ROW.format(
        peer.site.name, nodes, f"{before:.1%}", f"{after:.1%}", "its own" if bundled else "the federation's"
    )
