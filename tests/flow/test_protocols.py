"""A router that sends the same traffic in two protocols is counted once."""

import pytest
from flow_datagrams import NOW, ethernet, flow, ip_packet, options, raw_header, sample, sflow, v5, whole
from flow_rig import ONE, TWO, A, C, D, Rig

AT_A = {"covers": "a"}
A6, C6 = "2001:db8:a::1", "2001:db8:c::1"
THREE = "192.0.2.3"


def each_second(protocol, octets=100, src=A, dst=C, *, by=ONE, until=130, rate=None):
    """An export: its sender, its last second, and the datagram of each second."""

    def datagram(time):
        if protocol == 5:
            return v5((src, dst, octets, 999_000, 1_000_000), time=NOW + time)
        if protocol == "sflow":
            return sflow(sample(raw_header(ethernet(ip_packet(src, dst, octets)))))
        span = [(150, 4, NOW + time - 1), (151, 4, NOW + time)]
        if protocol in ("v9 totals", "IPFIX totals"):
            total = [*flow(src, dst)[:2], (85, 8, octets * (time + 10)), (148, 4, 1), *span]
            return whole(9 if protocol == "v9 totals" else 10, total, time=NOW + time)
        if protocol == "aggregates":
            return whole(9, [(45, 4, "10.2.0.0"), (13, 1, 16), (1, 8, octets), *span], time=NOW + time, domain=1)
        announced = options(protocol, [(34, 4, rate)]) if rate and time == -9 else b""
        return whole(protocol, flow(src, dst, octets, *span), time=NOW + time, before=announced)

    return by, until, datagram


ONCE, TWICE = {"a>c": 10_000}, {"a>c": 20_000}
CASES = {
    "v9 and IPFIX": ([each_second(9), each_second(10)], ONCE),
    "v5 and v9": ([each_second(5), each_second(9)], ONCE),
    "v9 and sFlow": ([each_second(9), each_second("sflow")], ONCE),
    "all four": ([each_second(protocol) for protocol in (5, 9, 10, "sflow")], ONCE),
    "each at its own rate": ([each_second(9, 10, rate=10), each_second(10, 1, rate=100)], ONCE),
    "running totals": ([each_second("v9 totals"), each_second("IPFIX totals")], ONCE),
    "the old one stops": ([each_second(9, until=50), each_second(10)], ONCE),
    "the new one stops": ([each_second(9), each_second(10, until=50)], ONCE),
    "the old one is on fewer ports": ([each_second(9, 30), each_second(10)], ONCE),
    "the new one is on fewer ports": ([each_second(9), each_second(10, 30)], ONCE),
    "each has traffic that the other lacks": ([each_second(9), each_second(10, 300, A, D)], {}),
    "they differ by sampling alone": (
        [each_second(9, 10, rate=10), each_second(9, 1, A, D), each_second(10, 100), each_second(10, 9, A, D)],
        {"a>c": 10_000, "a>d": 900},
    ),
    "IPv4 in one and IPv6 in the other": ([each_second(5), each_second(10, 100, A6, C6)], TWICE),
    "IPv4 in both and IPv6 in one": ([each_second(5), each_second(10), each_second(10, 100, A6, C6)], TWICE),
    "the one with IPv4 stops": ([each_second(5, until=50), each_second(10, 100, A6, C6)], {}),
    "two routers with one each": ([each_second(9), each_second(10, by=TWO)], TWICE),
    "one of two routers has both": ([each_second(9), each_second(10), each_second(9, by=TWO)], TWICE),
    "the other router has a third": ([each_second(9), each_second(10), each_second(5, by=TWO)], TWICE),
    "two routers with one each, beside aggregates": (
        [each_second(9), each_second(10, by=TWO), each_second("aggregates"), each_second("aggregates", by=TWO)],
        TWICE | {"a>east": 20_000},
    ),
    "routers before, in and after a migration cannot be told apart": (
        [each_second(9), each_second(9, by=TWO), each_second(10, by=TWO), each_second(10, by=THREE)],
        {},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_protocols(name, tmp_path):
    exports, expected = CASES[name]
    rig = Rig(tmp_path, *(AT_A | {"address": address} for address in sorted({by for by, _, _ in exports})))
    for time in range(-9, 131):
        for by, until, datagram in exports:
            if time <= until:
                rig.send(time, datagram(time), src=by)
    assert rig.result()[0] == expected
    assert expected or "MIXED" in rig.faults
