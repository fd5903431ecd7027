"""What the flow collector keeps across a restart or a reload, and what it tells of its exporters."""

import socket
import threading

import pytest
from flow_datagrams import NOW, data, flow, message, template
from flow_rig import ONE, A, C, Rig, write_config

from tmsrd import health
from tmsrd.collectors.flow.decode.state import dump_state, restore_state
from tmsrd.collectors.flow.report import FLOW_FAULTS, ExporterReport, FaultReport
from tmsrd.components import Channel
from tmsrd.config import load_config
from tmsrd.demo.ports import free_port
from tmsrd.health.gauges import Gauges
from tmsrd.health.verdict import judge

RECORD = flow(A, C, 1000, (150, 4, NOW), (151, 4, NOW + 100))
CASES = {  # the last sequence number before, the first one after, the seconds between, and the octets of the interval
    "the exporter went on": (500, 900, 10, {"a>c": 1000}),
    "its numbers wrapped": (2**32 - 5, 3, 10, {"a>c": 1000}),
    "it restarted, so the id may be another template's": (500, 7, 10, {}),
    "hours have passed": (500, 900, 7200, {}),
    "the clock is behind, so nobody knows how long": (500, 900, -7200, {}),
}


def exporters(rig):
    return rig.pipeline.decoder.exporters.values()


@pytest.mark.parametrize("version", [9, 10])
@pytest.mark.parametrize("name", CASES)
def test_a_saved_template(tmp_path, name, version):
    last, first, down_s, expected = CASES[name]
    before, between, after = (Rig(tmp_path) for _ in range(3))
    before.send(-150, message(version, template(version, RECORD), time=NOW - 150, sequence=last))
    restore_state(exporters(between), dump_state(exporters(before), 0), 0)  # a run that hears nothing passes it on
    restore_state(exporters(after), dump_state(exporters(between), 0), down_s)
    after.send(100, message(version, data(RECORD), time=NOW + 100, sequence=first))
    assert after.result()[0] == expected


@pytest.mark.parametrize("saved", [b'{"format": 1, "ti', b'{"format": 1}', b"[]", b"\xff"])
def test_a_damaged_state_is_passed_over(tmp_path, saved, caplog):
    restore_state(exporters(Rig(tmp_path)), saved, 0)
    assert "cannot be read" in caplog.text


def test_a_reload_keeps_the_socket_unless_its_address_changes(tmp_path):
    kept, listeners, stop = {}, [], threading.Event()
    first, second = free_port(socket.SOCK_DGRAM), free_port(socket.SOCK_DGRAM)
    stop.set()
    for port, covers in ((first, "a"), (first, "b"), (second, "b")):
        section = {"listen": [f"127.0.0.1:{port}"], "exporters": [{"address": ONE, "covers": covers}]}
        collector = load_config(write_config(tmp_path, {"flow": section})).collectors["flow"]
        collector.run(Channel(lambda: None, print, stop, kept=kept))
        listeners.append(kept["listener"].listener)
    kept.clear()
    assert listeners[0] is listeners[1] is not listeners[2]
    for port in (first, second):
        with socket.socket(type=socket.SOCK_DGRAM) as again:
            again.bind(("127.0.0.1", port))


def test_faults_are_counted_and_flagged_with_one_label_for_all_strangers(tmp_path):
    rig, report = Rig(tmp_path), FaultReport("flows of", FLOW_FAULTS, interval_s=100)
    for host in range(200):
        rig.send(-150, message(10), src=f"198.51.100.{host}")
    rig.send(-150, b"not a flow datagram, but long enough")
    report.update(rig.pipeline.decoder.faults, 0)
    counted = Gauges(health.own()).samples["tmsrd_flow_faults_total"]
    assert {(*sample.labels.values(), sample.value) for sample in counted} == {
        ("unlisted exporters", "stranger", 200),
        (ONE, "unknown_protocol", 1),
    }
    said = {problem.subject: problem.message for problem in judge().problems}
    assert "Set the export version" in said[f"flows of {ONE}"]
    assert said["unlisted exporters"].startswith("198.51.100.0, ")
    report.update(rig.pipeline.decoder.faults, 151)
    assert not {f"flows of {ONE}", "unlisted exporters"} & {problem.subject for problem in judge().problems}


def test_an_exporter_is_up_while_it_is_heard(tmp_path):
    rig = Rig(tmp_path)
    report, ups = ExporterReport(exporters(rig), silence_s=120), []
    for now in (0, 10, 100, 140):
        if now == 10:
            rig.export(flow(A, C))
        report.update(now)
        ups.append(health.REGISTRY.get_sample_value("tmsrd_flow_exporter_up", {"exporter": ONE}))
    assert ups == [0, 1, 1, 0]
    assert health.REGISTRY.get_sample_value("tmsrd_flow_datagrams_total", {"exporter": ONE}) == 1
