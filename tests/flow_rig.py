"""The flow collector with no sockets and no clock, on a network of five nodes in three groups."""

import csv
import io
from ipaddress import ip_address

import yaml
from click.testing import CliRunner
from flow_datagrams import NOW, data, flow, message, template

from tmsrd.cli import main
from tmsrd.collectors.flow.batch import Batch
from tmsrd.config import load_config

INTERVAL_S, TIMEOUT_S = 100, 20
A, B, C, D, E = (f"10.{group}.{node}.1" for group, node in ((1, 1), (1, 2), (2, 1), (2, 2), (3, 1)))
NETWORK = {
    "nodes": {
        "a": {"group": "west", "prefixes": ["10.1.1.0/24", "2001:db8:a::/48"]},
        "b": {"group": "west", "prefixes": ["10.1.2.0/24"]},
        "c": {"group": "east", "prefixes": ["10.2.1.0/24", "2001:db8:c::/48"]},
        "d": {"group": "east", "prefixes": ["10.2.2.0/24"], "next_hops": ["192.0.2.44"], "asns": [64504]},
        "e": {"prefixes": ["10.3.0.0/16"], "next_hops": ["192.0.2.55", "2001:db8::55"], "asns": ["AS64505"]},
    },
    "groups": {"west": {"prefixes": ["10.1.0.0/16"]}, "east": {"prefixes": ["10.2.0.0/16"], "asns": [64502]}},
}
ONE, TWO = "192.0.2.1", "192.0.2.2"


def write_config(folder, collectors, interval=INTERVAL_S, **network):
    path = folder / "tmsrd.yaml"
    settings = {"interval": interval, "network": NETWORK | network, "collectors": collectors, "state_dir": "state"}
    path.write_text(yaml.safe_dump(settings, sort_keys=False))
    return path


def run_flows(path):
    runner = CliRunner()
    runner.mix_stderr = False  # as it is from click 8.2 on
    return runner.invoke(main, ["flows", str(path)])


def printed(path):
    """What `tmsrd flows` prints."""
    result = run_flows(path)
    assert result.exit_code == 0, result.output
    return list(csv.DictReader(io.StringIO(result.stdout)))


def octets_by_name(readings, network, interval_s):
    """Those that are not zero, and the names of all."""
    found = {
        f"{network.ends[row['src']]}>{network.ends[row['dst']]}": round(row["bps"] * interval_s / 8, 3)
        for row in (readings.rows if readings else ())
    }
    return {name: octets for name, octets in found.items() if octets}, set(found)


def pairs(sources, destinations="abcde"):
    return {f"{src}>{dst}" for src in sources for dst in destinations}


class Rig:
    """Times are seconds after NOW, where the interval under test starts."""

    def __init__(self, folder, *exporters, since=-2 * INTERVAL_S, snmp=None, **network):
        exporters = [{"address": ONE, "covers": "*"} | exporter for exporter in exporters or [{}]]
        collectors = {"flow": {"exporters": exporters, "active_timeout": TIMEOUT_S}} | ({"snmp": snmp} if snmp else {})
        config = load_config(write_config(folder, collectors, **network))
        self.network, self.collector = config.site.network, config.collectors["flow"]
        self.pipeline = self.collector.pipeline((NOW + since) * 1000)
        self.readings, self.sequences = {}, {}

    def send(self, at, *datagrams, src=ONE, port=50000):
        self.close(at)
        batch = Batch.of(datagrams, [round((NOW + at) * 1000)] * len(datagrams), [0] * len(datagrams))
        self.pipeline.receive(batch, [(ip_address(src), port)])

    def export(self, *records, start=0, end=INTERVAL_S, at=None, src=ONE, before=b"", lose=False):
        """One IPFIX message, numbered in order, with a template for each record."""
        at, span = (
            end if at is None else at,
            [(152, 8, round((NOW + start) * 1000)), (153, 8, round((NOW + end) * 1000))],
        )
        sets = [template(10, record + span) + data(record + span) for record in records]
        sequence = self.sequences.get(src, 1)
        self.sequences[src] = sequence + len(records) + bool(before)
        if not lose:
            self.send(at, message(10, before, *sets, time=NOW + int(at), sequence=sequence), src=src)

    def stream(self, start, end, *records, src=ONE, length=5):
        """A busy router: every five seconds, flows of the last `length`."""
        for time in range(start + 5, end + 1, 5):
            self.export(*records or [flow(A, C, 50)], start=max(start, time - length), end=time, src=src)

    def close(self, at):
        for readings in self.pipeline.close_due(round((NOW + at) * 1000)):
            self.readings[readings.start - NOW] = readings

    def result(self, start=0):
        self.close(start + 2 * INTERVAL_S)
        return octets_by_name(self.readings.get(start), self.network, INTERVAL_S)

    @property
    def faults(self):
        return {fault.name for fault, _ in self.pipeline.decoder.faults.counts}
