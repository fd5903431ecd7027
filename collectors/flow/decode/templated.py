"""NetFlow v9 and IPFIX, whose records are read by the templates and rates that came before them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ..batch import Batch, Floats, Ints
from ..faults import Fault
from ..flows import Flows
from . import elements as ie
from .exporter import IPFIX, MAX_DOMAINS, V9, Exporter, Stream, remember
from .records import OCTETS, PACKETS, by_ip_version, has_ends, has_octets, read_columns
from .sampling import RATE_ELEMENTS, announcements, said_to_be_sampled, stated_rates
from .sets import HEADER_OCTETS, Sets, find_sets
from .templates import (
    FIRST_DATA_SET,
    IPFIX_OPTIONS,
    IPFIX_TEMPLATES,
    V9_OPTIONS,
    V9_TEMPLATES,
    Table,
    Template,
    read_templates,
)
from .times import Clocks, spans
from .totals import Totals

MAX_RECORDS_AT_ONCE = 100_000  # bounds the memory that a batch of tiny records can take
MAX_CHANGES = 32  # of templates and rates that are in use, by one exporter in one batch
TEMPLATE_SETS = {V9: (V9_TEMPLATES, V9_OPTIONS), IPFIX: (IPFIX_TEMPLATES, IPFIX_OPTIONS)}


@lru_cache(maxsize=64)  # most template sets repeat an earlier one
def _definitions(set_id: int, body: bytes) -> list[tuple[int, Template | None]]:
    return list(read_templates(set_id, body))


@dataclass
class TemplatedBatch:
    """The decoding of one batch of one version.

    Sets apply in order, but numpy needs many at once. So the records are read in one go up to each point
    at which a template or a rate *changes*, which is rare.
    """

    version: int
    batch: Batch
    streams: Sequence[Stream]
    hold: Callable[[Stream, bytes, int, Fault], None]
    totals: Totals | None
    last_chance: bool = False  # give the records whose rate is unknown, instead of holding them
    learned: set[Exporter] = field(default_factory=set)  # those whose held sets may now be readable

    def __post_init__(self) -> None:
        self._changes: Counter[Exporter] = Counter()
        self._sets, self._broken = find_sets(self.batch, self.version)
        self.records = np.zeros(len(self.batch), np.int64)  # for each datagram, as are the next two
        self.options_records = np.zeros(len(self.batch), np.int64)
        self.unread = np.zeros(len(self.batch), bool)

    def flows(self) -> Iterator[Flows]:
        self.unread |= self._broken
        sets = self._sets
        for source in self.batch.source[self._broken].tolist():
            self.streams[source].malformed()
        done = 0
        for index in np.flatnonzero(np.isin(sets.key & 0xFFFF, TEMPLATE_SETS[self.version])).tolist():
            stream, set_id = self._source(sets.key[index])
            exporter = stream.exporter
            for template_id, template in _definitions(set_id, self.batch.octets(sets.start[index], sets.stop[index])):
                old = exporter.templates.get((stream.session, template_id))
                in_use = old and old != template and template_id in sets.key[done:index] & 0xFFFF
                if in_use and self._may_change(exporter):
                    yield from self._apply_options(sets[done:index])
                    done = index
                exporter.define((stream.session, template_id), template)
                if not template:
                    exporter.fault(Fault.MALFORMED)
                elif old != template:
                    announces = template.options and not template.places.keys().isdisjoint(RATE_ELEMENTS)
                    exporter.rates[self.version].promised |= announces
                    self.learned.add(exporter)
        yield from self._apply_options(sets[done:])

    def _may_change(self, exporter: Exporter) -> bool:
        """Each change costs as much as hundreds of datagrams, so one exporter's flapping could starve the others."""
        self._changes[exporter] += 1
        if too_many := self._changes[exporter] > MAX_CHANGES:
            exporter.fault(Fault.FLAPPING)
            exporter.upsets += 1
        return not too_many

    def _source(self, key: int) -> tuple[Stream, int]:
        return self.streams[key >> 16], int(key & 0xFFFF)

    def _by_template(self, sets: Sets) -> tuple[list[Template | None], Ints]:
        """The distinct templates, and the index of each set's. Exporters of one make share theirs."""
        keys, inverse = np.unique(sets.key, return_inverse=True)
        numbers: dict[Template | None, int] = {}
        found = (stream.exporter.templates.get((stream.session, id)) for stream, id in map(self._source, keys.tolist()))
        number = np.array([numbers.setdefault(template, len(numbers)) for template in found], np.int64)
        return list(numbers), number[inverse]

    def _apply_options(self, sets: Sets) -> Iterator[Flows]:
        sets = sets[sets.key & 0xFFFF >= FIRST_DATA_SET]
        templates, number = self._by_template(sets)
        done = 0
        for index in np.flatnonzero(np.array([bool(t and t.options) for t in templates], bool)[number]).tolist():
            template, (stream, _) = templates[number[index]], self._source(sets.key[index])
            assert template
            exporter, domain = stream.exporter, stream.session[1]
            count, rates, boot_ms = _options(template, self.batch.octets(sets.start[index], sets.stop[index]))
            self.options_records[sets.datagram[index]] += count
            changes = any(exporter.rates[self.version].get(scope, domain) not in (None, rate) for scope, rate in rates)
            if changes and self._may_change(exporter):
                yield from self._read(sets[done:index], templates, number[done:index])
                done = index
            for scope, rate in rates:
                if exporter.rates[self.version].get(scope, domain) != rate:
                    self._learn(exporter, scope, domain, rate)
            if boot_ms:
                remember(exporter.boot_ms, domain, boot_ms, MAX_DOMAINS)
        yield from self._read(sets[done:], templates, number[done:])

    def _learn(self, exporter: Exporter, scope: tuple[int, int], domain: int, rate: float) -> None:
        if not exporter.rates[self.version].learn(scope, domain, rate):
            exporter.fault(Fault.OVER_LIMIT)
        if exporter.rates[self.version].assumed_one and rate > 1:  # what was counted so far is too low
            exporter.rates[self.version].assumed_one = False
            exporter.upsets += 1
        self.learned.add(exporter)

    def _read(self, sets: Sets, templates: list[Template | None], number: Ints) -> Iterator[Flows]:
        for index in np.flatnonzero(np.bincount(number)).tolist():
            template, own = templates[index], sets[number == index]
            if not template:
                self.unread[own.datagram] = True
                self._hold(own[~self._broken[own.datagram]], Fault.NO_TEMPLATE)
            elif not template.options:
                piece = np.cumsum(own.stop - own.start) // (template.least_size * MAX_RECORDS_AT_ONCE)
                for part in np.split(np.arange(len(own)), np.flatnonzero(np.diff(piece)) + 1):
                    yield from self._read_records(own[part], template)

    def _read_records(self, sets: Sets, template: Template) -> Iterator[Flows]:
        table, counts = template.cut(self.batch, sets.start, sets.stop)
        np.add.at(self.records, sets.datagram, counts)
        if not has_ends(table):
            self._ignore(sets, counts * table.has(*OCTETS), Fault.NO_ENDS)
            return
        if self.totals and not has_octets(table):  # events, as of NAT, which must not pass for an idle network
            self._ignore(sets, counts * table.has(*PACKETS, ie.LAYER_2_OCTETS), Fault.NO_OCTETS)
            return
        if not len(table):
            return
        rate = self._rates(table, sets, counts)
        if not self.last_chance and np.isnan(rate).any():
            waiting = np.zeros(len(sets), bool)
            waiting[np.repeat(np.arange(len(sets)), counts)[np.isnan(rate)]] = True
            self._hold(sets[waiting], Fault.NO_RATE)
            ready = np.repeat(~waiting, counts)
            table, rate, sets, counts = (
                Table(template, table.rows[ready]),
                rate[ready],
                sets[~waiting],
                counts[~waiting],
            )
            if not len(table):
                return
        exporter = np.array([stream.exporter.index for stream in self.streams])[sets.key >> 16]
        times = spans(table, self._clocks(sets), counts)
        flows = read_columns(table, self.version, np.repeat(exporter, counts), rate, *times)
        yield from by_ip_version(table, self.totals.deltas(table, flows) if self.totals else flows)

    def _ignore(self, sets: Sets, counts: Ints, fault: Fault) -> None:
        for source, count in zip((sets.key >> 16).tolist(), counts.tolist(), strict=True):
            self.streams[source].exporter.fault(fault, count)

    def _hold(self, sets: Sets, fault: Fault) -> None:
        batch = self.batch
        for datagram, start, stop in zip(sets.datagram.tolist(), sets.start.tolist(), sets.stop.tolist(), strict=True):
            header = bytearray(batch.octets(batch.start[datagram], batch.start[datagram] + HEADER_OCTETS[self.version]))
            body = batch.octets(start - 4, start - 2) + (stop - start + 4).to_bytes(2) + batch.octets(start, stop)
            header[2:4] = (len(header) + len(body)).to_bytes(2)
            self.hold(
                self.streams[batch.source[datagram]], bytes(header) + body, int(batch.arrival_ms[datagram]), fault
            )

    def _clocks(self, sets: Sets) -> Clocks:
        at, arrival_ms = self.batch.start[sets.datagram], self.batch.arrival_ms[sets.datagram]
        if self.version == V9:
            return Clocks(self.batch.u32(at + 8) * 1000, arrival_ms, self.batch.u32(at + 4))
        export_ms = self.batch.u32(at + 4) * 1000
        boot_ms = np.array([stream.exporter.boot_ms.get(stream.session[1], 0) for stream in self.streams])
        boot_ms = boot_ms[sets.key >> 16]
        return Clocks(export_ms, arrival_ms, np.where(boot_ms > 0, (export_ms - boot_ms) % 2**32, -1))

    def _rates(self, table: Table, sets: Sets, counts: Ints) -> Floats:
        """For each record: the config's rate, else its own, else the one announced for it."""
        elements = [ie.SELECTOR_ID, ie.SAMPLER_ID]
        elements += [ie.INGRESS_INTERFACE] * any(
            stream.exporter.rates[self.version].by_interface for stream in self.streams
        )
        ids = {element: column for element in elements if (column := table.ints(element)) is not None}
        stated, sampled = stated_rates(table), said_to_be_sampled(table)
        if not ids and stated is None and sampled is None:
            distinct, index = np.unique(sets.key[counts > 0], return_inverse=True)
            by_key = np.array([self._rate(key, False, False, []) for key in distinct.tolist()])
            return np.repeat(by_key[index], counts[counts > 0])
        has_own = np.zeros(len(table), bool) if stated is None else ~np.isnan(stated)
        sampled = np.zeros(len(table), bool) if sampled is None else sampled
        columns = np.stack([np.repeat(sets.key, counts), has_own, sampled, *ids.values()])
        first = np.flatnonzero(np.append(True, (columns[:, 1:] != columns[:, :-1]).any(axis=0)))
        runs, sizes = columns[:, first].tolist(), np.diff(first, append=len(table))  # of like records
        keys = list(zip(*runs, strict=True))
        found = {run: self._rate(run[0], run[1], run[2], list(zip(ids, run[3:], strict=True))) for run in set(keys)}
        rates = np.repeat([found[run] for run in keys], sizes)
        return rates if stated is None else np.where(rates == 0, stated, rates)

    def _rate(self, key: int, has_own: bool, sampled: bool, scopes: list[tuple[int, int]]) -> float:
        """The rate of some records, or zero if it is the one that they state themselves."""
        stream, template_id = self._source(key)
        if stream.exporter.sampling_rate or has_own:
            return stream.exporter.sampling_rate or 0.0
        rates = stream.exporter.rates[self.version]
        return rates.rate_of(stream.session[1], [*scopes, (ie.TEMPLATE_ID, template_id)], sampled)


@lru_cache(maxsize=64)
def _options(template: Template, body: bytes) -> tuple[int, list[tuple[tuple[int, int], float]], int]:
    """Of an options set: how many records it has, the rates that it announces, and when its exporter booted."""
    batch = Batch.of([body], [0], [0])
    table, _ = template.cut(batch, batch.start, batch.stop)
    boot_ms = table.ints(ie.BOOT_MS)
    return len(table), list(announcements(table)), int(boot_ms[-1]) if boot_ms is not None and len(table) else 0
