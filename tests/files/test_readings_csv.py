import unicodedata

import pytest
from small_site import NO_SELF_TRAFFIC, NOON, SITE, named

from tmsrd.errors import TmsrdError
from tmsrd.files import read_inputs

HEADER = "time,src,dst,kind,bps\n"
T = "2026-03-14T12:00:00Z"
CLEAN = f"""{HEADER}\
{T},west,north,demand,1234567.5
{T},Zürich,*,demand,2.125
2026-03-14T12:05:00Z,ams,core,link,1200
2026-03-14T12:05:00Z,NO,010,demand,0
"""
EXPECTED = [
    (0, "west", "north", "demand", "counter", 1234567.5, 0),
    (0, "Zürich", "*", "demand", "counter", 2.125, 0),
    (300, "ams", "core", "link", "counter", 1200, 0),
    (300, "NO", "010", "demand", "counter", 0, 0),
]
SEMICOLONS = CLEAN.replace(",", ";")


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


def with_dates(date, zone=""):
    return CLEAN.replace("2026-03-14T", date).replace("Z,", zone + ",")


@pytest.fixture
def read(tmp_path):
    def read(text, site=SITE, name="r.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return named(read_inputs([tmp_path / name], site))

    return read


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "mixed line ends, LF first": CLEAN.replace("\n", "\r\n").replace("\r\n", "\n", 2),
    "only the header with CRLF": CLEAN.replace("\n", "\r\n", 1),
    "only the header with LF": CLEAN.replace("\n", "\r\n").replace("\r\n", "\n", 1),
    "only the header with CR": CLEAN.replace("\n", "\r", 1),
    "line ends doubled on Windows": CLEAN.replace("\n", "\r\r\n"),
    "every kind of line end": "{}\r\n{}\r{}\n{}\r\r\n{}\n\r".format(*CLEAN.splitlines()),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1234567.5", '"1234567,5"').replace("2.125", '"2,125"'),
    "tabs": CLEAN.replace(",", "\t"),
    "capitals": CLEAN.upper(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "padded quotes": each_line(lambda line: '"' + line.replace(",", '",   "') + '"'),
    "padded": CLEAN.replace(",", " , "),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n   \n"),
    "title": "Traffic report\n\n" + CLEAN,
    "title with CRLF": ("Traffic report\n\n\n" + CLEAN).replace("\n", "\r\n"),
    "title padded with commas": "Traffic report,,,,\n,,,,\n" + CLEAN,
    "title of two lines": '"Traffic\nreport",,,,\n' + CLEAN,
    "title with a quote": 'The 19" racks\n' + CLEAN,
    "title that starts with a quote": '"Core" network\n' + CLEAN,
    "title with quotes after a comma": 'Report, "core", of "14,\n15" March\n' + CLEAN,
    "title of two lines after a space": 'Report, "core\nnetwork"\n' + CLEAN,
    "title after a byte-order mark": '\ufeff"Traffic\nreport"\n' + CLEAN,
    "blank first lines": "\n\n" + CLEAN,
    "blank first lines with CRLF": ("\n\n" + CLEAN).replace("\n", "\r\n"),
    "title with CR": ("Title\n\n" + CLEAN).replace("\n", "\r"),
    "title with other line ends": "Title\r\n\r\nMore\n\n" + CLEAN,
    "title with other line ends, LF first": "Title\n\nMore\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
    "Excel's sep line": "sep=;\n" + SEMICOLONS,
    "columns reversed": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "an empty last column": each_line(lambda line: line + ","),
    "an unnamed index column": each_line(lambda line: ("," if line[0] == "t" else "7,") + line),
    "a column of notes": each_line(lambda line: line + (",note" if line[0] == "t" else ',"one, ""two""\nthree"')),
    "empty kind": CLEAN.replace("demand", ""),
    "exponents": CLEAN.replace("1234567.5", "1.2345675E+06"),
    "Unix seconds": CLEAN.replace(T, str(NOON)),
    "an offset": CLEAN.replace(T, "2026-03-14T17:30:00+05:30"),
    "no zone": with_dates("2026-03-14 "),
    "day first": with_dates("14.03.2026 "),
    "month first": with_dates("3/14/26 ", " PM"),
    "month by name": with_dates("14-Mar-2026 ", " UTC"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_files_as_people_save_them_read_alike(read, text):
    assert read(text) == EXPECTED


FAULTS = {
    "unknown node": (f"{T},amz,*,demand,1", "src: the network has no node or group 'amz'. Did you mean 'ams'?"),
    "no dst": (f"{T},ams,,demand,1", "dst: the network has no node or group ''"),
    "router in a demand": (f"{T},ams,core,demand,1", "no node or group 'core'"),
    "group in a link": (f"{T},west,ams,link,1", "no router 'west'"),
    "link that is not there": (f"{T},ams,NO,link,1", "no link from 'ams' to 'NO'"),
    "unknown kind": (f"{T},ams,NO,pair,1", "kind 'pair' is unknown. It must be demand or link."),
    "negative": (f"{T},ams,NO,demand,-1", "bps '-1' is out of range"),
    "infinite": (f"{T},ams,NO,demand,inf", "bps 'inf' is out of range"),
    "too large for fp32": (f"{T},ams,NO,demand,1e39", "out of range"),
    "overflow": (f"{T},ams,NO,demand,1e999", "bps '1e999' is"),
    "a unit": (f"{T},ams,NO,demand,10 Mbps", "bps '10 Mbps' is not a number"),
    "spreadsheet error": (f"{T},ams,NO,demand,#DIV/0!", "is not a number"),
    "thousands": (f'{T},ams,NO,demand,"1,234,567"', "no thousands separator"),
    "thousands or decimals": (f'{T},ams,NO,demand,"1,234"', "bps '1,234' is ambiguous"),
    "unquoted decimal comma": (f"{T},ams,NO,demand,12,5", "don't match the header's 5 columns"),
    "short row": (f"{T},ams,NO", "don't match the header's 5 columns"),
    "open quote": (f'{T},"ams,NO,demand,1', "quote"),
    "off the grid": ("2026-03-14T12:01:00Z,ams,NO,demand,1", "12:01:00Z is not the start of an interval"),
    "milliseconds": (f"{NOON}000,ams,NO,demand,1", f"time '{NOON}000' is not a time"),
    "no such day": ("2026-02-30T12:00:00Z,ams,NO,demand,1", "is not a time"),
    "ambiguous date": ("03/04/2026 12:00,ams,NO,demand,1", "time '03/04/2026 12:00' is ambiguous"),
    "totals row": ("Total,,,,12", "time 'Total' is not a time"),
    "SQL": (f"{T},'); DROP TABLE seen; --,NO,demand,1", "DROP TABLE seen"),
}


@pytest.mark.parametrize(("row", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_with_its_line(read, row, message):
    with pytest.raises(TmsrdError) as caught:
        read(f"Title\n{CLEAN}\n,,,,\n{row}\n{T},ams,ams,demand,1\n")
    assert "r.csv:9: " in str(caught.value)
    assert message in str(caught.value)


BAD_FILES = {
    "empty": ("", "r.csv:1: the file is empty"),
    "header only": (HEADER, "there are no readings"),
    "only unknown rates": (f"{HEADER}{T},ams,NO,demand,\n", "there are no readings"),
    "no header": (CLEAN.removeprefix(HEADER), "r.csv:1: found no header"),
    "column missing": ("Title\n" + CLEAN.replace("bps", "mbps"), "r.csv:2: the header has no column 'bps'"),
    "column twice": (CLEAN.replace("kind", "bps"), "r.csv:1: the header has the column 'bps' twice"),
    "column misspelt": (CLEAN.replace("kind", "knid"), "r.csv:1: unknown column 'knid'. Rename it to 'kind'"),
    "type for kind": (CLEAN.replace("kind", "type"), "r.csv:1: unknown column 'type'. Rename it to 'kind'"),
    "Latin-1": (CLEAN.encode("latin-1"), "r.csv:3: this line is not UTF-8"),
    "Latin-1 under a title": (f"Title\n{CLEAN}".encode("latin-1"), "r.csv:4: this line is not UTF-8"),
    "UTF-16": (CLEAN.encode("utf-16"), "UTF-8"),
    "binary": (bytes(range(256)) * 50, "found no header"),
    "points in a file of semicolons": (SEMICOLONS.replace("1234567.5", "7"), "r.csv:3: bps '2.125' is ambiguous"),
    "points among decimal commas": (SEMICOLONS.replace("7.5", "7,5"), "r.csv:3: bps '2.125' is ambiguous"),
    "two date orders": (
        f"{HEADER}13/03/2026,ams,NO,,1\n14/03/2026,ams,NO,,1\n03/15/2026,ams,NO,,1\n",
        "r.csv:4: time '03/15/2026' has its day, month and year in another order",
    ),
    "line after a cell of two lines": (f'time,src,dst,bps,note\n{T},ams,NO,1,"a\nb"\n{T},ams,NO,-1,\n', "r.csv:4: "),
    "open quote in a note": (f'time,src,dst,bps,note\n{T},ams,NO,1,"a\n{T},NO,ams,1,b\n', "r.csv:2: not valid CSV"),
    "negative error": (f"time,src,dst,bps,error\n{T},ams,NO,1,-1\n", "r.csv:2: error '-1' is out of range"),
    "unknown origin": (f"time,src,dst,bps,origin\n{T},ams,NO,1,snmp\n", "must be counter or flow"),
}


@pytest.mark.parametrize(("text", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_refused(read, text, message):
    with pytest.raises(TmsrdError) as caught:
        read(text)
    assert message in str(caught.value)


@pytest.mark.parametrize("rate", ["", " ", '""', "NaN", "nan", "NA", "#N/A", "null"])
def test_an_unknown_rate_is_no_reading(read, rate):
    assert read(f"{CLEAN}{T},west,north,demand,{rate}\n2026-03-14T12:10:00Z,ams,NO,demand,{rate}\n") == EXPECTED


def test_rows_are_sorted_and_the_last_of_a_key_and_origin_wins(read):
    rows = [(300, "", 1, ""), (0, "flow", 2, 0.5), (0, "counter", 3, ""), (0, "flow", 4, 0.25)]
    text = "".join(f"{NOON + after},ams,NO,{origin},{bps},{error}\n" for after, origin, bps, error in rows)
    assert read("time,src,dst,origin,bps,error\n" + text) == [
        (0, "ams", "NO", "demand", "counter", 3, 0),
        (0, "ams", "NO", "demand", "flow", 4, 0.25),
        (300, "ams", "NO", "demand", "counter", 1, 0),
    ]


@pytest.mark.parametrize("ends", ["ams,ams", "north,north", "NO,north"])
def test_self_traffic_must_be_zero_where_there_is_none(read, ends):
    assert len(read(f"{HEADER}{T},{ends},demand,0\n{T},west,west,demand,5\n", NO_SELF_TRAFFIC)) == 2
    with pytest.raises(TmsrdError, match=r"r\.csv:2: .* `self_traffic: false`"):
        read(f"{HEADER}{T},{ends},demand,5\n", NO_SELF_TRAFFIC)


@pytest.mark.parametrize("name", ["r*.csv", "r[1].csv", "r?.csv", "it's; --.CSV", "time=5.csv"])
def test_a_file_name_is_no_pattern(read, tmp_path, name):
    (tmp_path / "r1.csv").write_text(f"{HEADER}{T},ams,ams,demand,99\n")
    assert read(CLEAN, name=name) == EXPECTED


def test_a_file_of_many_buffers_keeps_its_order_and_lines(read):
    count = 400_000
    rows = "".join(f"{NOON + index % 70_000 * 300},ams,NO,demand,{index}\n" for index in range(count))
    assert sorted(reading[5] for reading in read(HEADER + rows)) == list(range(count - 70_000, count))
    with pytest.raises(TmsrdError, match=rf"r\.csv:{count + 2}: "):
        read(f"{HEADER}{rows}{T},ams,NO,demand,-1\n")
