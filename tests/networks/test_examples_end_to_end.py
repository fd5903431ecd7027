"""Three networks, each from its config in etc/ to an MQTT subscriber. Nothing is marked measured that wasn't."""

import time

import numpy as np
from example_networks import Export, Port, example, running_example

from tmsrd.routing import link_shares


def wiring(network, tm):
    """Functions that give a node's edge port, and a router's port to a neighbour."""
    loads = dict(zip(((link.src, link.dst) for link in network.links), link_shares(network) @ tm.ravel(), strict=True))

    def edge(name, node, share=1, description=""):
        index = network.nodes.index(node)
        return Port(name, share * tm[index].sum(), share * tm[:, index].sum(), description)

    def core(near, **names):
        return [Port(name, loads[far, near], loads[near, far], f"CORE: {far}") for far, name in names.items()]

    return edge, core


def error(estimate, truth):
    return np.abs(estimate - truth).sum() / truth.sum()


def adds_up(published, tm):
    return error(published.tm.sum(0), tm.sum(0)) < 0.05 and error(published.tm.sum(1), tm.sum(1)) < 0.05


def assert_claims_within(run, measured, validated):
    for published in run.published:
        assert not (published.measured & ~measured).any()
        assert not ((published.validated | published.has_error) & ~validated).any()
        if not validated.any():
            assert published.summary["validated_share"] == 0


def after_silencing(run, exporter):
    """The estimate of the first interval that lacks all of this exporter's flows."""
    run.silent.add(exporter)
    since = time.time()
    return run.until(lambda published: published.summary["start"] >= since)


def test_an_isp_with_sampled_ipfix_on_its_peering_routers(program, tmp_path):
    network, tm = example("isp")
    edge, core = wiring(network, tm)
    ports = {
        "ams": core("ams", **{"ams-ix": "ae0"}, par="ae1", vie="ae2"),
        "par": core("par", ams="ae1", vie="ae2"),
        "vie": core("vie", **{"vie-transit": "ae0"}, ams="ae1", par="ae2", waw="ae3"),
        "waw": core("waw", vie="ae3"),
    }
    for site, own in ports.items():
        own += [edge("xe-0/0/0", site, 0.7, "CUST: one"), edge("xe-0/0/1", site, 0.3, "CUST: two")]
        own += [edge("xe-0/0/1.0", site, 0.3, "CUST: two, IP")]
    exports, nodes = [], np.array(network.nodes)
    for number, (peering, site) in enumerate([("ams-ix", "ams"), ("vie-transit", "vie")]):
        ports[peering] = [edge("et-0/0/0", peering), *core(peering, **{site: "ae0"})]
        is_own = nodes == peering
        # It also samples what the core hands it on the way out, which is no node's whole row.
        exports += [Export(number, "ipfix", 521, tm * is_own[:, None])]
        exports += [Export(number, "ipfix", 600, tm * ~is_own[:, None] * is_own)]
    peers = np.isin(nodes, ["ams-ix", "vie-transit"])
    rows = np.broadcast_to(peers[:, None], tm.shape)

    with running_example("isp", ports, exports, program, tmp_path) as run:
        whole = run.until(lambda published: published.measured[rows].all() and adds_up(published, tm))
        partial = after_silencing(run, 1)
    assert_claims_within(run, measured=rows, validated=peers)
    assert (whole.validated == peers).all()
    assert error(whole.tm[rows], tm[rows]) < 0.2
    assert not partial.measured[nodes == "vie-transit"].any()


def test_a_clos_with_sflow_on_the_spines_and_snmp_on_the_uplinks(program, tmp_path):
    network, tm = example("clos")
    ports = {}
    for index, rack in enumerate(network.nodes):
        sent, received = tm[index].sum(), tm[:, index].sum()
        uplinks = [Port(name, received / 2, sent / 2) for name in ("Ethernet50/1", "Ethernet51/1")]
        ports[rack] = [Port("Ethernet1", 3 * sent, 3 * received), *uplinks]
    between_pods = network.group_of[:, None] != network.group_of
    exports = [Export(spine, "sflow", 1, tm * between_pods / 2) for spine in (0, 1)]

    with running_example("clos", ports, exports, program, tmp_path) as run:
        whole = run.until(lambda published: published.measured[between_pods].all() and adds_up(published, tm))
        partial = after_silencing(run, 1)
    assert_claims_within(run, measured=between_pods, validated=np.zeros(len(tm), bool))
    assert error(whole.tm[between_pods], tm[between_pods]) < 0.2
    assert (whole.tm[network.possible & ~between_pods] > 0).all()
    assert not partial.measured.any()


def test_a_campus_with_snmp_alone(program, tmp_path):
    network, tm = example("campus")
    edge, core = wiring(network, tm)
    ports = {
        "core1": [edge("Te1/1/1", "internet"), *core("core1", core2="Po1", library="Te1/0/1", labs="Te1/0/2")],
        "core2": core("core2", core1="Po1", labs="Te1/0/2", dorms="Te1/0/3", offices="Te1/0/4"),
        "library": core("library", core1="Te1/1/1"),
        "labs": core("labs", core1="Te1/1/1", core2="Te1/1/2"),
        "dorms": core("dorms", core2="Te1/1/1"),
        "offices": core("offices", core2="Te1/1/1"),
    }
    for building in ("library", "labs", "dorms", "offices"):
        ports[building] += [edge(f"Gi1/0/{number}", building, 0.25) for number in range(1, 5)]
    shares = link_shares(network)

    def fits(published):
        return adds_up(published, tm) and error(shares @ published.tm.ravel(), shares @ tm.ravel()) < 0.02

    with running_example("campus", ports, [], program, tmp_path) as run:
        for _ in range(3):
            last = run.until(lambda published: fits(published) and not published.summary["links_ignored"])
    assert_claims_within(run, measured=np.zeros(tm.shape, bool), validated=np.zeros(len(tm), bool))
    assert [last.summary[key] for key in ("recent_error", "sample_age_s", "sample_wanted")] == [None] * 3
