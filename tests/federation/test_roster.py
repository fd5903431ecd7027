"""Peers a, b and c, listed in that order. A sighting is (beats of silence, round held, id held, id wanted)."""

import pytest

from tmsrd.federation.roster import Roster, Sighting, Version


def roster(me, **peers):
    sightings = {name: Sighting(-age, Version(round, id), *wants) for name, (age, round, id, *wants) in peers.items()}
    return Roster("abc", me, sightings, now=0, beat_s=1)


@pytest.mark.parametrize(("silence", "coordinator", "b_may"), [(0, "a", False), (4, "a", True), (6, "b", True)])
def test_the_others_are_ready_to_follow_before_the_next_takes_over(silence, coordinator, b_may):
    view = roster("c", a=(silence, 0, "x"), b=(0, 0, "x"), c=(0, 0, "x"))
    assert (view.coordinator, view.may_coordinate("b")) == (coordinator, b_may)


OLD, NEW, CLAIMED, NONE = (0, 1, "old"), (0, 2, "new"), (0, 9, "claimed"), (0, 0, "first")
WANTED = {
    "a latecomer wants the coordinator's": ("c", {"a": NEW, "b": CLAIMED, "c": NONE}, "new"),
    "nobody goes back to an older one": ("c", {"a": OLD, "b": NEW, "c": NEW}, None),
    "a coordinator that was away wants what the others hold": ("a", {"a": OLD, "b": NEW, "c": NEW}, "new"),
    "also from one": ("a", {"a": OLD, "b": NEW}, "new"),
    "newcomers don't outvote the model": ("a", {"a": NONE, "b": NONE, "c": NEW}, "new"),
    "a claim does not win while another peer catches up": ("a", {"a": NEW, "b": CLAIMED, "c": OLD}, None),
    "all start from nothing": ("a", {"a": NONE, "b": NONE}, None),
    "one peer's claim is not enough": ("a", {"a": NEW, "b": CLAIMED, "c": NEW}, None),
}


@pytest.mark.parametrize(("me", "peers", "wanted"), WANTED.values(), ids=WANTED)
def test_which_model_is_wanted(me, peers, wanted):
    version = roster(me, **peers).wanted
    assert (version and version.id) == wanted


def test_only_the_first_holder_serves_a_wanted_model():
    peers = {"a": (*OLD, "new"), "b": NEW, "c": NEW}
    assert [roster(me, **peers).to_serve for me in "bc"] == [["a"], []]
