import numpy as np
import pytest
from small_site import NETWORK, NO_SELF_TRAFFIC, NOON, SITE, named

from tmsrd.components import Site
from tmsrd.errors import TmsrdError
from tmsrd.files import read_inputs, read_series
from tmsrd.network import Network

TM = np.arange(1.0, 49).reshape(3, 4, 4)
TIME = NOON + 300 * np.arange(3)
NODES = np.array(NETWORK.nodes)


def with_cell(value):
    tm = TM.copy()
    tm[1, 0, 2] = value
    return tm


@pytest.fixture
def save(tmp_path):
    def save(**changes):
        arrays = {"tm": TM, "time": TIME, "nodes": NODES} | changes
        np.savez(tmp_path / "s.npz", **{name: array for name, array in arrays.items() if array is not None})
        return tmp_path / "s.npz"

    return save


ORDER = [2, 0, 3, 1]
SAME = {
    "as it is": {},
    "nodes in another order": {"nodes": NODES[ORDER], "tm": TM[:, ORDER][:, :, ORDER]},
    "times in another order": {"time": TIME[::-1], "tm": TM[::-1]},
    "integer rates": {"tm": TM.astype(np.uint32)},
    "float times": {"time": TIME.astype(float)},
    "datetime64": {"time": TIME.astype("datetime64[s]").astype("datetime64[ns]")},
    "names as bytes": {"nodes": np.char.encode(NODES, "utf-8")},
    "a pickled array that is not ours": {"notes": np.array([{}])},
}


@pytest.mark.parametrize("changes", SAME.values(), ids=SAME)
def test_each_matrix_is_a_fine_sample(save, changes):
    assert named(read_inputs([save(**changes)], SITE)) == [
        (300 * t, NODES[src], NODES[dst], "demand", "counter", bps, 0) for (t, src, dst), bps in np.ndenumerate(TM)
    ]


def test_nan_is_unknown_and_zero_is_a_reading(save):
    assert [len(readings) for readings in read_inputs([save(tm=with_cell(np.nan))], SITE)] == [16, 15, 16]
    assert [len(readings) for readings in read_inputs([save(tm=with_cell(0))], SITE)] == [16, 16, 16]


@pytest.mark.parametrize("nothing", [0, np.nan])
def test_an_empty_matrix_is_missing(save, nothing):
    path = save(tm=TM * np.array([1, nothing, 1])[:, None, None])
    assert read_inputs([path], SITE).starts.tolist() == [NOON, NOON + 600]


def test_a_node_that_is_left_out_is_unknown(save, caplog):
    rows = named(read_inputs([save(nodes=NODES[1:], tm=TM[:, 1:, 1:])], SITE))
    assert (len(rows), rows[0][1:3], rows[0][5]) == (27, ("Zürich", "Zürich"), 6)
    assert "such as 'ams'" in caplog.text


FAULTS = {
    "negative": ({"tm": with_cell(-1)}, "tm[1, 0, 2], from 'ams' to 'NO' at 2026-03-14T12:05:00Z, is -1."),
    "infinite": ({"tm": with_cell(np.inf)}, "is inf."),
    "no times": ({"time": None}, "there is no array `time`"),
    "pickled": ({"nodes": NODES.astype(object)}, "`nodes` holds pickled objects"),
    "one matrix without its axis": ({"tm": TM[0]}, "`tm` must be numbers of shape [T, N, N]"),
    "complex": ({"tm": TM.astype(complex)}, "but is complex128"),
    "too few times": ({"time": TIME[:2]}, "has shape [3, 4, 4], but 2 times and 4 nodes need [2, 4, 4]"),
    "unknown node": ({"nodes": ["amz", *NODES[1:]]}, "no node 'amz'. Did you mean 'ams'?"),
    "a group for a node": ({"nodes": ["west", *NODES[1:]]}, "no node 'west'"),
    "node twice": ({"nodes": ["NO", *NODES[1:]]}, "'NO' is there 2 times"),
    "time twice": ({"time": TIME[[0, 1, 1]]}, "2026-03-14T12:05:00Z is there 2 times"),
    "milliseconds": ({"time": TIME * 1000}, "whole Unix seconds"),
    "NaN time": ({"time": TIME * [1, np.nan, 1]}, "time[1] is nan"),
    "off the grid": ({"time": TIME + 7}, "12:00:07Z is not the start of an interval"),
    "part of an interval": ({"time": NOON + 60 * np.arange(3)}, "parts of an interval count as missing"),
    "uneven step": ({"time": NOON + 120 * np.arange(3)}, "120 s apart, which does not go evenly into"),
    "coarser step": ({"time": NOON + 900 * np.arange(3)}, "900 s apart, but the config's `interval` is 300 s"),
    "all zero": ({"tm": TM * 0}, "there are no readings"),
    "no matrices": ({"tm": TM[:0], "time": TIME[:0]}, "there are no readings"),
    "short group": ({"group": [0, 1]}, "`group` must be"),
    "link to nowhere": ({"links": [[0, 4]]}, "`links` must be"),
    "weights with no links": ({"link_weight": [1]}, "`link_weight` must be"),
}


@pytest.mark.parametrize(("changes", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named(save, changes, message):
    with pytest.raises(TmsrdError, match=r"s\.npz: ") as caught:
        read_inputs([save(**changes)], SITE)
    assert message in str(caught.value)


DAMAGE = {
    "empty": lambda data: b"",
    "text": lambda data: b"time,src,dst,bps\n",
    "cut short": lambda data: data[:-40],
    "a changed byte": lambda data: data[:300] + b"\xff" + data[301:],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_refused(save, damage):
    path = save()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(TmsrdError, match="damaged"):
        read_series(path)


def test_self_traffic_must_be_zero_where_there_is_none(save):
    assert len(read_inputs([save(tm=TM * (1 - np.eye(4)))], NO_SELF_TRAFFIC)) == 3
    with pytest.raises(TmsrdError, match="at 2026-03-14T12:00:00Z: 'ams' sends traffic to itself"):
        read_inputs([save()], NO_SELF_TRAFFIC)


def test_a_series_keeps_its_topology(save):
    series = read_series(save(group=[0, 0, 1, 1], links=[[0, 1]], link_weight=[7]))
    assert (series.nodes, series.step_s) == (NETWORK.nodes, 300)
    assert (series.group.tolist(), series.links.tolist(), series.link_weight.tolist()) == ([0, 0, 1, 1], [[0, 1]], [7])
    assert read_series(save()).group is None


@pytest.mark.parametrize(("name", "step_s"), [("geant", 900), ("abilene", 300), ("meta", 10)])
def test_real_series(shared, name, step_s):
    path = shared / "data" / f"{name}.npz"
    with np.load(path) as raw:
        nodes, last, time = tuple(raw["nodes"].tolist()), raw["tm"][-1], raw["time"]
    history = read_inputs([path], Site(name, step_s, Network(nodes, nodes)))
    assert history.starts.tolist() == time.tolist()
    np.testing.assert_array_equal(history[-1].rows["bps"], last.ravel())
