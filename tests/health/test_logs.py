import logging
import os

import pytest

from tmsrd.cli.logs import QUIET_S, RepeatLimit, set_up_logging


def record(*args, level=logging.WARNING):
    return logging.LogRecord("tmsrd.test", level, "", 0, "%s: dropped %d", args, None)


def test_repeats_are_limited_and_then_counted():
    now = 0
    limit = RepeatLimit(lambda: now)
    assert [limit.filter(record("flow", number)) for number in range(25)] == [True] * 5 + [False] * 20
    assert all(limit.filter(record(f"192.0.2.{host}", 1)) for host in range(25))
    assert all(limit.filter(record("flow", 1, level=logging.INFO)) for _ in range(25))
    now = QUIET_S
    assert limit.filter(again := record("flow", 1))
    assert "20 more" in again.repeats


@pytest.mark.parametrize("stream", ["stderr", "inherited"])
def test_the_journal_gets_a_priority_on_every_line(stream, monkeypatch, capsys):
    stderr = os.fstat(2)
    monkeypatch.setenv("JOURNAL_STREAM", f"{stderr.st_dev}:{stderr.st_ino + (stream == 'inherited')}")
    set_up_logging(debug=False)
    logging.getLogger("tmsrd.test").warning("port %s", "e0\n<0>from a device")
    monkeypatch.undo()
    set_up_logging(debug=False)
    text = capsys.readouterr().err
    if stream == "stderr":
        assert text == "<4>tmsrd.test: port e0\n<4><0>from a device\n"
    else:
        assert "Z WARNING tmsrd.test: port e0" in text
