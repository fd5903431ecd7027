"""Templates: reading their definitions (RFC 3954, RFC 7011), and cutting records out of sets by them."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..batch import Batch, Floats, Ints
from ..flows import Addresses
from . import elements as ie

VARIABLE = 65535
V9_TEMPLATES, V9_OPTIONS, IPFIX_TEMPLATES, IPFIX_OPTIONS = 0, 1, 2, 3
FIRST_DATA_SET = 256
V9_SCOPES = {2: ie.INGRESS_INTERFACE, 5: ie.TEMPLATE_ID}  # v9 numbers its scopes apart from its fields
FRAME_OCTETS = 128  # kept of a sampled frame


@dataclass(frozen=True)
class Template:
    fields: tuple[tuple[int, int], ...]  # element and width
    options: bool = False

    @cached_property
    def _kept(self) -> list[int]:
        """The width of each field in a cut-out record, which leaves out what is of variable length."""
        return [
            width if width != VARIABLE else FRAME_OCTETS * (element == ie.FRAME_SECTION)
            for element, width in self.fields
        ]

    @cached_property
    def size(self) -> int:
        return sum(self._kept)

    @cached_property
    def least_size(self) -> int:
        """Of a record on the wire."""
        return sum(1 if width == VARIABLE else width for _, width in self.fields)

    @cached_property
    def variable(self) -> bool:
        return any(width == VARIABLE for _, width in self.fields)

    @cached_property
    def places(self) -> dict[int, tuple[int, int]]:
        """The offset and width of each element. Of one that is repeated, as for a tunnel, the first."""
        places: dict[int, tuple[int, int]] = {}
        offset = 0
        for (element, _), width in zip(self.fields, self._kept, strict=True):
            if width:
                places.setdefault(element, (offset, width))
            offset += width
        return places

    @cached_property
    def _runs(self) -> list[tuple[int, int | None]]:
        """Fixed widths, each followed by a variable field and how much is kept of it, or by None at the end."""
        runs: list[tuple[int, int | None]] = []
        fixed = 0
        for (_, width), kept in zip(self.fields, self._kept, strict=True):
            if width == VARIABLE:
                runs.append((fixed, kept))
            fixed = 0 if width == VARIABLE else fixed + width
        return [*runs, (fixed, None)]

    def cut(self, batch: Batch, start: Ints, stop: Ints) -> tuple["Table", Ints]:
        """The records of the sets whose bodies lie at `start` to `stop`, and how many each set has."""
        if self.variable:
            sets = [list(self._walk(batch.octets(*span))) for span in zip(start.tolist(), stop.tolist(), strict=True)]
            counts = np.array([len(records) for records in sets], np.int64)
            rows = np.frombuffer(b"".join(record for records in sets for record in records), np.uint8)
        elif (counts := (stop - start) // self.size).any():
            first = start - (np.cumsum(counts) - counts) * self.size
            at = np.repeat(first, counts) + np.arange(0, counts.sum() * self.size, self.size)
            rows = batch.gather(f"V{self.size}", at).view(np.uint8)
        else:
            rows = np.empty(0, np.uint8)
        return Table(self, rows.reshape(-1, self.size)), counts

    def _walk(self, body: bytes) -> Iterator[bytes]:
        at, padding = 0, len(body.rstrip(b"\0"))
        while at < padding:
            record = b""
            for fixed, kept in self._runs:
                record += body[at : at + fixed]
                at += fixed
                if kept is not None:
                    if at >= len(body):
                        return
                    at, width = at + 1, body[at]
                    if width == 255:  # RFC 7011, section 7
                        at, width = at + 2, int.from_bytes(body[at : at + 2])
                    record += body[at : at + min(width, kept)].ljust(kept, b"\0")
                    at += width
            if at <= len(body):
                yield record


@dataclass(frozen=True)
class Table:
    """Records of one template. Each getter takes elements in order of preference, and gives None if all are absent."""

    template: Template
    rows: NDArray[np.uint8]  # [records, template.size]

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, *elements: int) -> bool:
        return any(element in self.template.places for element in elements)

    def raw(self, *elements: int, widths: range = range(1, VARIABLE)) -> NDArray[np.uint8] | None:
        for element in elements:
            offset, width = self.template.places.get(element, (0, 0))
            if width in widths:
                return self.rows[:, offset : offset + width]
        return None

    def unsigned(self, *elements: int) -> NDArray[Any] | None:
        """As on the wire, in whatever width the template gives (RFC 7011, section 6.2)."""
        raw = self.raw(*elements, widths=range(1, 9))
        if raw is None:
            return None
        if raw.shape[1] not in (1, 2, 4, 8):
            raw = np.pad(raw, ((0, 0), (8 - raw.shape[1], 0)))
        return raw.view(f">u{raw.shape[1]}")[:, 0]

    def ints(self, *elements: int) -> Ints | None:
        column = self.unsigned(*elements)
        return None if column is None else column.astype(np.int64)

    def floats(self, *elements: int) -> Floats | None:
        column = self.unsigned(*elements)
        return None if column is None else column.astype(np.float64)

    def addresses(self, ip_version: int, *elements: int) -> Addresses | None:
        raw = self.raw(*elements, widths=range(4, 5) if ip_version == 4 else range(16, 17))
        if raw is None:
            return None
        return raw.view(">u4")[:, 0].astype(np.uint32) if ip_version == 4 else raw.view("S16")[:, 0].copy()


def read_templates(set_id: int, body: bytes) -> Iterator[tuple[int, Template | None]]:
    """Each id that a template set defines. A definition that cannot be used gives None, and ends the set."""
    at = 0
    while at + 4 <= len(body):
        template_id, count = struct.unpack_from("!HH", body, at)
        at += 4
        if template_id < FIRST_DATA_SET:
            return  # padding, or a withdrawal of all
        if count == 0 and set_id != V9_OPTIONS:
            continue  # a withdrawal, which over UDP is to be ignored (RFC 7011, section 8.4)
        try:
            template, at = _read_fields(set_id, body, at, count)
        except struct.error:
            yield template_id, None
            return
        yield template_id, template if template.size else None


def _read_fields(set_id: int, body: bytes, at: int, count: int) -> tuple[Template, int]:
    v9_scopes = 0
    if set_id == V9_OPTIONS:  # here the counts are of octets
        v9_scopes = count // 4
        count = v9_scopes + struct.unpack_from("!H", body, at)[0] // 4
    options = set_id in (V9_OPTIONS, IPFIX_OPTIONS)
    at += 2 * options
    fields = []
    for index in range(count):
        element, width = struct.unpack_from("!HH", body, at)
        at += 4
        if index < v9_scopes:
            element = V9_SCOPES.get(element, ie.IGNORED)
        elif element & 0x8000 and set_id >= IPFIX_TEMPLATES:
            (enterprise,) = struct.unpack_from("!I", body, at)
            at += 4
            element = ie.REVERSE + (element & 0x7FFF) if enterprise == ie.REVERSE_ENTERPRISE else ie.IGNORED
        fields.append((element, width))
    if fields.count((ie.FRAME_SECTION, VARIABLE)) > 1:
        raise struct.error("each would be padded to FRAME_OCTETS")
    return Template(tuple(fields), options), at
