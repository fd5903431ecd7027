"""A round among 20 peers through Mosquitto on loopback, with no training, until every peer has the new model on disk.

All the peers run in this process, so their work adds up, where real ones would do it side by side.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event, Thread

from benchmarks.federated.grid import LocalGrid
from benchmarks.programs import mosquitto
from benchmarks.rows import Row
from tmsrd.config.federation import FederationSection
from tmsrd.federation.keys import new_key, public_word
from tmsrd.federation.learner import Task, first_tensors
from tmsrd.federation.member import Member
from tmsrd.federation.rounds import Rounds
from tmsrd.federation.strategy import run_round
from tmsrd.federation.update import SCORES, Tensors, Update

REPEATS = 3
PATIENCE_S = 120


def rows() -> Iterator[Row]:
    with mosquitto() as port:
        for task, peers in (Task("edtmsr-plus"), 3), (Task("edtmsr-plus"), 20), (Task("edtmsr"), 20):
            first, name = first_tensors(task), f"Federation: a round of {task.estimator} with {peers} peers"
            seconds = median(_over_mqtt(port, first, peers) for _ in range(REPEATS))
            yield Row(f"{name}, beside the training", seconds, "s", at_most=2)
            yield Row(
                f"{name}, Flower alone by direct calls", median(_direct(first, peers) for _ in range(REPEATS)), "s"
            )


def _fit(peer: int, tensors: Tensors, round: int) -> Update:
    moved = {name: tensor + 1 + peer / 100 for name, tensor in tensors.items()}
    return Update(moved, 100, dict.fromkeys(SCORES, 1.0))


def _direct(first: Tensors, peers: int) -> float:
    grid, began = LocalGrid([partial(_fit, peer) for peer in range(peers)]), time.perf_counter()
    assert run_round(grid, first, 1)
    return time.perf_counter() - began


def _over_mqtt(port: int, first: Tensors, peers: int) -> float:
    keys = {f"peer-{index}": new_key() for index in range(peers)}
    listed = {name: public_word(key) for name, key in keys.items()}
    shared = {"name": "bench", "peers": listed, "quorum": peers, "broker": {"url": f"mqtt://127.0.0.1:{port}"}}
    with ExitStack() as stack:
        members, parts = [], []
        for index, key in enumerate(keys.values()):
            folder, stirred = Path(stack.enter_context(TemporaryDirectory())), Event()
            config = FederationSection.model_validate(shared | {"key": key})
            members.append(stack.enter_context(closing(Member(config, first, folder, stirred.set))))
            parts.append(Rounds(members[-1], partial(_fit, index)))
            if index:
                Thread(target=_answer, args=(members[-1], parts[-1], stirred), daemon=True).start()
        _wait_until(lambda: all(len(member.roster().online()) == peers and member.is_settled for member in members))
        time.sleep(1)  # for the last greetings
        began = time.perf_counter()
        parts[0].coordinate()
        _wait_until(lambda: all(member.held.round for member in members))
        return time.perf_counter() - began


def _answer(member: Member, part: Rounds, stirred: Event) -> None:
    if stirred.wait(PATIENCE_S) and (call := member.waiting_call()):
        part.answer(call)


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the round did not end")
        time.sleep(0.01)
