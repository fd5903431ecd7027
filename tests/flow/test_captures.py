"""Captures of flow export: their formats, and their use as INPUT."""

import numpy as np
import pytest
from click.testing import CliRunner
from flow_datagrams import NOW, ethernet, flow, ip_packet, shorts, udp_frame, whole, words, write_capture, write_frames
from flow_rig import INTERVAL_S, ONE, TWO, printed, run_flows, write_config

from tmsrd.cli import main
from tmsrd.config import load_config
from tmsrd.errors import TmsrdError
from tmsrd.files import read_inputs
from tmsrd.simulator.flow import FlowExporter

FRAME = udp_frame(whole(10, *[flow()] * 3))
FRAME6 = udp_frame(whole(10, *[flow()] * 3), "2001:db8::1", dst="2001:db8::2")
TM = np.arange(1, 26).reshape(5, 5) * 8000.0


def fragment(start, stop):
    part = FRAME[34:][start:stop]
    header = FRAME[14:16] + shorts(20 + len(part), 7, start // 8 | (0x2000 if stop else 0)) + FRAME[22:34]
    return ethernet(header + part)


def fragment6(start, stop):
    part = shorts(17 << 8, start | bool(stop)) + words(7) + FRAME6[54:][start:stop]
    return ethernet(ip_packet("2001:db8::1", "2001:db8::2", 40 + len(part), part, protocol=44))


FORMATS = {
    "pcapng": ("x.pcapng", 1, [FRAME]),
    "IPv6": ("x.pcap", 1, [FRAME6]),
    "a VLAN": ("x.pcap", 1, [ethernet(FRAME[14:], 0x8100, 5, 0x0800)]),
    "any": ("x.pcap", 113, [bytes(2) + FRAME]),
    "any, version 2": ("x.pcap", 276, [shorts(0x0800) + bytes(18) + FRAME[14:]]),
    "BSD loopback": ("x.pcap", 0, [words(2) + FRAME[14:]]),
    "raw IP": ("x.pcap", 101, [FRAME6[14:]]),
    "fragments": ("x.pcap", 1, [fragment(48, None), fragment(0, 24), fragment(24, 48)]),
    "IPv6 fragments": ("x.pcap", 1, [fragment6(0, 48), fragment6(48, None)]),
    "among other traffic": ("x.pcap", 1, [b"", bytes(60), udp_frame(b"\0\x05\x01\0" + bytes(200)), FRAME]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(tmp_path, name):
    file, link_type, frames = FORMATS[name]
    rows = printed(write_frames(tmp_path / file, [(NOW, frame) for frame in frames], link_type))
    assert [row["octets"] for row in rows] == ["1000"] * 3


@pytest.mark.parametrize("ending", ["pcap", "pcapng"])
def test_a_capture_that_is_cut_anywhere_gives_records_or_one_message(tmp_path, ending):
    path = write_capture(tmp_path / f"x.{ending}", [whole(10, flow()), whole(9, flow())])
    octets = path.read_bytes()
    for size in range(0, len(octets), 7):
        path.write_bytes(octets[:size])
        result = run_flows(path)
        assert result.exit_code == 0 or (result.exit_code, result.stdout) == (1, "")
        assert result.exit_code == 0 or "not a pcap or pcapng file" in result.stderr
    assert len(result.stdout.splitlines()) >= 2


def export(config, intervals, src=ONE, collectors=("192.0.2.200",), start=NOW):
    """Frames of a router that exports every ten seconds."""
    with FlowExporter(config.site.network, ("127.0.0.1", 9)) as exporter:
        return [
            (end, udp_frame(datagram, src, dst=dst))
            for end in range(start - 10, start + intervals * INTERVAL_S + 30, 10)
            for datagram in exporter.datagrams(TM, end - 10, end, fine=True, now=end)
            for dst in collectors
        ]


def read(config, *paths):
    return {r.start - NOW: r.rows["bps"].tolist() for r in read_inputs(paths, config.site, config=config)}


@pytest.fixture
def config(tmp_path):
    section = {"exporters": [{"address": ONE, "covers": "*"}], "active_timeout": 10}
    return load_config(write_config(tmp_path, {"flow": section}), components=False)


WHOLE = TM.ravel().tolist()


def test_rotated_files_are_one_capture(tmp_path, config):
    frames = export(config, 3)
    second, first = write_frames(tmp_path / "x.pcap1", frames[31:]), write_frames(tmp_path / "x.pcap", frames[:31])
    assert read(config, second, first) == {0: WHOLE, 100: WHOLE, 200: WHOLE}


def test_export_to_two_collectors_counts_once(tmp_path, config):
    frames = export(config, 1, collectors=("192.0.2.200", "192.0.2.201"))
    assert read(config, write_frames(tmp_path / "x.pcap", frames)) == {0: WHOLE}


def to_ports(frames, *ports):
    """Each from a source port of its own, as a router's exporters are."""
    return [(time, frame[:34] + shorts(port, port) + frame[38:]) for time, frame in frames for port in ports]


@pytest.mark.parametrize("ports", [(9995, 2055), (9995,)])
def test_export_to_two_ports_of_one_host_counts_once(tmp_path, config, ports):
    assert read(config, write_frames(tmp_path / "x.pcap", to_ports(export(config, 1), *ports))) == {0: WHOLE}


def test_export_to_two_ports_that_the_config_does_not_name_is_refused(tmp_path, config):
    with pytest.raises(TmsrdError, match="ports 9995 and 9996"):
        read(config, write_frames(tmp_path / "x.pcap", to_ports(export(config, 1), 9995, 9996)))


def test_a_long_gap_is_skipped(tmp_path, config):
    frames = export(config, 1) + export(config, 1, start=NOW + 10**8)
    assert read(config, write_frames(tmp_path / "x.pcap", frames)) == {0: WHOLE, 10**8: WHOLE}


def test_a_short_capture_is_refused(tmp_path, config):
    with pytest.raises(TmsrdError, match="no interval of 100 s was observed whole"):
        read(config, write_frames(tmp_path / "x.pcap", export(config, 1)[:12]))


def test_with_no_flow_section_there_can_be_one_exporter(tmp_path):
    config = load_config(write_config(tmp_path, None), components=False)
    one = write_frames(tmp_path / "one.pcap", export(config, 1))
    assert read(config, one) == {0: WHOLE}
    with pytest.raises(TmsrdError, match="Say what each covers"):
        read(config, one, write_frames(tmp_path / "two.pcap", export(config, 1, src=TWO)))


def test_estimate_takes_a_capture(tmp_path, config):
    config.document.path.write_text(config.document.path.read_text() + "estimator: {use: gravity}\n")
    arguments = [
        write_frames(tmp_path / "x.pcapng", export(config, 1)),
        "-c",
        config.document.path,
        "-o",
        tmp_path / "o.npz",
    ]
    result = CliRunner().invoke(main, ["estimate", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    np.testing.assert_allclose(np.load(tmp_path / "o.npz")["tm"], [TM], rtol=1e-5)
