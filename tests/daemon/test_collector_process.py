from contextlib import contextmanager

import pytest
import scripted_collectors as scripted
import torch  # noqa: F401 - the daemon has it, and its children must not
from brokers import wait_until
from made_up_estimates import site_of
from processes import is_running

from tmsrd.daemon.collector_process import CollectorProcess
from tmsrd.errors import TmsrdError
from tmsrd.store import Store


@contextmanager
def running(collector, folder):
    reports = []
    with (
        Store(folder, site_of()) as store,
        CollectorProcess("test", collector, store, lambda _, readings: reports.append(readings.rows["bps"].tolist())),
    ):
        yield reports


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
