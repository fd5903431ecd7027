"""Writes SNDlib XML, which holds one matrix a file."""

from collections.abc import Iterator
from datetime import UTC, datetime
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from tmsrd.files.matrix import Matrix, is_exact

NOT_MEASURED = "tmsrd, not a measurement"  # how the `origin` of an estimate or a statistic starts
NODES_IN_A_LINE = 8


def file_name(matrix: Matrix) -> str:
    return f"demandMatrix-{_granularity(matrix)}-{_time(matrix)}.xml"


def sndlib_lines(matrix: Matrix) -> Iterator[bytes]:
    """A demand that is left out reads as zero, so a node with unknown pairs is left out whole."""
    listed = _known_nodes(matrix)
    head = f"""\
<?xml version="1.0" encoding="UTF-8"?>
<network xmlns="http://sndlib.zib.de/network" version="1.0">
 <meta>
  <granularity>{_granularity(matrix)}</granularity>
  <time>{_time(matrix)}</time>
  <unit>MBITPERSEC</unit>
  <origin>{escape(_origin(matrix, listed))}</origin>
 </meta>
 <networkStructure>
  <nodes coordinatesType="pixel">
"""
    yield head.encode()
    for node in listed:
        y, x = divmod(node, NODES_IN_A_LINE)  # the format needs a place for each
        place = f"<coordinates><x>{100 * x}</x><y>{100 * y}</y></coordinates>"
        yield f"   <node id={quoteattr(matrix.nodes[node])}>{place}</node>\n".encode()
    yield b"  </nodes>\n  <links>\n  </links>\n </networkStructure>\n <demands>\n"
    names = [escape(name) for name in matrix.nodes]
    for src in listed:
        mark = "" if matrix.validated[src] else "<!-- not validated -->"
        mbps = (matrix.tm[src].astype(float) / 1e6).tolist()
        yield "".join(
            f'  <demand id="D{src}_{dst}"><source>{names[src]}</source><target>{names[dst]}</target>'
            f"<demandValue>{mbps[dst]:.9g}</demandValue></demand>{mark}\n"
            for dst in listed
            if mbps[dst] or dst != src
        ).encode()
    yield b" </demands>\n</network>\n"


def _known_nodes(matrix: Matrix) -> list[int]:
    unknown, listed = np.isnan(matrix.tm), np.ones(len(matrix.nodes), bool)
    while unknown.any():
        worst = np.argmax(unknown.sum(axis=0) + unknown.sum(axis=1))
        listed[worst] = unknown[worst] = unknown[:, worst] = False
    return np.flatnonzero(listed).tolist()


def _origin(matrix: Matrix, listed: list[int]) -> str:
    if is_exact(matrix.tm, matrix.low, matrix.high):
        return "tmsrd, measured"
    kind = (
        "an estimate" if matrix.coverage is None else f"a statistic, with {matrix.coverage.max():.1%} of its intervals"
    )
    unsure = [matrix.nodes[node] for node in listed if not matrix.validated[node]]
    return f"{NOT_MEASURED}: {kind}" + (f". Not validated, from: {', '.join(unsure)}" if unsure else "")


def _granularity(matrix: Matrix) -> str:
    seconds = matrix.end - matrix.start
    return f"{seconds}s" if seconds % 60 else f"{seconds // 60}min"


def _time(matrix: Matrix) -> str:
    has_seconds = matrix.start % 60 or matrix.end % 60
    return datetime.fromtimestamp(matrix.start, UTC).strftime("%Y%m%d-%H%M%S" if has_seconds else "%Y%m%d-%H%M")
