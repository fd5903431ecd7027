import shutil

import numpy as np
import pytest
from small_site import NOON, SITE, named

from tmsrd.components import Site
from tmsrd.errors import TmsrdError
from tmsrd.files import read_inputs
from tmsrd.files.outline import outline
from tmsrd.network import Network

TOTEM = """\
<?xml version="1.0" encoding="UTF-8"?>
<TrafficMatrixFile>
  <info>
    <date>2026-03-14T12:00:00</date><duration>300</duration>
    <units><unit type="delay" value="ms"/><unit type="bandwidth" value="kbps"/></units>
  </info>
  <IntraTM><src id="ams"><dst id="Zürich">2500</dst></src></IntraTM>
</TrafficMatrixFile>"""
DEMAND = "<demand><source>ams</source><target>Zürich</target><demandValue> 2.5 </demandValue></demand>"
SNDLIB = f"""\
<?xml version="1.0" encoding="UTF-8"?>
<network xmlns="http://sndlib.zib.de/network" version="1.0">
  <meta><granularity>5min</granularity><time>20260314-1200</time><unit>MBITPERSEC</unit></meta>
  <networkStructure><nodes><node id="Zürich"/><node id="ams"/></nodes><links/></networkStructure>
  <demands>{DEMAND}</demands>
</network>"""
EXPECTED = [(0, "ams", "ams", 0), (0, "ams", "Zürich", 2.5e6), (0, "Zürich", "ams", 0), (0, "Zürich", "Zürich", 0)]


@pytest.fixture
def read(tmp_path):
    def read(*texts):
        for index, text in enumerate(texts):
            (tmp_path / f"{index}.xml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [(*row[:3], row[5]) for row in named(read_inputs([tmp_path], SITE))]

    return read


SAME = {
    "TOTEM": [TOTEM],
    "SNDlib": [SNDLIB],
    "gigabits": [TOTEM.replace("kbps", "Gbps").replace("2500", "2.5e-3")],
    "kilobits": [SNDLIB.replace("MBIT", "KBIT").replace("2.5", "2500")],
    "an offset": [TOTEM.replace("12:00:00", "13:00:00+01:00")],
    "Latin-1": [SNDLIB.replace("UTF-8", "ISO-8859-1").encode("latin-1")],
    "a byte-order mark and CRLF": ["\ufeff" + TOTEM.replace("\n", "\r\n")],
    "two demands for a pair": [SNDLIB.replace(DEMAND, DEMAND.replace("2.5", "1.25") * 2)],
    "an empty matrix is missing": [SNDLIB, SNDLIB.replace(DEMAND, "").replace("-1200", "-1205")],
    "and replaces nothing": [SNDLIB, SNDLIB.replace(DEMAND, "")],
    "the later file wins": [TOTEM.replace("2500", "1"), TOTEM],
    "beside a topology": ["<domain><topology/></domain>", TOTEM],
    "minutes are averaged": [
        SNDLIB.replace("5min", "1min").replace("1200", f"120{minute}").replace("2.5", f"{minute + 0.5}")
        for minute in range(7)
    ],
}


@pytest.mark.parametrize("texts", SAME.values(), ids=SAME)
def test_matrices_read_alike(read, texts):
    assert read(*texts) == EXPECTED


LAUGHS = "".join(f'<!ENTITY e{level} "{f"&e{level - 1};" * 10}">' for level in range(1, 12))
FAULTS = {
    "an entity bomb": (f'<!DOCTYPE network [<!ENTITY e0 "ha">{LAUGHS}]><network>&e11;</network>', "DOCTYPE is unsafe"),
    "an outside entity": ('<!DOCTYPE a [<!ENTITY e SYSTEM "1.xml">]><a>&e;</a>', "0.xml:1: a DOCTYPE"),
    "cut short": (TOTEM[:-30], "0.xml:7: not valid XML"),
    "empty": ("", "not valid XML"),
    "an unknown encoding": (TOTEM.replace("UTF-8", "EBCDIC-9"), "not valid XML"),
    "another kind": ("<html/>", "the root is <html>"),
    "only a topology": ("<domain/>", "there are no readings"),
    "no unit": (TOTEM.replace("bandwidth", "other"), "the unit '' is unknown"),
    "an unknown unit": (SNDLIB.replace("MBITPERSEC", "ERLANG"), "the unit 'ERLANG' is unknown"),
    "no time": (TOTEM.replace("date>", "day>"), "<date> '' is not a time"),
    "a year": (SNDLIB.replace("20260314-1200", "2026"), "is a year or a month"),
    "a month long": (SNDLIB.replace("5min", "1month"), "<granularity> '1month' is not the length"),
    "coarser": (SNDLIB.replace("5min", "15min"), "900 s apart, but the config's `interval` is 300 s"),
    "off the grid": (SNDLIB.replace("1200", "1201"), "is not the start of an interval"),
    "negative": (TOTEM.replace("2500", "-1"), "from 'ams' to 'Zürich': '-1' is not a rate"),
    "a decimal comma": (SNDLIB.replace("2.5", "2,5"), "'2,5' is not a rate"),
    "not a number": (TOTEM.replace("2500", "NaN"), "'NaN' is not a rate"),
    "an unlisted node": (SNDLIB.replace("<source>ams", "<source>NO"), "names 'NO', which is not among the <nodes>"),
    "an unknown node": (TOTEM.replace("ams", "amz"), "no node 'amz'. Did you mean 'ams'?"),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(TmsrdError) as caught:
        read(text)
    assert message in str(caught.value)


def site_of(paths):
    found = outline(paths)
    return Site("test", found.step_s, Network(found.nodes, found.nodes, found.self_traffic))


ORIGINALS = {
    "TOTEM": ("[It]*", "geant", slice(3)),
    "SNDlib": ("*abilene*", "abilene", slice(5, 6)),
}


@pytest.mark.parametrize(("pattern", "name", "frames"), ORIGINALS.values(), ids=ORIGINALS)
def test_the_originals_give_the_published_series(shared, tmp_path, pattern, name, frames):
    for path in (shared / "data" / "formats").glob(pattern):
        shutil.copyfile(path, tmp_path / path.name)
    history = read_inputs([tmp_path], site_of([tmp_path]))
    with np.load(shared / "data" / f"{name}.npz") as series:
        expected = series["tm"][frames]
    np.testing.assert_allclose([r.rows["bps"] for r in history], expected.reshape(len(expected), -1), rtol=1e-6)
    np.testing.assert_allclose(outline([tmp_path]).mean, expected.mean(0), rtol=1e-6)


def test_the_empty_matrix_of_sndlib_is_missing(shared):
    paths = sorted((shared / "data" / "formats").glob("*geant*"))
    assert len(paths) == 2
    assert read_inputs(paths, site_of(paths)).starts.astype("M8[s]").astype(str).tolist() == ["2005-05-04T16:15:00"]


def test_an_outline_of_readings_tells_nodes_from_groups(tmp_path):
    rows = [f"{NOON},{src},{dst},,{bps}" for src, dst, bps in [*zip("bbaacc", "acbcab", range(1, 7), strict=True)]]
    rows += [f"{NOON + 300},{row}" for row in ("west,east,,9", "b,*,,3", "b,core,link,4", "b,a,,3")]
    (tmp_path / "r.csv").write_text("\n".join(["time,src,dst,kind,bps", *rows]))
    found = outline([tmp_path / "r.csv"])
    assert (found.nodes, found.step_s, found.self_traffic) == (("b", "a", "c"), 300, False)
    np.testing.assert_array_equal(found.mean, [[np.nan, 2, 2], [3, np.nan, 4], [6, 5, np.nan]])
