"""Datagrams of each kind, with what they hold."""

import struct

from flow_datagrams import (
    NOW,
    VARIABLE,
    a_set,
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
    shorts,
    tagged,
    template,
    v5,
    value,
    whole,
    words,
)

S, D, S6, D6 = "10.1.0.1", "10.2.0.1", "2001:db8:a::", "2001:db8:c::1"
PLAIN, PLAIN6 = (S, D, 1000, 0), (S6, D6, 1000, 0)
ENDS = flow()[:2]
DUAL = [(8, 4, 0), (12, 4, 0), (27, 16, 0), (28, 16, 0), (1, 4, 1000)]
WITH_TEXT = [(82, VARIABLE, b"xe-0/0/0"), *flow(), ((9, 1), VARIABLE, b"x" * 300), (83, VARIABLE, b"")]
REVERSED = [(1, 8, 1000), (12, 4, D), (8, 4, S)]
PACKET, PACKET6 = ip_packet(), ip_packet(S6, D6)
SUMMARY = tagged(3, words(1000, 17) + value(S, 4) + value(D, 4) + words(1, 2, 0, 0))

# Each case has its datagrams, and its records as (src, dst, octets, reverse octets).
RECORDS = {
    "v5": ([v5((S, D, 1000), (D, S, 7))], [PLAIN, (D, S, 7, 0)]),
    "v9": ([whole(9, flow())], [PLAIN]),
    "v9, IPv6": ([whole(9, flow(S6, D6))], [PLAIN6]),
    "IPFIX": ([whole(10, flow(), flow(D, S, 2**40))], [PLAIN, (D, S, 2**40, 0)]),
    "IPFIX, IPv6": ([whole(10, flow(S6, D6))], [PLAIN6]),
    "reduced size": ([whole(10, [*ENDS, (1, 3, 1000)])], [PLAIN]),
    "padding": ([message(10, template(10, flow()), data(flow(), padding=3))], [PLAIN]),
    "variable lengths": ([whole(10, WITH_TEXT, WITH_TEXT)], [PLAIN, PLAIN]),
    "an enterprise's element 1": ([whole(10, [((9, 1), 8, 5), *flow()])], [PLAIN]),
    "v9's top bit is no enterprise flag": ([whole(9, [(0x8001, 4, 5), *flow()])], [PLAIN]),
    "a template for both IP versions": (
        [whole(10, [(8, 4, S), (12, 4, D), *DUAL[2:]], [*DUAL[:2], (27, 16, S6), (28, 16, D6), DUAL[4]])],
        [PLAIN, PLAIN6],
    ),
    "RFC 5103": ([whole(10, [((29305, 1), 8, 70), *flow()])], [(S, D, 1000, 70)]),
    "initiator and responder": ([whole(9, [*ENDS, (231, 4, 1000), (232, 4, 70)])], [(S, D, 1000, 70)]),
    "post-octets are not the reverse": ([whole(9, flow(S, D, 1000, (23, 4, 990)))], [PLAIN]),
    "a delta before a total": ([whole(10, [(85, 8, 5000), *flow()])], [PLAIN]),
    "prefixes": (
        [whole(9, [(44, 4, "10.1.0.0"), (9, 1, 16), (45, 4, "10.2.0.0"), (13, 1, 15), (1, 4, 1000)])],
        [("10.1.0.0/16", "10.2.0.0/15", 1000, 0)],
    ),
    "IPv6 prefixes": (
        [whole(10, [(170, 16, S6), (29, 1, 48), (169, 16, "::"), (30, 1, 0), (1, 4, 1000)])],
        [(f"{S6}/48", "::/0", 1000, 0)],
    ),
    "AS numbers alone": ([whole(9, [(16, 2, 1), (17, 4, 2), (1, 4, 1000)])], [("", "", 1000, 0)]),
    "a next hop alone": ([whole(9, [(18, 4, D), (1, 4, 1000)])], [("", "", 1000, 0)]),
    "an IPv6 next hop alone": ([whole(10, [(63, 16, D6), (1, 4, 1000)])], [("", "", 1000, 0)]),
    "one template id in two domains": (
        [message(9, template(9, flow())), whole(9, REVERSED, domain=1), message(9, data(flow()), sequence=1)],
        [PLAIN, PLAIN],
    ),
    "one template id at two addresses": (
        [message(9, template(9, flow())), (whole(9, REVERSED), "192.0.2.2"), message(9, data(flow()), sequence=1)],
        [PLAIN, PLAIN],
    ),
    "sFlow": ([sflow(sample(raw_header(ethernet(PACKET))), sample(raw_header(ethernet(PACKET6))))], [PLAIN, PLAIN6]),
    "sFlow, expanded, IPv6 agent": ([sflow(sample(raw_header(ethernet(PACKET)), expanded=True), agent=S6)], [PLAIN]),
    "sFlow, two VLAN tags": ([sflow(sample(raw_header(ethernet(PACKET, 0x88A8, 1, 0x8100, 2, 0x0800))))], [PLAIN]),
    "sFlow, two MPLS labels": ([sflow(sample(raw_header(ethernet(PACKET6, 0x8847, 9, 64, 9, 0x140))))], [PLAIN6]),
    "sFlow, PPPoE": ([sflow(sample(raw_header(ethernet(PACKET, 0x8864, 0x1100, 1, 1002, 0x21))))], [PLAIN]),
    "sFlow, no link header": ([sflow(sample(raw_header(PACKET, protocol=11)))], [PLAIN]),
}
# What tshark reads otherwise, or not at all.
BEYOND_TSHARK = {
    "data before its template": ([message(10, data(flow())), message(10, template(10, flow()), time=NOW + 1)], [PLAIN]),
    "a template that changes within a datagram": (
        [message(10, template(10, flow()), data(flow()), template(10, REVERSED), data(REVERSED))],
        [PLAIN, PLAIN],
    ),
    "one template id in two versions": (
        [message(9, template(9, flow())), whole(10, REVERSED), message(9, data(flow()), sequence=1)],
        [PLAIN, PLAIN],
    ),
    "one template id at two ports": (
        [message(10, template(10, flow())), (whole(10, REVERSED), "192.0.2.1", 7), message(10, data(flow()))],
        [PLAIN, PLAIN],
    ),
    "v9 from a new port": ([message(9, template(9, flow())), (message(9, data(flow())), "192.0.2.1", 7)], [PLAIN]),
    "a withdrawal is ignored": ([message(10, template(10, flow()), a_set(2, shorts(256, 0)), data(flow()))], [PLAIN]),
    "zero fill": ([whole(9, flow()) + bytes(500)], [PLAIN]),
    "padding after variable lengths": ([message(10, template(10, WITH_TEXT), data(WITH_TEXT, padding=40))], [PLAIN]),
    "zero-length fields": ([whole(9, [(8, 0, b""), *flow(), (0, 0, b"")])], [PLAIN]),
    "a set that is cut short": ([whole(10, flow(), flow())[:-3]], [PLAIN]),
    "v5 that is cut short": ([v5((S, D, 1000), (D, S, 7))[:-3]], [PLAIN]),
    "a broken template replaces the old one": (
        [whole(10, flow()), message(10, a_set(2, shorts(256, 9, 8, 4)), data(flow()))],
        [PLAIN],
    ),
    "a repeated datagram": ([whole(9, flow(), sequence=5)] * 2, [PLAIN]),
    "a tunnel's outer addresses": ([whole(10, [*flow(), (8, 4, D), (12, 4, S)])], [PLAIN]),
    "prefixes in the address fields": (
        [whole(9, [(8, 4, "10.1.0.0"), (9, 1, 16), (12, 4, D), (13, 1, 16), (1, 4, 1000)])],
        [("10.1.0.0/16", f"{D}/32", 1000, 0)],
    ),
    "masks beside ports": (
        [whole(9, flow("10.1.0.0", D, 1000, (9, 1, 16), (13, 1, 16), (7, 2, 1)))],
        [("10.1.0.0", D, 1000, 0)],
    ),
    "no ends at all": ([whole(9, [(10, 2, 1), (1, 4, 1000)])], []),
    "a frame in IPFIX": ([whole(10, [(312, 2, 1014), (315, VARIABLE, ethernet(PACKET))])], [PLAIN]),
    "sFlow, the agent's summary": ([sflow(sample(SUMMARY))], [PLAIN]),
    "sFlow, a header and a summary": ([sflow(sample(SUMMARY, raw_header(ethernet(PACKET))))], [PLAIN]),
    "sFlow, an IP length of zero": ([sflow(sample(raw_header(ethernet(ip_packet(octets=0)))))], [PLAIN]),
    "sFlow, counters and ARP": ([sflow(tagged(2, bytes(12)), sample(raw_header(ethernet(bytes(28), 0x0806))))], []),
    "sFlow that is cut short": ([sflow(*[sample(raw_header(ethernet(PACKET)))] * 2)[:-8]], [PLAIN]),
}


SAMPLER, SELECTOR = (48, 1, 7), (302, 4, 7)


def announcing(version, fields, *more, scope=None):
    return [whole(version, flow(S, D, 1000, *more), before=options(version, fields, scope))]


RATES = {
    "none": ([whole(9, flow())], ["1"]),
    "v5, with mode bits": ([v5((S, D, 1), sampling=0x4000 | 1000)], ["1000"]),
    "v5, zero": ([v5((S, D, 1))], ["1"]),
    "sFlow": ([sflow(sample(raw_header(ethernet(PACKET)), rate=4096))], ["4096"]),
    "in the record, before options": (announcing(9, [(34, 4, 10)], (34, 4, 64)), ["64"]),
    "zero in the record": (announcing(9, [(34, 4, 10)], (34, 4, 0)), ["10"]),
    "for the exporter": (announcing(10, [(34, 4, 10)]), ["10"]),
    "by sampler": (announcing(9, [SAMPLER, (50, 4, 30)], SAMPLER), ["30"]),
    "by sampler, before the exporter's": (
        [message(9, options(9, [(34, 4, 10)], id=301)), *announcing(9, [SAMPLER, (50, 4, 30)], SAMPLER)],
        ["30"],
    ),
    "by the first of two samplers": (
        [message(9, options(9, [SAMPLER, (50, 4, 30)])), *announcing(9, [(48, 1, 8), (50, 4, 9)], SAMPLER)],
        ["30"],
    ),
    "by the first of two selectors": (
        [
            message(10, options(10, [(305, 4, 1), (306, 4, 99)], [SELECTOR])),
            *announcing(10, [(305, 4, 1), (306, 4, 9)], SELECTOR, scope=[(302, 4, 8)]),
        ],
        ["100"],
    ),
    "interval and space, in the record": ([whole(10, flow(S, D, 1, (305, 4, 1), (306, 4, 63)))], ["64"]),
    "interval and space": (announcing(10, [(305, 4, 2), (306, 4, 5)], SELECTOR, scope=[SELECTOR]), ["3.5"]),
    "size and population": (
        announcing(10, [(305, 4, 1), (309, 4, 1), (310, 4, 256)], SELECTOR, scope=[SELECTOR]),
        ["256"],
    ),
    "an interval alone, in options": (announcing(10, [(305, 4, 50)]), ["50"]),
    "an interval alone, in the record": ([whole(10, flow(S, D, 1, (305, 4, 50)))], ["50"]),
    "probability": (announcing(10, [(311, 8, struct.pack("!d", 0.01))]), ["100"]),
    "time interval and space": (announcing(10, [(307, 4, 10), (308, 4, 90)]), ["10"]),
    "by v9's interface scope": (announcing(9, [(34, 4, 10)], (10, 2, 3), scope=[(2, 4, 3)]), ["10"]),
    "for another interface": (announcing(10, [(34, 4, 10)], (10, 2, 4), scope=[(10, 4, 3)]), [""]),
    "by template": (announcing(10, [(34, 4, 10)], scope=[(145, 2, 256)]), ["10"]),
    "from another domain": (
        [message(9, options(9, [SAMPLER, (50, 4, 30)]), domain=5), whole(9, flow(S, D, 1, SAMPLER))],
        ["30"],
    ),
    "each domain its own": (
        [whole(9, flow(), before=options(9, [(34, 4, rate)]), domain=rate) for rate in (10, 20)],
        ["10", "20"],
    ),
    "the only sampler, unnamed": (announcing(9, [SAMPLER, (50, 4, 30)]), ["30"]),
    "one of two samplers, unnamed": (
        [message(9, options(9, [(48, 1, 8), (50, 4, 9)])), *announcing(9, [SAMPLER, (50, 4, 30)])],
        [""],
    ),
    "a sampler whose rate never comes": ([whole(9, flow(S, D, 1, SAMPLER))], [""]),
    "another sampler's rate": (announcing(9, [(48, 1, 8), (50, 4, 30)], SAMPLER), [""]),
    "sampler zero": ([whole(9, flow(S, D, 1, (48, 1, 0)))], ["1"]),
    "a sampling algorithm, and no rate yet": ([whole(9, flow(S, D, 1, (35, 1, 2)))], [""]),
    "a sampler's mode, and no rate yet": ([whole(9, flow(S, D, 1, (48, 1, 0), (49, 1, 1)))], [""]),
    "a selector's algorithm, and no rate yet": ([whole(10, flow(S, D, 1, (304, 2, 3)))], [""]),
    "a selector's algorithm, and its rate": (announcing(10, [(34, 4, 10)], (304, 2, 1)), ["10"]),
    "algorithm zero": ([whole(9, flow(S, D, 1, (35, 1, 0)))], ["1"]),
    "an algorithm beside a rate of zero": ([whole(9, flow(S, D, 1, (34, 4, 0), (35, 1, 1)))], ["1"]),
    "a filter is no sampler": ([whole(10, flow(S, D, 1, (304, 2, 5)))], ["1"]),
    "only a template for options": (
        [whole(10, flow(), before=options_template(10, [(149, 4, 0)], [(34, 4, 0)]))],
        ["1"],
    ),
    "a rate that changes": ([*announcing(10, [(34, 4, 10)]), *announcing(10, [(34, 4, 20)])], ["10", "20"]),
}


def ntp(seconds):
    return int((NOW + 2_208_988_800 + seconds) * 2**32)


def timed(version, *fields, **header):
    return whole(version, flow(S, D, 1, *fields), **header)


MS = NOW * 1000
TIMES = {
    "v5": v5((S, D, 1, 970_000, 990_000)),
    "v5 across a wrap": v5((S, D, 1, 2**32 - 15_000, 5000), uptime=15_000),
    "v9 just after a wrap": timed(9, (22, 4, 2**32 - 29_000), (21, 4, 2**32 - 9000), uptime=1000),
    "seconds": timed(10, (150, 4, NOW - 30), (151, 4, NOW - 10)),
    "milliseconds": timed(10, (152, 8, MS - 30_000), (153, 8, MS - 10_000)),
    "microseconds": timed(10, (154, 8, ntp(-30)), (155, 8, ntp(-10))),
    "nanoseconds": timed(10, (156, 8, ntp(-30)), (157, 8, ntp(-10))),
    "before the export": timed(10, (158, 4, 30_000_000), (159, 4, 10_000_000)),
    "a start and a duration": timed(10, (152, 8, MS - 30_000), (161, 4, 20_000)),
    "boot time in the record": timed(10, (22, 4, 70_000), (21, 4, 90_000), (160, 8, MS - 100_000)),
    "boot time in options": timed(10, (22, 4, 70_000), (21, 4, 90_000), before=options(10, [(160, 8, MS - 100_000)])),
    "a clock that is a day behind": timed(10, (150, 4, NOW - 86430), (151, 4, NOW - 86410), time=NOW - 86400),
}
