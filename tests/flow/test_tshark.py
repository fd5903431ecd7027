"""What `tmsrd flows` prints for each case, against what follows from the fields that tshark finds in it."""

import subprocess
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest
from flow_cases import RATES, RECORDS, TIMES
from flow_datagrams import NOW, udp_frame, write_capture, write_frames
from flow_rig import printed

OCTETS = ("octets", "initiator_octets", "ip.len", "ipv6.plen")
UNSET = ("0.0.0.0", "::")


def fields_of(element):
    """By tshark's names. It gives RFC 5103's reverse fields the names of the forward ones."""
    fields = {}
    for field in element.iter("field"):
        way = "reverse_" if "(Reverse" in field.get("showname", "") else ""
        fields[way + field.get("name").removeprefix("cflow.")] = field.get("show")
    return fields


def records_in(packet):
    """The fields of each record, options too, with those of its datagram's header."""
    if (netflow := packet.find("proto[@name='cflow']")) is not None:
        header = {}
        for field in netflow.findall("field"):
            header |= fields_of(field) if field.get("name") else {}
        for field in netflow.iter("field"):
            if not field.get("name") and field.get("show").startswith(("Flow ", "pdu ")):
                yield header | fields_of(field)
    else:
        yield from map(fields_of, packet.findall("proto[@name='sflow']/field[@name='']"))


@pytest.fixture
def both(program, tmp_path):
    """Gives, for each case, tshark's records and tmsrd's rows."""

    def read(cases):
        frames, owners, found = [], [], {name: [] for name in cases}
        for number, (name, datagrams) in enumerate(cases.items()):
            for datagram in datagrams:  # from addresses of the case's own, so that templates stay apart
                payload, src, *port = datagram if isinstance(datagram, tuple) else (datagram, "192.0.2.1")
                frames.append((NOW, udp_frame(payload, src.replace("192.0.2", f"198.18.{number}"), *port)))
                owners.append(name)
        command = [program("tshark"), "-n", "-r", write_frames(tmp_path / "all.pcap", frames), "-T", "pdml"]
        pdml = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        for name, packet in zip(owners, ElementTree.fromstring(pdml), strict=True):
            found[name] += records_in(packet)
        return {name: (found[name], printed(write_capture(tmp_path / "x.pcap", cases[name]))) for name in cases}

    return read


def first(record, *names, default=None):
    return next((record[name] for name in names if name in record), default)


def end_of(record, side):
    if prefix := first(record, f"{side}prefix", f"{side}netv6"):
        return f"{prefix}/{first(record, f'{side}mask', f'{side}maskv6')}"
    addresses = (record.get(name) for name in (f"{side}addr", f"{side}addrv6", f"ip.{side}", f"ipv6.{side}"))
    return next((address for address in addresses if address and address not in UNSET), "")


def row_of(record):
    return {
        "src": end_of(record, "src"),
        "dst": end_of(record, "dst"),
        "octets": str(int(first(record, *OCTETS)) + 40 * ("ipv6.plen" in record)),
        "reverse_octets": first(record, "reverse_octets", "responder_octets", default="0"),
        "src_as": record.get("srcas", ""),
        "dst_as": record.get("dstas", ""),
        "bgp_next_hop": first(record, "bgpnexthop", "bgpnexthopv6", default=""),
    }


def test_records(both):
    """Among them aggregates, two-way records, and variable-length and enterprise fields."""
    for name, (records, rows) in both({name: datagrams for name, (datagrams, _) in RECORDS.items()}).items():
        expected = [row_of(record) for record in records]
        found = [{column: row[column] for column in expected[0]} for row in rows]
        assert sorted(found, key=str) == sorted(expected, key=str), name


def rate_in(record):
    def number(name):
        return float(record.get(f"sampling_{name}", 0))

    for kind in ("packet", "time"):
        if f"sampling_{kind}_space" in record:
            return (number(f"{kind}_interval") + number(f"{kind}_space")) / number(f"{kind}_interval")
    if number("population"):
        return number("population") / number("size")
    if number("probability"):
        return 1 / number("probability")
    names = ("sampling_interval", "sampler_random_interval", "sampling_packet_interval", "samplerate")
    return float(first(record, *names, "sflow.flow_sample.sampling_rate", default=0))


def applies(options, record):
    scopes = (("sampler_id",), ("selector_id",), ("scope_interface", "inputint"))
    return all(len({first(options, *names), first(record, *names)} - {None}) < 2 for names in scopes)


def rates_of(records):
    """Of each flow record: its own, else that of the latest options that apply to it, else zero."""
    announced = []
    for record in records:
        if first(record, *OCTETS) is None:
            announced.insert(0, record)
        else:
            yield rate_in(record) or next((rate_in(options) for options in announced if applies(options, record)), 0)


def test_sampling_rates(both):
    cases = {name: datagrams for name, (datagrams, _) in RATES.items() if name != "one of two samplers, unnamed"}
    for name, (records, rows) in both(cases).items():
        for rate, row in zip(rates_of(records), rows, strict=True):
            assert row["sampling_rate"] in ([f"{rate:g}"] if rate else ["1", ""]), name


def seconds(shown):
    """Of a time such as `Mar 14, 2026 11:59:30.000000000 UTC`."""
    date, fraction = shown.removesuffix(" UTC").split(".")
    return datetime.strptime(date, "%b %d, %Y %H:%M:%S").replace(tzinfo=UTC).timestamp() + float(f".{fraction}")


def span_of(record):
    """In seconds before the export."""
    export = seconds(record["timestamp"])
    if "abstimeend" in record:
        return export - seconds(record["abstimestart"]), export - seconds(record["abstimeend"])
    if "abstimestart" in record:
        start = export - seconds(record["abstimestart"])
        return start, start - float(record["timedelta"])
    uptime = float(record["sysuptime"]) if "sysuptime" in record else export - seconds(record["sys_init_time"])
    return tuple((uptime - float(record[name])) % (2**32 / 1000) for name in ("timestart", "timeend"))


def test_times(both):
    for name, (records, (row,)) in both({name: [datagram] for name, datagram in TIMES.items()}).items():
        found = tuple(NOW - datetime.fromisoformat(row[column]).timestamp() for column in ("start", "end"))
        assert found == pytest.approx(span_of(records[0] | records[-1]), abs=0.001), name
