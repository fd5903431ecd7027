"""Seeded properties of the decoders, the mapping and the sums."""

import random
from ipaddress import ip_address, ip_network

import numpy as np
import pytest
from flow_datagrams import NOW, flow
from flow_fuzzing import check_sane, damage, fuzz, samples
from flow_rig import INTERVAL_S, TWO, A, C, Rig

from tmsrd.collectors.flow.batch import Batch
from tmsrd.collectors.flow.decode import Decoder
from tmsrd.collectors.flow.flows import Side
from tmsrd.collectors.flow.mapping import AddressMap
from tmsrd.network import Network
from tmsrd.simulator.flow import FlowExporter


@pytest.mark.parametrize("seed", range(6))
def test_damaged_datagrams_cost_other_exporters_nothing(tmp_path, seed):
    rig = Rig(tmp_path, {"covers": "a"}, {"address": TWO, "covers": ["e", "east"][seed % 2]})
    fuzz(rig, samples(), seed, INTERVAL_S)
    rig.export(flow(A, C, 1000))
    assert rig.result()[0]["a>c"] == 1000
    check_sane(rig)


def test_damaged_vendor_datagrams(tmp_path, shared):
    rig = Rig(tmp_path, {"address": TWO})
    fuzz(rig, samples(sorted(shared.glob("flows/*.pcap")))[-32:], 0, 300)
    check_sane(rig)
    assert "MALFORMED" in rig.faults


@pytest.mark.parametrize("seed", range(4))
def test_a_datagram_reads_the_same_whatever_lies_beside_it(seed):
    """Each case has an exporter of its own. All in one batch must give what each gives alone."""
    chance = random.Random(seed)
    cases = [[damage(datagram, chance) for datagram in case] for case in samples()]
    senders = [(ip_address(number + 1), 1) for number in range(len(cases))]

    def decoded(numbers):
        decoder = Decoder(dict.fromkeys(address for address, _ in senders))
        batch = Batch.of(*zip(*((d, NOW * 1000, number) for number in numbers for d in cases[number]), strict=True))
        return [
            repr(row)
            for f in (*decoder.decode(batch, senders), *decoder.leftovers())
            for row in zip(f.exporter, f.octets, f.sampling_rate, f.start_ms, f.end_ms, strict=True)
        ]

    alone = [row for number in range(len(cases)) for row in decoded([number])]
    assert len(alone) > 20
    assert sorted(decoded(range(len(cases)))) == sorted(alone)


@pytest.mark.parametrize("bits", [32, 128])
@pytest.mark.parametrize("count", [5, 300])
def test_the_longest_prefix_wins(bits, count):
    chance, width, nodes = random.Random(count), bits // 8, tuple("abcdefg")
    addresses = [0, 2**bits - 1, chance.getrandbits(bits)]
    while len(addresses) < count:  # each near an earlier one, so that prefixes nest
        addresses.append(chance.choice(addresses) ^ chance.getrandbits(chance.randint(1, bits)))
    owners = {
        ip_network((address.to_bytes(width), chance.randint(bits // 8, bits)), strict=False): chance.choice(nodes)
        for address in addresses[2:]
    } | {ip_network((bytes([255] * width), 9), strict=False): "a"}
    by_node = {node: [prefix for prefix, owner in owners.items() if owner == node] for node in nodes}
    mapping = AddressMap(Network(nodes, ("all",) * len(nodes), prefixes=by_node))
    edges = [int(end) + step for prefix in owners for end in (prefix[0], prefix[-1]) for step in (-1, 0, 1)]
    asked = [ip_address((number % 2**bits).to_bytes(width)) for number in addresses + edges]
    column = np.array([int(a) for a in asked], np.uint32) if bits == 32 else np.array([a.packed for a in asked], "S16")
    for address, end in zip(asked, mapping.lookup(Side(column), len(asked), by_next_hop=False), strict=True):
        longest = max((prefix for prefix in owners if address in prefix), key=lambda p: p.prefixlen, default=None)
        assert end == (nodes.index(owners[longest]) if longest else mapping.unmapped), address


@pytest.mark.parametrize("seed", range(20))
def test_every_reading_is_the_true_sum(tmp_path, seed):
    """Each pair's traffic is reported at a random grain. No reading may then be a part of its sum."""
    chance = random.Random(seed)
    rig = Rig(tmp_path, {"covers": chance.choice(["*", "west"])})
    network, truth, records = rig.network, np.zeros((5, 5)), []
    for _ in range(chance.randint(1, 12)):
        nodes, octets = (chance.randrange(2), chance.randrange(5)), chance.randint(1, 1000)
        truth[nodes] += octets
        src, dst = (
            network.prefixes[chance.choice([network.nodes[n]] * 2 + [network.group_names[n]])][0] for n in nodes
        )
        records.append(
            [(44, 4, str(src[0])), (9, 1, src.prefixlen), (45, 4, str(dst[0])), (13, 1, dst.prefixlen), (1, 8, octets)]
        )
    rig.export(*records)
    rig.result()
    covered = np.zeros((5, 5), bool)
    for row in rig.readings[0].rows:
        block = np.ix_(network.members(row["src"]), network.members(row["dst"]))
        assert row["bps"] * INTERVAL_S / 8 == pytest.approx(truth[block].sum())
        covered[block] = True
    assert covered[:2].all()


def simulated(rig, tm, fine=True, **settings):
    with FlowExporter(rig.network, ("127.0.0.1", 9), **settings) as exporter:
        for start in range(-INTERVAL_S, 2 * INTERVAL_S):
            rig.send(
                start + 0.99, *exporter.datagrams(tm, NOW + start, NOW + start + 1, fine=fine, now=NOW + start + 1)
            )
    rig.result()
    return rig.readings[0].rows


@pytest.mark.parametrize("protocol", ["v5", "v9", "ipfix"])
def test_the_simulated_matrix_comes_back_exactly(tmp_path, protocol):
    tm = np.random.default_rng(0).integers(0, 10**6, (5, 5)) * 8.0
    np.testing.assert_array_equal(simulated(Rig(tmp_path), tm, protocol=protocol)["bps"], tm.ravel())


@pytest.mark.parametrize("protocol", ["v5", "ipfix", "sflow"])
def test_sampled_errors_are_honest(tmp_path, protocol):
    tm = np.random.default_rng(0).integers(50, 1000, (5, 5)) * 8000.0
    rows = simulated(Rig(tmp_path), tm, protocol=protocol, sampling_rate=100)
    assert 0.6 < np.sqrt(np.mean(((rows["bps"] - tm.ravel()) / rows["error"]) ** 2)) < 1.4
