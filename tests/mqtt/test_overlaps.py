"""A sum that comes both from a sender and from one of the daemon's own collectors."""

import pytest
from small_site import NETWORK, NOON, SITE, named

from tmsrd import health
from tmsrd.collectors.mqtt import MqttCollector
from tmsrd.daemon.intake import Intake
from tmsrd.daemon.overlaps import Overlaps
from tmsrd.readings import Readings
from tmsrd.store import Store

RATES = {"snmp": {"ams": 5, "NO": 7}, "mqtt": {"ams": 3, "010": 2}}


def stored(folder, *intervals, **settings):
    """What each interval is left with, given the collectors that are heard in it."""
    config, intake = MqttCollector.Config(url="mqtt://127.0.0.1", senders=["a"], **settings), Intake(NOON)
    intake.overlaps = Overlaps({"snmp": object(), "mqtt": MqttCollector(config, SITE)})
    with Store(folder, SITE) as store:
        for number, collectors in enumerate(intervals):
            start = NOON + 300 * number
            for name in collectors:
                src, bps = [NETWORK.end_index[node] for node in RATES[name]], list(RATES[name].values())
                intake.receive(store, name, Readings.of(start, src, NETWORK.end_index["*"], bps))
            intake.close(start + 300)
            yield {src: bps for _, src, _, _, _, bps, _ in named([store.readings(start)])}


@pytest.fixture(autouse=True)
def own_flags(monkeypatch):
    monkeypatch.setattr(health, "_flags", {})


@pytest.mark.parametrize("order", [("snmp", "mqtt"), ("mqtt", "snmp")])
def test_neither_part_passes_for_the_sum(order, tmp_path):
    assert list(stored(tmp_path, order, ["snmp"], ["mqtt"])) == [{"NO": 7, "010": 2}, {"NO": 7}, {"010": 2}]
    assert "such as ams -> *" in health.own()[-1].samples[0].labels["message"]


def test_redundant_ones_stand_in_for_each_other(tmp_path):
    assert [each["ams"] for each in stored(tmp_path, ["snmp", "mqtt"], ["snmp"], redundant=True)] == [3, 5]
