import numpy as np
import torch

from tmsrd.estimation.evidence import gather
from tmsrd.estimation.history import History
from tmsrd.estimation.memory import DEPTH
from tmsrd.network import Network
from tmsrd.readings import Readings

NETWORK = Network(("a", "b"), ("g", "g"))


def memory_after(matrices, step=300):
    history = History(NETWORK, step, torch.device("cpu"))
    intervals = (gather(Readings.of_matrix(t * step, np.array(tm, float)), NETWORK) for t, tm in enumerate(matrices))
    list(history.replay(intervals))
    return history.memory


def test_a_row_that_is_sampled_all_the_time_pushes_out_no_other():
    memory = memory_after([[[1, 1], [3, 3]], *[[[1, 1], [np.nan, np.nan]]] * 200])
    assert memory.age.tolist() == [0, 0, 200, 200]
    np.testing.assert_allclose(memory.proportions.flatten(), [0.5, 0.5, 1.5, 1.5], rtol=0.01)


def test_continuous_samples_keep_the_latest_and_a_spread_over_the_week():
    hour = 3600
    age = memory_after([np.ones((2, 2))] * 400, hour).samples.age[0, :, 0]
    assert len(age) == DEPTH
    assert age[:32].tolist() == list(range(32))
    assert 7 * 24 <= age[-1] <= 8 * 24
    assert age.diff().max() <= 12


def test_empty_and_absurd_samples_are_not_learnt_but_a_lasting_rise_is():
    usual, absurd = np.ones((2, 2)), np.array([[1e5, 1], [1, 1]])
    assert memory_after([usual] * 5 + [absurd, 0 * usual]).newest == 4 * 300
    assert memory_after([usual] * 5 + [absurd] * 6).newest == 10 * 300
