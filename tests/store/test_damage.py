import random
import socket
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
from made_up_estimates import estimate_of, site_of

from tmsrd.daemon import service
from tmsrd.daemon.notify import Watchdog
from tmsrd.estimate import Estimate
from tmsrd.readings import Readings
from tmsrd.store import Store, closings, salvage
from tmsrd.store.database import DAMAGE_NOTE, PAGE_BYTES, StoreError
from tmsrd.store.imports import add_import

SITE = site_of([f"n{node}" for node in range(16)], [f"g{node // 4}" for node in range(16)])
STARTS = range(0, 60 * 60, 60)
ESTIMATES = {start: estimate_of(SITE, start) for start in STARTS}
SAMPLES = {start: Readings.of_matrix(start, estimate.tm) for start, estimate in ESTIMATES.items()}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with Store(folder := tmp_path_factory.mktemp("sound"), SITE) as store:
        closings.cursor_of(store, "plugin")
        store.save_state("flow", b"templates")
        for start in STARTS:
            store.add_readings(SAMPLES[start])
            store.add_estimate(ESTIMATES[start])
    return (folder / "store.sqlite").read_bytes()


def read_all(folder):
    """Whatever comes back must be what was stored. Gives how many samples and estimates did."""
    with Store(folder, SITE) as store:
        assert store.saved_state("flow") in (b"templates", b"")
        history, cursor, estimates = list(store.history(STARTS.stop)), closings.Cursor(0, None), 0
        for readings in history:
            assert readings.rows.tobytes() == SAMPLES[readings.start].rows.tobytes()
        while found := closings.after(store, cursor):
            outcome, cursor = found
            if isinstance(outcome, Estimate):
                np.testing.assert_equal(asdict(outcome), asdict(ESTIMATES[outcome.start]))
                estimates += 1
    return len(history), estimates


def overwritten(content, at, new):
    return content[:at] + new + content[at + len(new) :]


def flipped(content, at, bit=0):
    return overwritten(content, at, bytes([content[at] ^ 1 << bit]))


def page_with(content, part):
    return content.index(part) // PAGE_BYTES * PAGE_BYTES


TM = ESTIMATES[1800].low.tobytes()[:16]
# With the least number of samples and of estimates that must be kept.
DAMAGE = {
    "a bit of an estimate": (lambda content: flipped(content, content.index(TM)), 60, 59),
    "a page of zeros": (lambda content: overwritten(content, page_with(content, TM), bytes(PAGE_BYTES)), 60, 50),
    "the layouts": (lambda content: overwritten(content, page_with(content, b'{"nodes"'), bytes(PAGE_BYTES)), 60, 60),
    "cut short": (lambda content: content[: -2 * PAGE_BYTES], 40, 50),
    "the header": (lambda content: overwritten(content, 0, b"garbage"), 0, 0),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_store_is_noticed_and_set_aside_whole_and_what_is_intact_is_kept(sound, tmp_path, case):
    damage, samples, estimates = DAMAGE[case]
    (tmp_path / "store.sqlite").write_bytes(content := damage(sound))
    with pytest.raises(StoreError, match="is damaged"):
        read_all(tmp_path)
    assert salvage.is_damaged(tmp_path)
    saved = salvage.set_aside(tmp_path, SITE)
    assert (saved.folder / "store.sqlite").read_bytes() == content
    assert read_all(tmp_path) == (saved.readings, saved.estimates)
    assert saved.readings >= samples
    assert saved.estimates >= estimates
    assert (salvage.is_damaged(tmp_path), salvage.folders_set_aside(tmp_path)) == (False, [saved.folder])


def test_a_copy_that_is_cut_short_is_begun_again(sound, tmp_path, monkeypatch):
    def killed():
        raise KeyboardInterrupt

    (tmp_path / "store.sqlite").write_bytes(sound)
    (tmp_path / DAMAGE_NOTE).touch()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(salvage, "COMMIT_BYTES", 10_000)
        salvage.set_aside(tmp_path, SITE, killed)
    assert salvage.is_damaged(tmp_path)
    saved = salvage.set_aside(tmp_path, SITE)
    assert read_all(tmp_path) == (60, 60)
    assert {path.name for path in tmp_path.iterdir()} == {"store.sqlite", saved.folder.name}


def test_systemd_is_asked_to_wait_while_the_copy_gets_on(sound, tmp_path, monkeypatch):
    (tmp_path / "store.sqlite").write_bytes(sound)
    monkeypatch.setattr(salvage, "COMMIT_BYTES", 100_000)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{systemd.getsockname()[1:].decode()}")
        service._set_aside(SimpleNamespace(state_dir=tmp_path, site=SITE), Watchdog())
        assert systemd.recv(99, socket.MSG_DONTWAIT) == b"EXTEND_TIMEOUT_USEC=120000000"


@pytest.mark.parametrize(("is_replaced", "message"), [(False, "nothing was imported"), (True, "while in use")])
def test_an_import_into_a_store_that_is_being_set_aside_does_not_pass_for_done(tmp_path, is_replaced, message):
    def history():
        yield SAMPLES[0]
        (tmp_path / DAMAGE_NOTE).touch()
        if is_replaced:
            salvage.set_aside(tmp_path, SITE)

    with Store(tmp_path, SITE) as importer, pytest.raises(StoreError, match=message):
        add_import(importer, history(), max_bytes=10**6)


def test_bits_flipped_anywhere_never_give_a_wrong_number(sound, tmp_path):
    dice, noticed = random.Random(1), 0
    for trial in range(6):
        content = sound
        for _ in range(10):  # half of them in the pages' headers and lists of rows
            at = dice.randrange(1, len(sound) // PAGE_BYTES) * PAGE_BYTES + dice.randrange(
                dice.choice([32, PAGE_BYTES])
            )
            content = flipped(content, at, dice.randrange(8))
        (folder := tmp_path / str(trial)).mkdir()
        (folder / "store.sqlite").write_bytes(content)
        try:
            read_all(folder)
        except StoreError:
            noticed += 1
            salvage.set_aside(folder, SITE)
            read_all(folder)
    assert noticed
