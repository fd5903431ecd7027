"""Captures from real exporters, against the values that tshark gives."""

import json
from collections import Counter

from flow_rig import printed

from tmsrd.collectors.flow.decode import Decoder
from tmsrd.collectors.flow.offline import decode_capture


def found_and_wanted(rows, case):
    """sFlow's figures in the case are of frames, apart from `ip_octets`."""
    sflow = case["protocol"] == "sflow5"
    octets = case["ip_octets" if sflow else "raw_octets"]
    pairs = Counter()
    for row in rows:
        pairs[row["src"], row["dst"]] += int(row["octets"])
    yield "records", len(rows), case["flow_records"]
    yield "octets", pairs.total(), octets
    yield "reverse", sum(int(row["reverse_octets"]) for row in rows), case["reverse_octets"]
    if case["egress_octets"] is not None:
        yield "egress", sum(int(row["octets"]) for row in rows if row["direction"] == "egress"), case["egress_octets"]
    if case["all_pairs"] is not None:
        wanted = {(src, dst): total for src, dst, total in case["all_pairs"] if total}
        yield "pairs", *((set(+pairs), set(wanted)) if sflow else (+pairs, wanted))
    rates = {row["sampling_rate"] for row in rows}
    if case["scaled_octets"] is not None:
        yield "rates", rates, {str(case["sampling_rate"] or 1)} if rows else set()
    elif "once_per_flow_id" not in case:
        yield "rate is unknown", "" in rates, True


def test_every_case(shared):
    cases = json.loads((shared / "flows/expected.json").read_text())
    assert len(cases) >= 32
    wrong = [
        (name, what, found, wanted)
        for name, case in cases.items()
        for what, found, wanted in found_and_wanted(printed(shared / f"flows/{name}.pcap"), case)
        if found != wanted
    ]
    assert wrong == []


def test_firewalls_count_each_octet_once(shared):
    cases = json.loads((shared / "flows/expected.json").read_text())

    def counted(name):
        blocks = list(decode_capture(shared / f"flows/{name}.pcap", Decoder(None)))
        reverse = sum(flows.reverse_octets.sum() for flows in blocks if flows.reverse_octets is not None)
        return {"octets": sum(flows.octets.sum() for flows in blocks), "reverse_octets": reverse}

    assert counted("v9_cisco_asa_biflow") == cases["v9_cisco_asa_biflow"]["once_per_flow_id"]
    assert counted("v9_cisco_asa_total")["octets"] == cases["v9_cisco_asa_total"]["scaled_octets"]


def test_a_rate_announced_with_no_flows_is_kept(shared):
    decoder = Decoder(None)
    assert list(decode_capture(shared / "flows/ipfix_juniper_mx240_options.pcap", decoder)) == []
    (exporter,) = decoder.exporters.values()
    assert exporter.rates[10].rate_of(0, []) == 1000
