"""A collector whose readings are the same in every daemon, so that several can share its work."""

import time
from pathlib import Path

import numpy as np

from tmsrd.config.fields import Section
from tmsrd.readings import Kind, Origin, Readings

NODES = ["a1", "a2", "b1", "b2", "c1", "c2"]  # in a line; the letter is the group
INTERVALS = 5


class Shares:
    """Share n is what group n's routers see. It begins at the time in the file `signal`. Share 2 ends one early."""

    class Config(Section):
        shares: list[int]
        signal: Path

    delay_s = 1

    def __init__(self, config, site):
        self.config, self.network = config, site.network

    def run(self, channel):
        channel.ready()
        while not self.config.signal.exists() and not channel.stop.wait(0.05):
            pass
        for number in range(INTERVALS if not channel.stop.is_set() else 0):
            start = int(self.config.signal.read_text()) + number
            channel.stop.wait(start - 1 - time.time())
            for share in self.config.shares:
                if (share, number) != (2, INTERVALS - 1):
                    channel.emit(Readings.join(list(self.readings(start, number, share))))
        channel.stop.wait()

    def readings(self, start, number, share):
        tm = np.random.default_rng(0).lognormal(18, 1, (6, 6)) * np.random.default_rng(number).uniform(1, 2, (6, 6))
        end, router, own = self.network.end_index, self.network.router_index, slice(2 * share, 2 * share + 2)
        nodes, groups = np.array([end[node] for node in NODES]), [end[group] for group in "abc"]
        yield Readings.of(start, nodes[own], end["*"], tm[own].sum(axis=1))
        yield Readings.of(start, end["*"], nodes[own], tm[:, own].sum(axis=0))
        near, cut = NODES[2 * share], 2 * share + 1
        yield Readings.of(start, [router[near]], router[NODES[cut]], tm[:cut, cut:].sum(), kind=Kind.LINK)
        if number < 2:
            yield Readings.of(start, nodes[own, None], nodes, tm[own], origin=Origin.FLOW, error=tm[own] / 50)
        else:
            blocks = tm[own].sum(axis=0).reshape(3, 2).sum(axis=1)
            yield Readings.of(start, groups[share], groups, blocks, origin=Origin.FLOW)
