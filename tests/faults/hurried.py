"""`tmsrd run` with no clock: its collector sends made-up intervals as fast as the daemon can close them.

Only the schedule is replaced. Run it as `python -m faults.hurried run -c CONFIG`.
"""

import itertools
from contextlib import contextmanager, suppress
from queue import Empty, Full, Queue
from threading import Event, Thread

import numpy as np

from tmsrd.config.fields import Section
from tmsrd.readings import Readings

FIRST = 1_600_000_200


class MadeUpCollector:
    class Config(Section):
        intervals: int
        sample_every: int

    delay_s = 0

    def __init__(self, config, site):
        self._config, self._site = config, site

    def run(self, channel):
        channel.ready()
        for readings in itertools.islice(made_up(self._site, FIRST, self._config.sample_every), self._config.intervals):
            if channel.stop.is_set():
                return
            channel.emit(readings)
        channel.stop.wait()


def made_up(site, first, sample_every):
    """Each interval's group sums and node totals, and now and then a fine sample."""
    network, random = site.network, np.random.default_rng(1)
    count, everyone = len(network.nodes), network.end_index["*"]
    nodes, groups = np.arange(count), count + np.arange(len(network.groups))
    member = np.eye(len(groups))[network.group_of]
    usual = random.lognormal(15, 1, (count, count))
    for number in itertools.count():
        start, tm = first + number * site.interval_s, usual * random.uniform(0.7, 1.3, usual.shape)
        parts = [
            Readings.of(start, groups[:, None], groups, member.T @ tm @ member),
            Readings.of(start, nodes, everyone, tm.sum(1)),
            Readings.of(start, everyone, nodes, tm.sum(0)),
        ]
        yield Readings.join(parts if number % sample_every else [*parts, Readings.of_matrix(start, tm)])


def install_collector(folder, name, target):
    """For a daemon that has `folder` on its PYTHONPATH."""
    (info := folder / f"{name}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[tmsrd.collectors]\n{name} = {target}\n")


def main():
    from tmsrd import cli
    from tmsrd.daemon.intake import Intake
    from tmsrd.daemon.schedule import Schedule

    stored, left, receive = Queue(1), Event(), Intake.receive

    def receive_and_wait(intake, store, collector, readings):
        receive(intake, store, collector, readings)
        while not left.is_set():
            with suppress(Full):
                return stored.put(readings.start, timeout=0.1)

    @contextmanager
    def calling(_schedule, close):
        def close_each():
            while not left.is_set():
                with suppress(Empty):
                    close(stored.get(timeout=0.1))

        (thread := Thread(target=close_each)).start()
        yield
        left.set()
        thread.join()

    Intake.receive, Schedule.calling = receive_and_wait, calling
    Schedule.last_due = lambda schedule, _now: FIRST - schedule.interval_s
    cli.main()


if __name__ == "__main__":
    main()
