"""Each kind of record, built here and read by `tmsrd flows`."""

import pytest
from flow_cases import BEYOND_TSHARK, ENDS, PACKET, RATES, RECORDS, TIMES, timed
from flow_datagrams import (
    DROPPED_SAMPLE,
    NOW,
    ethernet,
    raw_header,
    sample,
    sflow,
    tagged,
    value,
    whole,
    words,
    write_capture,
)
from flow_rig import printed

from tmsrd.collectors.flow.decode import Decoder
from tmsrd.collectors.flow.offline import decode_capture


def records(path):
    return sorted((row["src"], row["dst"], int(row["octets"]), int(row["reverse_octets"])) for row in printed(path))


@pytest.mark.parametrize("name", RECORDS | BEYOND_TSHARK)
def test_records(name, tmp_path):
    datagrams, expected = (RECORDS | BEYOND_TSHARK)[name]
    assert records(write_capture(tmp_path / "x.pcap", datagrams)) == sorted(expected)


@pytest.mark.parametrize("name", RATES)
def test_sampling_rates(name, tmp_path):
    datagrams, expected = RATES[name]
    assert [row["sampling_rate"] for row in printed(write_capture(tmp_path / "x.pcap", datagrams))] == expected


@pytest.mark.parametrize("name", TIMES)
def test_times(name, tmp_path):
    (row,) = printed(write_capture(tmp_path / "x.pcap", [TIMES[name]]))
    assert (row["start"], row["end"]) == ("2026-03-14T11:59:30.000Z", "2026-03-14T11:59:50.000Z")


@pytest.mark.parametrize("fields", [[], [(152, 8, 0), (153, 8, 0)], [(152, 8, 2**63), (153, 8, 2**62)]])
def test_a_record_with_no_usable_time_is_put_at_its_export(fields, tmp_path):
    (row,) = printed(write_capture(tmp_path / "x.pcap", [timed(10, *fields)]))
    assert row["start"] == row["end"] == "2026-03-14T12:00:00.000Z"


def asa(event, octets, back, flow_id=1):
    return [(148, 4, flow_id), *ENDS, (233, 1, event), (231, 4, octets), (232, 4, back)]


def total(octets, start=1):
    return [*ENDS, (150, 4, NOW - 100 + start), (85, 8, octets)]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        pytest.param([asa(5, 10, 7), asa(2, 10, 7)], (10, 7), id="a teardown repeats an update"),
        pytest.param([asa(5, 10, 7), asa(5, 5, 1), asa(2, 18, 8)], (18, 8), id="a teardown has the total"),
        pytest.param([asa(5, 10, 7), asa(2, 4, 4, flow_id=2)], (14, 11), id="a teardown alone"),
        pytest.param([total(10), total(25), total(25)], (25, 0), id="a running total"),
        pytest.param([total(10), total(25, start=2)], (35, 0), id="a new flow with the same ends"),
        pytest.param([total(10), total(4)], (14, 0), id="a total that falls"),
    ],
)
def test_running_totals_count_once(sent, expected, tmp_path):
    (flows,) = decode_capture(write_capture(tmp_path / "x.pcap", [whole(9, *sent)]), Decoder(None))
    assert (flows.octets.sum(), 0 if flows.reverse_octets is None else flows.reverse_octets.sum()) == expected


def test_an_sflow_source_that_is_no_port_says_nothing_of_direction(tmp_path):
    vlan_4 = sample(raw_header(ethernet(PACKET)), port=1 << 24 | 4, output=4)
    assert [row["direction"] for row in printed(write_capture(tmp_path / "x.pcap", [sflow(vlan_4)]))] == ["ingress"]


def test_sflow_direction_and_bgp(tmp_path):
    header = raw_header(ethernet(PACKET))
    gateway = tagged(1003, words(1) + value("192.0.2.9", 4) + words(1, 2, 3, 2, 2, 2, 4, 5, 2, 1, 6, 0, 100))
    samples = sample(header, gateway), sample(header, port=4), sample(header, output=DROPPED_SAMPLE | 256)
    path = write_capture(tmp_path / "x.pcap", [sflow(*samples)])
    assert [(row["direction"], row["src_as"], row["dst_as"], row["bgp_next_hop"]) for row in printed(path)[:2]] == [
        ("ingress", "2", "6", "192.0.2.9"),
        ("egress", "0", "0", ""),
    ]
    (flows,) = decode_capture(path, Decoder(None))
    assert flows.discarded.tolist() == [False, False, True]
