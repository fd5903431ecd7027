"""An interval that was only partly observed has no readings."""

import pytest
from flow_datagrams import (
    NOW,
    data,
    ethernet,
    flow,
    ip_packet,
    message,
    options,
    options_template,
    raw_header,
    sample,
    sflow,
    template,
    v5,
    whole,
)
from flow_rig import ONE, TWO, A, C, Rig

from tmsrd.collectors.flow.decode import decoder, exporter
from tmsrd.collectors.flow.decode.state import dump_state, restore_state

AT_A = {"covers": "a"}
WHOLE = {"a>c": 1000}
AGGREGATE = [(45, 4, "10.2.0.0"), (13, 1, 16), (1, 8, 50)]
SPAN = [(150, 4, NOW), (151, 4, NOW + 100)]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path, AT_A)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        pytest.param([(-100, 130)], WHOLE, id="throughout"),
        pytest.param([(0, 100)], WHOLE, id="for exactly the interval"),
        pytest.param([(10, 130)], {}, id="turned on late"),
        pytest.param([(-100, 90)], {}, id="turned off early"),
        pytest.param([(-100, 40), (50, 130)], {}, id="paused"),
        pytest.param([(-100, 40), (50, 70), (80, 130)], {}, id="paused twice"),
        pytest.param([(-100, 0), (100, 130)], {}, id="off for exactly the interval"),
        pytest.param([(30, 70)], {}, id="on for a while"),
        pytest.param([], {}, id="silent"),
    ],
)
def test_a_busy_export(rig, runs, expected):
    for start, end in runs:
        rig.stream(start, end)
    assert rig.result()[0] == expected
    assert expected or rig.faults & {"PARTIAL", "SILENT"}


def test_a_quiet_exporter_has_holes_all_the_time(rig):
    for time in (-150, -110, -60, -20, 15, 55, 110):
        rig.export(flow(A, C, 500), start=time - 1, end=time)
    assert rig.result()[0] == WHOLE


def test_a_router_that_dies_with_flows_in_its_cache(rig):
    rig.stream(-100, 105, length=20)
    assert rig.result()[0] == {}


def test_a_router_that_stops_after_emptying_its_cache(rig):
    rig.stream(-100, 120, length=20)
    assert rig.result()[0] == WHOLE


def test_the_interval_in_which_the_collector_starts(tmp_path):
    rig = Rig(tmp_path, AT_A, since=1)
    rig.export(flow(A, C, 1000))
    rig.export(flow(A, C, 1000), start=100, end=200)
    assert (rig.result(0)[0], rig.result(100)[0]) == ({}, WHOLE)


def test_one_silent_member_takes_only_its_own_cut(tmp_path):
    rig = Rig(tmp_path, AT_A, AT_A | {"address": "192.0.2.3"}, {"address": TWO, "covers": "b"})
    rig.export(flow(A, C, 1000))
    rig.export(flow(A, C, 1000), src=TWO)
    assert rig.result()[0] == {"b>c": 1000}


def test_full_export_for_a_while_beside_aggregates(rig):
    for time in range(-100, 330, 5):
        rig.stream(time, time + 5, AGGREGATE, *[flow(A, C, 50)] * (50 <= time < 250))
    coarse = {"a>east": 1000}
    assert [rig.result(start)[0] for start in (0, 100, 200)] == [coarse, coarse | WHOLE, coarse]


def test_full_export_of_one_ip_version_leaves_the_other_to_the_aggregates(rig):
    v6 = [(169, 16, "2001:db8:c::"), (30, 1, 48), (1, 8, 7)]
    rig.export(flow(A, C, 50), AGGREGATE, v6)
    assert rig.result()[0] == {"a>c": 57, "a>east": 57}


def test_aggregates_by_as_may_hold_both_ip_versions(rig):
    rig.export([(17, 4, 64502), (1, 8, 100)], flow(A, C, 70), flow("2001:db8:a::1", "2001:db8:c::1", 30))
    assert rig.result()[0] == {"a>c": 100}


def test_full_export_on_fewer_ports_than_the_aggregates_is_no_sample(rig):
    rig.export(flow(A, C, 30), AGGREGATE)
    assert rig.result() == ({"a>east": 50}, {"a>west", "a>east", "a>e"})
    assert "MIXED" in rig.faults


def test_full_export_on_a_few_ports_does_not_stand_in_for_aggregates_that_were_lost(rig):
    for index in range(300):
        rig.export(flow(A, C, 5), AGGREGATE, lose=index == 100)
    assert rig.result() == ({}, set())


def test_an_active_timeout_longer_than_the_config_says(rig):
    rig.stream(-200, -20)
    rig.stream(-20, 130, length=100)
    assert rig.result()[0] == {}
    assert "LATE" in rig.faults


def datagram(protocol, index, time):
    """The `index`th of a run, with two records."""
    if protocol == "v5":
        return v5(*[(A, C, 5, 999_000, 1_000_000)] * 2, time=NOW + time, sequence=(2 * index - 50) % 2**32)
    if protocol == "sflow":
        return sflow(*[sample(raw_header(ethernet(ip_packet(A, C, 5))))] * 2, sequence=index + 1)
    records = [flow(A, C, 5, (150, 4, NOW + time - 1), (151, 4, NOW + time))] * 2
    if protocol == "v9":
        return whole(9, *records, time=NOW + time, sequence=(index - 50) % 2**32)
    return whole(10, *records, time=NOW + time, sequence=2 * index + 1)


ORDERS = {
    "in order": (range(130), True),
    "two swapped": ([*range(40), 41, 40, *range(42, 130)], True),
    "one twice": ([*range(41), *range(40, 130)], True),
    "two lost": ([*range(40), *range(42, 130)], False),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("protocol", ["v5", "v9", "ipfix", "sflow"])
def test_sequence_numbers(rig, protocol, order):
    indexes, is_whole = ORDERS[order]
    for index in indexes:
        rig.send(index + 0.5, datagram(protocol, index, index + 1))
    assert rig.result()[0] == (WHOLE if is_whole else {})
    assert is_whole or {"LOST", "INCOMPLETE"} <= rig.faults


def test_loss_within_one_batch(rig):
    rig.send(100, *(datagram("ipfix", index, 100) for index in (0, 1, 2, 4, 5)))
    assert rig.pipeline.decoder.exporters.popitem()[1].lost == 1


def test_ipfix_whose_numbers_include_their_own_records(rig):
    sequence = 0
    for count in (1, 9, 2, 7, 7, 1):
        sequence += count
        rig.send(100, whole(10, *[flow(A, C, 1, *SPAN)] * count, time=NOW + 100, sequence=sequence))
    assert rig.result()[0] == {"a>c": 27}


@pytest.mark.parametrize(("lost", "expected"), [(None, {"a>c": 30}), (4, {})])
def test_v9_that_numbers_its_records(rig, lost, expected):
    sequence = 0
    for index, count in enumerate((4, 9, 2, 7, 7, 1)):
        sequence += count
        if index != lost:
            rig.send(100, whole(9, *[flow(A, C, 1, *SPAN)] * count, time=NOW + 100, sequence=sequence))
    assert rig.result()[0] == expected


def test_v9_that_loses_as_many_datagrams_as_one_has_records(rig):
    for index in (*range(5), *range(6, 10)):
        rig.send(100, whole(9, *[flow(A, C, 1, *SPAN)] * 2, time=NOW + 100, sequence=index + 1))
    assert rig.result()[0] == {}


def test_templates_that_come_alone_with_a_stale_number(rig):
    rig.stream(-100, 50)
    rig.send(50, message(10, template(10, flow()), time=NOW + 50, sequence=0))
    rig.stream(50, 130)
    assert rig.result()[0] == WHOLE


@pytest.mark.parametrize("at_once", [True, False])
def test_datagrams_that_share_a_number_and_differ_a_little_are_no_repeats(rig, at_once):
    records = [[flow(A, C, octets, *SPAN), *[flow(A, C, 0, *SPAN)] * 20] for octets in (400, 600)]
    datagrams = [whole(10, *own, time=NOW + 100, sequence=1) for own in records]
    for batch in [datagrams] if at_once else zip(datagrams):
        rig.send(100, *batch)
    assert rig.result()[0] == WHOLE


@pytest.mark.parametrize("counter", [(230, 1, 1), (2, 4, 9), (352, 8, 1000)])
def test_records_that_count_no_ip_octets_are_no_zeros(rig, counter):
    rig.stream(-100, 130, [*flow(A, C)[:2], counter])
    assert rig.result() == ({}, set())
    assert ("NO_OCTETS" in rig.faults) == (counter[0] != 230)


def test_long_flows_that_keep_their_first_start(rig):
    for time in range(-180, 140, 20):
        rig.export(flow(A, C, 200), start=-1000, end=time)
    assert rig.result()[0] == WHOLE


@pytest.mark.parametrize(("record", "expected"), [(flow(A, C, 50), {"a>c": 50 * 299}), (AGGREGATE, {})])
def test_slight_loss_is_borne_but_not_of_an_aggregate(rig, record, expected):
    for index in range(300):
        rig.export(record, lose=index == 100)
    assert rig.result()[0] == expected


def test_a_restart_of_the_exporter(rig):
    rig.stream(-100, 50)
    rig.sequences[ONE] = 1
    rig.stream(50, 230)
    assert (rig.result(0)[0], rig.result(100)[0]) == ({}, WHOLE)


def test_drops_by_the_kernel(rig):
    rig.stream(-100, 100)
    rig.pipeline.losses.kernel_drops += 1
    assert rig.result()[0] == {}


@pytest.mark.parametrize("before", [0, 7])
def test_drops_by_an_sflow_agent(rig, before):
    for time in range(-10, 230):
        rig.send(time, sflow(sample(raw_header(ethernet(ip_packet(A, C, 10))), drops=before if time < 50 else 20)))
    assert (rig.result(0)[0], rig.result(100)[0]) == ({}, WHOLE)


def test_strangers_and_stray_bytes_cost_only_themselves(rig):
    rig.export(flow(A, C, 1000))
    rig.send(100, whole(10, flow(A, C, 5, *SPAN), time=NOW + 100), src=TWO)
    rig.send(100, b"", b"hello", b"\0\x09" + b"\xff" * 30, b"\0\x05" + b"\xff" * 300, b"\0\0\0\x05" + b"\xff" * 30)
    assert rig.result()[0] == WHOLE
    assert {"STRANGER", "UNKNOWN_PROTOCOL", "MALFORMED"} <= rig.faults


WAITS = {
    "template": (
        message(9, data(flow(A, C, 5, *SPAN), id=400), time=NOW + 100),
        template(9, flow(A, C, 5, *SPAN), id=400),
    ),
    "sampler's rate": (
        whole(9, flow(A, C, 1, (48, 1, 1), *SPAN), time=NOW + 100),
        options(9, [(48, 1, 1), (50, 4, 5)]),
    ),
    "algorithm's rate": (
        whole(9, flow(A, C, 1, (35, 1, 2), *SPAN), time=NOW + 100),
        options(9, [(34, 4, 5)]),
    ),
    "promised rate": (
        whole(9, flow(A, C, 1, *SPAN), time=NOW + 100, before=options_template(9, [(1, 4, 0)], [(34, 4, 0)])),
        options(9, [(34, 4, 5)]),
    ),
}


@pytest.mark.parametrize("comes", [True, False])
@pytest.mark.parametrize("name", WAITS)
def test_records_wait_for_what_they_need(rig, name, comes):
    waiting, needed = WAITS[name]
    rig.send(100, whole(9, flow(A, C, 995, (34, 4, 1), *SPAN), time=NOW + 100))
    rig.send(100, waiting)
    if comes:
        rig.send(110, message(9, needed, time=NOW + 110))
    assert rig.result()[0] == (WHOLE if comes else {})


def test_a_missing_rate_names_the_exporter_and_the_setting(rig):
    rig.send(100, WAITS["sampler's rate"][0])
    assert any(ONE in line and "`sampling_rate`" in line for line in rig.pipeline.decoder.faults.lines())


def test_records_that_were_taken_as_unsampled_before_a_rate_came(rig):
    rig.stream(-100, 50)
    rig.export(flow(A, C, 0), start=45, end=50, before=options(10, [(34, 4, 10)]))
    rig.stream(50, 230)
    assert (rig.result(0)[0], rig.result(100)[0]) == ({}, {"a>c": 10_000})


@pytest.mark.parametrize(("down_s", "expected"), [(60, WHOLE), (86400, {})])
def test_templates_and_rates_outlive_a_restart(rig, tmp_path, down_s, expected):
    record = flow(A, C, 100, (48, 1, 1), *SPAN)
    rig.send(-90, message(10, template(10, record), options(10, [(48, 1, 1), (50, 4, 10)]), time=NOW - 90))
    after = Rig(tmp_path, AT_A)
    restore_state(
        after.pipeline.decoder.exporters.values(), dump_state(rig.pipeline.decoder.exporters.values(), 0), down_s
    )
    after.send(100, message(10, data(record), time=NOW + 100))
    assert after.result()[0] == expected


def test_a_template_that_keeps_changing(rig):
    records = [flow(A, C, 1, *SPAN, (400 + index % 2, 1, 0)) for index in range(100)]
    rig.send(100, message(10, *(template(10, record) + data(record) for record in records), time=NOW + 100))
    assert rig.result()[0] == {}
    assert "FLAPPING" in rig.faults


def test_what_is_remembered_is_bounded(rig, monkeypatch):
    monkeypatch.setattr(decoder, "MAX_HELD_OCTETS", 10_000)
    for index in range(0, 5000, 500):
        ids = range(index, index + 500)
        rig.send(1, *(message(9, template(9, flow()), data(flow(), id=999), domain=id, time=NOW) for id in ids))
    (state,) = rig.pipeline.decoder.exporters.values()
    assert (len(state.templates), len(state.streams)) == (exporter.MAX_TEMPLATES, exporter.MAX_STREAMS)
    assert 0 < state.held_octets <= 10_000
    assert "OVER_LIMIT" in rig.faults
    rig.close(300)
    assert state.held_octets == 0
