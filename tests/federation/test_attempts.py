import os

import pytest

from tmsrd.errors import TmsrdError
from tmsrd.federation.attempts import DEATHS, attempt


def test_a_peer_rests_for_a_day_once_training_has_killed_it_again_and_again(tmp_path):
    tally = tmp_path / "attempts"
    unfinished = [attempt(tally) for _ in range(DEATHS)]
    for each in unfinished:
        each.__enter__()
    with pytest.raises(TmsrdError, match="killed in training 3 times"), attempt(tally):
        pass
    os.utime(tally, (0, 0))
    for _ in range(DEATHS + 1):
        with attempt(tally):
            assert tally.exists()
    assert not tally.exists()
