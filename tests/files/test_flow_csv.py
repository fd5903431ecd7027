"""CSV from the real nfdump and pmacct, which the simulator's exporter feeds on loopback, and made-up edge cases."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from ipaddress import ip_network
from pathlib import Path

import numpy as np
import pytest
from brokers import wait_until

from tmsrd.config import load_config
from tmsrd.errors import TmsrdError
from tmsrd.files import read_inputs
from tmsrd.files.times import format_time
from tmsrd.network import Network
from tmsrd.simulator.flow import FlowExporter

NODES = ("a", "b", "c")
CONFIG = """\
interval: 1m
network:
  self_traffic: false
  nodes:
    a: {group: west, prefixes: [10.0.0.0/24, "2001:db8:0::/48"], asns: [64500]}
    b: {group: west, prefixes: [10.0.1.0/24, "2001:db8:1::/48"], asns: [64501]}
    c: {group: east, prefixes: [10.1.0.0/24, "2001:db8:2::/48"], asns: [64502]}
  groups:
    west: {prefixes: [10.0.0.0/16]}
"""
TWO_EXPORTERS = """\
collectors:
  flow:
    exporters: [{address: 127.0.0.1, covers: west}, {address: 127.0.0.2, covers: c}]
"""
ONE_EXPORTER = "collectors:\n  flow:\n    exporters: [{address: 192.0.2.1, covers: '*', %s}]\n"
PMACCT = """\
nfacctd_ip: 127.0.0.1
nfacctd_port: {port}
nfacctd_pro_rating: true
plugins: print[flows], print[bins]
print_output: csv
print_refresh_time: 1
print_output_file_append: true
print_markers: true
print_cache_entries: 1021
aggregate[flows]: peer_src_ip, in_iface, src_host, dst_host, timestamp_start, timestamp_end, sampling_rate
print_output_file[flows]: {folder}/flows.csv
aggregate[bins]: peer_src_ip, src_host, dst_host, sampling_rate
print_history[bins]: 1m
print_history_roundoff[bins]: m
print_output_file[bins]: {folder}/bins/%Y%m%d-%H%M.csv
"""
MINUTES, RATE = 5, 10
TM = np.random.default_rng(0).uniform(1e7, 1e8, (MINUTES, 3, 3)).round(-3) * (1 - np.eye(3))
UTC = os.environ | {"TZ": "UTC"}


def read(folder, paths, config=""):
    """{start: {(src, dst): (bps, error)}}"""
    (folder / "c.yaml").write_text(CONFIG + config)
    config = load_config(folder / "c.yaml", components=False)
    ends = config.site.network.ends
    return {
        readings.start: {(ends[row[0]], ends[row[1]]): row[4:] for row in readings.rows.tolist()}
        for readings in read_inputs(paths, config.site, config=config)
    }


def waiting_octets(port):
    """In the queue of the socket on this port, or None if there is none."""
    rows = map(str.split, Path("/proc/net/udp").read_text().splitlines())
    return next((int(row[4].partition(":")[2], 16) for row in rows if row[1] == f"0100007F:{port:04X}"), None)


@contextmanager
def collecting(command_for, margin_s=0):
    """Runs a collector, sends it TM from two routers, and gives the first interval's start."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command_for(port), env=UTC, start_new_session=True, **quiet) as process, ExitStack() as stack:
        stack.callback(process.send_signal, signal.SIGINT)
        wait_until(lambda: waiting_octets(port) == 0)
        first = int(time.time()) // 60 * 60 - 60 * (MINUTES + 1)
        v4, v6 = ["10.0.0.0/24", "10.0.1.0/24", "10.1.0.0/24"], [f"2001:db8:{index}::/48" for index in range(3)]
        routers = [
            (v4, [0.75, 0.75, 0], {"protocol": "v5"}),
            (v6, [0.25, 0.25, 0], {"protocol": "ipfix"}),
            (v4, [0, 0, 1], {"protocol": "v9", "sampling_rate": RATE, "source": "127.0.0.2"}),
        ]
        for prefixes, shares, options in routers:
            network = Network(NODES, NODES, prefixes={n: [ip_network(p)] for n, p in zip(NODES, prefixes, strict=True)})
            with FlowExporter(network, ("127.0.0.1", port), **options) as exporter:
                for half in range(2 * MINUTES):
                    start, length = first + 30 * half + margin_s, 30 - 2 * margin_s
                    exporter.send(
                        TM[half // 2] * np.c_[shares] * (33 if half % 2 else 27) / length, start, start + length
                    )
        wait_until(lambda: waiting_octets(port) == 0)
        yield first


def assert_is_tm(found, first, minutes):
    assert list(found) == [first + 60 * minute for minute in minutes]
    for minute in minutes:
        pairs = found[first + 60 * minute]
        assert len(pairs) == 6
        for (src, dst), (bps, error) in pairs.items():
            truth = TM[minute, NODES.index(src), NODES.index(dst)]
            assert bps == pytest.approx(truth, rel=1e-6 if src != "c" else 0.07)
            assert (error > 0) == (src == "c")
            assert abs(bps - truth) <= 6 * error + 1


def test_nfdump(program, tmp_path):
    (tmp_path / "nf").mkdir()
    with collecting(
        lambda port: [program("nfcapd"), "-b", "127.0.0.1", "-p", str(port), "-w", tmp_path / "nf"]
    ) as first:
        pass
    with (tmp_path / "f.csv").open("w") as file:
        subprocess.run([program("nfdump"), "-R", tmp_path / "nf", "-o", "csv"], env=UTC, stdout=file, check=True)
    assert_is_tm(read(tmp_path, [tmp_path / "f.csv"], TWO_EXPORTERS), first, range(MINUTES))
    # nfcapd has scaled the counts already, and the config's rate must not do so again.
    with_rate = TWO_EXPORTERS.replace("covers: c", f"covers: c, sampling_rate: {RATE}")
    assert_is_tm(read(tmp_path, [tmp_path / "f.csv"], with_rate), first, range(MINUTES))
    with pytest.raises(TmsrdError, match="may each have seen the same traffic"):
        read(tmp_path, [tmp_path / "f.csv"])


def test_pmacct(program, tmp_path):
    def command(port):
        (tmp_path / "n.conf").write_text(PMACCT.format(port=port, folder=tmp_path))
        return [program("nfacctd"), "-f", tmp_path / "n.conf"]

    flows = tmp_path / "flows.csv"
    with collecting(command, margin_s=2) as first:  # pmacct puts a flow that starts with a bin in the one before
        # It writes the bins when it stops, at the latest.
        wait_until(lambda: flows.exists() and flows.read_text().count("\n127.") == 20 * MINUTES)
    assert_is_tm(read(tmp_path, [flows], TWO_EXPORTERS), first, range(1, MINUTES - 1))
    assert_is_tm(read(tmp_path, [tmp_path / "bins"], TWO_EXPORTERS), first, range(1, MINUTES - 1))


NOON = 1773489600
PAIR = "10.0.0.9,10.1.0.9"
HEADER = "ts,td,sa,da,ipkt,ibyt,opkt,obyt,dir,in,ra\n"


def steady(row, header=HEADER, minutes=range(3)):
    return header + "".join(row.replace("@", format_time(NOON + 60 * minute)) + "\n" for minute in minutes)


FORWARD = steady(f"@,60,{PAIR},7,7500,0,0,0,3,192.0.2.1")
EXPECTED = {("a", "c"): 1000}
CASES = {
    "plain": (FORWARD, "", EXPECTED),
    "joined outputs": (
        FORWARD.replace("\n2026-03-14T12:01", "\nSummary\nflows,bytes\n1,7500\n" + HEADER + "2026-03-14T12:01"),
        "",
        EXPECTED,
    ),
    "saved by a spreadsheet": (
        "\ufeffFlows;;\r\n" + FORWARD.upper().replace(",60,", ",60.000,").replace(",", ";").replace("\n", "\r\n"),
        "",
        EXPECTED,
    ),
    "later nfdump": (
        steady(
            "@,60.000,6,10.0.0.9,1,10.1.0.9,80,7,7500,1",
            "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n",
        ),
        "",
        EXPECTED,
    ),
    "egress is the same traffic again": (FORWARD + steady(f"@,60,{PAIR},7,7500,0,0,1,3,192.0.2.1", ""), "", EXPECTED),
    "core ports too": (
        FORWARD + steady(f"@,60,{PAIR},7,7500,0,0,0,9,192.0.2.1", ""),
        ONE_EXPORTER % "edge_interfaces: [3]",
        EXPECTED,
    ),
    "a stranger": (FORWARD + FORWARD.replace("192.0.2.1", "192.0.2.2"), ONE_EXPORTER % "", EXPECTED),
    "no exporter named": (FORWARD.replace("192.0.2.1", "0.0.0.0"), ONE_EXPORTER % "", EXPECTED),
    "an unmapped row is missing": (
        FORWARD + steady("@,60,10.0.1.9,203.0.113.1,7,7500,0,0,0,3,192.0.2.1", ""),
        "",
        EXPECTED,
    ),
    "both ways": (FORWARD.replace("7500,0,0", "7500,1,750"), "", EXPECTED | {("c", "a"): 100}),
    "the count on leaving is no reverse flow": (FORWARD.replace("7500,0,0", "7500,7,7500"), "", EXPECTED),
    "a rate that nfcapd never knew": (FORWARD, ONE_EXPORTER % "sampling_rate: 100", {("a", "c"): 100_000}),
    "by AS": (steady("@,60,0.0.0.0,0.0.0.0,64500,64502,7500", "ts,td,sa,da,sas,das,ibyt\n"), "", EXPECTED),
    "by prefix": (
        steady(
            "10.0.0.0,10.1.0.0,16,24,@,60,7,7500",
            "SRC_NET,DST_NET,SRC_MASK,DST_MASK,TIMESTAMP_START,DURATION,PACKETS,BYTES\n",
        ),
        "",
        {("west", "c"): 1000},
    ),
}


@pytest.mark.parametrize(("text", "config", "expected"), CASES.values(), ids=CASES)
def test_records_are_counted_by_the_collectors_rules(tmp_path, text, config, expected):
    (tmp_path / "f.csv").write_text(text)
    found = read(tmp_path, [tmp_path / "f.csv"], config)
    assert list(found) == [NOON, NOON + 60, NOON + 120]
    assert {pair: bps for pair, (bps, _) in found[NOON + 60].items() if bps} == pytest.approx(expected)


@pytest.mark.parametrize("pair", [PAIR, "2001:db8::9,2001:db8:2::9"])
def test_records_that_two_files_share_count_once(tmp_path, pair):
    """Two flows in one file may differ only in their ports."""
    row = f"@,60,{pair},7,7500,0,0,0,3,192.0.2.1"
    (tmp_path / "day.csv").write_text(steady(f"{row}\n{row}"))
    (tmp_path / "hour.csv").write_text(steady(f"{row}\n{row}", minutes=[1, 2, 3]))
    (tmp_path / "other.csv").write_text(steady(row.replace("9,", "8,"), minutes=range(4)))
    assert [pairs["a", "c"][0] for pairs in read(tmp_path, [tmp_path]).values()] == pytest.approx([3000] * 4)


def test_a_machine_on_local_time_is_told_that_the_records_are_read_as_utc(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(time, "timezone", -3600)
    (tmp_path / "f.csv").write_text(FORWARD)
    assert min(read(tmp_path, [tmp_path / "f.csv"])) == NOON
    assert "TZ=UTC" in caplog.text


def test_no_interval_is_short_where_collection_began_broke_off_or_ended(tmp_path):
    """Thirty long flows, each exported once a minute. The files of minutes 0 to 5 and 10 to 15 are there."""
    ends = [end for end in range(0, 900, 2) if not 300 <= end < 600]
    rows = [f"{NOON + end - 60},60,{PAIR},7,7500,0,0,0,3,192.0.2.1\n" for end in ends]
    (tmp_path / "f.csv").write_text(HEADER + "".join(rows))
    found = read(tmp_path, [tmp_path / "f.csv"])
    assert [(start - NOON) // 60 for start in found] == [0, 1, 2, 10, 11, 12]
    assert [pairs["a", "c"][0] for pairs in found.values()] == pytest.approx([30_000] * 6)


BINS = "SRC_IP,DST_IP,PACKETS,BYTES\n" + f"{PAIR},7,7500\n"
FAULTS = {
    "no time": ({"f.csv": BINS}, "", "neither its columns nor its name give a time"),
    "one bin": ({"20260314-1200.csv": BINS}, "", "three or more bins"),
    "bins too long": ({f"20260314-12{m}0.csv": BINS for m in range(3)}, "", "600 s apart"),
    "no address": ({"f.csv": FORWARD.replace("10.1.0.9", "2001:db..1", 1)}, "", r"f\.csv:2: da '2001:db\.\.1' is not"),
    "unset time": ({"f.csv": FORWARD.replace("2026-03-14T12", "1970-01-01T00")}, "", r"f\.csv:2: .* not a flow's time"),
    "no count": ({"f.csv": FORWARD.replace("7500", "7.5 M", 1)}, "", r"f\.csv:2: ibyt '7\.5 M' is not a number"),
    "cut short": ({"f.csv": FORWARD + "2026-03-14 12:03:00,60,10.0"}, "", r"f\.csv:5: this row's cells"),
    "statistics": ({"f.csv": steady("@,60,10.0.0.9,7500", "ts,td,val,ibyt\n")}, "", "not statistics"),
    "no flows": ({"f.csv": HEADER + "No matching flows\n"}, "", "there are no flow records"),
    "whose?": ({"f.csv": FORWARD.replace("192.0.2.1", "0.0.0.0")}, TWO_EXPORTERS, "do not name their exporter"),
    "added up over a day": ({"f.csv": steady(f"@,86400,{PAIR},7,7500,0,0,0,0,0", minutes=[0])}, "", "over 120 s"),
}


@pytest.mark.parametrize(("files", "config", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named(tmp_path, files, config, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(TmsrdError, match=message):
        read(tmp_path, [tmp_path / name for name in files], config)
