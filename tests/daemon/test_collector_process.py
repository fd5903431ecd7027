from contextlib import contextmanager

import pytest
import scripted_collectors as scripted
import torch  # noqa: F401 - the daemon has it, and its children must not
from brokers import wait_until
from made_up_estimates import site_of
from processes import is_running

from tmsrd.daemon import backoff
from tmsrd.daemon.collector_process import CollectorProcess
from tmsrd.errors import TmsrdError
from tmsrd.health.verdict import judge
from tmsrd.store import Store


@contextmanager
def running(collector, folder):
    reports = Reports()
    process = CollectorProcess("test", lambda _store, _name, readings: reports.append(readings.rows["bps"].tolist()))
    with Store(folder, site_of(interval_s=1)) as store:
        reports.run = lambda collector: process.run(collector, store).result()
        try:
            reports.run(collector)
            yield reports
        finally:
            process.stop()


class Reports(list):
    """Its `run` puts another collector in the running one's place."""


def test_a_collector_runs_without_torch_and_is_heard_until_it_ends(tmp_path):
    with running(scripted.Steady(), tmp_path) as reports:
        [(pid, has_torch)] = reports
        assert is_running(int(pid))
    assert (has_torch, reports[1:], is_running(int(pid))) == (False, [[7]], False)


def test_a_collector_that_ignores_the_stop_is_killed(tmp_path):
    with running(scripted.Deaf(), tmp_path) as reports:
        [(pid,)] = reports
    assert not is_running(int(pid))


def test_a_collector_that_cannot_start_fails_the_start(tmp_path):
    with pytest.raises(TmsrdError, match="collector test: the port is taken"), running(scripted.Refusing(), tmp_path):
        pass


def test_a_dead_collector_is_restarted_ever_more_slowly_with_what_it_saved(tmp_path, caplog):
    with running(scripted.Dying(), tmp_path) as reports:
        wait_until(lambda: reports == [[0], [1], [2]])
    assert caplog.messages == [
        "collector test: was killed by signal 9. It starts again in 1 s.",
        "collector test: unexpected KeyError: 'oops'. Run with --debug, and report the output. It starts again in 2 s.",
    ]


def test_a_collector_that_hangs_is_heard_until_it_is_killed_and_restarted(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(backoff, "patience_s", lambda _: 3)
    with running(scripted.Hanging(), tmp_path) as reports:
        wait_until(lambda: "from the child" in [problem.subject for problem in judge().problems])
        wait_until(lambda: reports[:2] == [[True], [False]])
    assert caplog.messages[0].startswith("collector test: has hung: it made no progress for 3 s, and was killed.")
    assert "from the child" not in [problem.subject for problem in judge().problems]


def test_a_changed_collector_takes_over_the_process_and_one_that_fails_can_be_taken_back(tmp_path):
    with running(scripted.Counting(1), tmp_path) as reports:
        reports.run(scripted.Counting(2))
        with pytest.raises(TmsrdError, match="the port is taken"):
            reports.run(scripted.Refusing())
        reports.run(scripted.Counting(3))
    pid, last_pid = reports[0][1], reports[2][1]
    assert reports == [[1, pid, 0, 0], [2, pid, 1, 1], [3, last_pid, 0, 2]]
