"""Sampling rates: the ways in which they are stated, and which records an announced one applies to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..batch import Floats, Mask
from . import elements as ie
from .templates import Table

MAX_RATE = 2**32
MAX_RATES = 16384  # for each exporter and protocol
RATE_ELEMENTS = (
    *(ie.SAMPLING_INTERVAL, ie.SAMPLER_INTERVAL, ie.PACKET_INTERVAL, ie.PACKET_SPACE),
    *(ie.SAMPLING_POPULATION, ie.SAMPLING_PROBABILITY, ie.TIME_SPACE),
)
LAST_SAMPLING_ALGORITHM = 4  # zero is none, and those above are filters (RFC 5477, section 8.2.1)
# What an announcement may be limited to, the narrowest first.
SCOPES = (ie.SELECTOR_ID, ie.SAMPLER_ID, ie.INGRESS_INTERFACE, ie.TEMPLATE_ID)
Scope = tuple[int, int]  # one of SCOPES, and its value
EVERYTHING: Scope = (0, 0)


def stated_rates(table: Table) -> Floats | None:
    """The rate that each record states, or NaN. Exporters send zero for the ways that they do not use."""
    if not table.has(*RATE_ELEMENTS):
        return None
    rates = np.full(len(table), np.nan)
    with np.errstate(all="ignore"):
        for way in _ways(table):
            rates = np.where(~(rates > 1) & (way >= 1) & (way <= MAX_RATE), way, rates)
    return rates


def _ways(table: Table) -> Iterator[Floats]:
    def column(element: int) -> Floats:
        values = table.floats(element)
        return np.full(len(table), np.nan) if values is None else values

    yield column(ie.SAMPLING_INTERVAL)
    yield column(ie.SAMPLER_INTERVAL)
    if table.has(ie.PACKET_SPACE):  # RFC 5477, section 8.2
        yield 1 + column(ie.PACKET_SPACE) / column(ie.PACKET_INTERVAL)
    if table.has(ie.SAMPLING_POPULATION):
        yield column(ie.SAMPLING_POPULATION) / column(ie.SAMPLING_SIZE)
    if table.has(ie.TIME_SPACE):
        yield 1 + column(ie.TIME_SPACE) / column(ie.TIME_INTERVAL)
    if (raw := table.raw(ie.SAMPLING_PROBABILITY, widths=range(4, 9, 4))) is not None:
        yield 1 / raw.view(f">f{raw.shape[1]}")[:, 0].astype(np.float64)
    if not table.has(ie.PACKET_SPACE, ie.SAMPLING_POPULATION):  # alone, it can only mean 1 in N
        yield column(ie.PACKET_INTERVAL)


def said_to_be_sampled(table: Table) -> Mask | None:
    """Which records name a way of sampling. Those with a field for the rate are judged by that field alone."""
    algorithm = table.ints(ie.SELECTOR_ALGORITHM, ie.SAMPLING_ALGORITHM, ie.SAMPLER_MODE)
    if algorithm is None or table.has(*RATE_ELEMENTS):
        return None
    return (algorithm > 0) & (algorithm <= LAST_SAMPLING_ALGORITHM)


def announcements(table: Table) -> Iterator[tuple[Scope, float]]:
    """The rates in options records."""
    rates = stated_rates(table)
    if rates is None:
        return
    if (interval := table.floats(ie.SAMPLING_INTERVAL)) is not None:
        rates[np.isnan(rates) & (interval == 0)] = 1
    ids = [(element, values.tolist()) for element in SCOPES if (values := table.ints(element)) is not None]
    for row, rate in enumerate(rates.tolist()):
        scopes = [(element, values[row]) for element, values in ids]
        if not math.isnan(rate):
            # An interface or a template of zero is how some exporters say "all".
            yield next((scope for scope in scopes if scope[1] or is_sampler(scope)), EVERYTHING), rate


def is_sampler(scope: Scope) -> bool:
    return scope[0] in (ie.SELECTOR_ID, ie.SAMPLER_ID)


@dataclass
class Rates:
    """What one exporter has announced in one protocol. Its other may be sampled at another rate."""

    known: dict[Scope, dict[int, float]] = field(default_factory=dict)  # then by domain
    count: int = 0
    promised: bool = False  # it has sent a template for announcements
    assumed_one: bool = False  # records were taken as unsampled, for want of any word on it
    by_interface: bool = False

    def get(self, scope: Scope, domain: int) -> float | None:
        return self.known.get(_plain(scope), {}).get(domain)

    def learn(self, scope: Scope, domain: int, rate: float) -> bool:
        """Say whether there was room."""
        self.count += self.get(scope, domain) is None
        if room := self.count <= MAX_RATES:
            self.known.setdefault(_plain(scope), {})[domain] = rate
            self.by_interface |= scope[0] == ie.INGRESS_INTERFACE
        else:
            self.count -= 1
        return room

    def rate_of(self, domain: int, scopes: list[Scope], sampled: bool = False) -> float:
        """The rate of records that lie in `scopes`, narrowest first. NaN if it cannot be known yet."""
        samplers = [scope for scope in scopes if is_sampler(scope)]
        named = [scope for scope in samplers if scope[1]]
        for scope in (*(named or samplers), *(scope for scope in scopes if not is_sampler(scope)), EVERYTHING):
            if by_domain := self.known.get(_plain(scope)):
                # Some routers announce from the route processor's domain what their line cards use.
                return by_domain.get(domain) or _agreed(set(by_domain.values()))
        if named:
            return math.nan
        if not samplers and self.known:  # the records don't say which sampler is theirs
            tables = [by_domain for scope, by_domain in self.known.items() if is_sampler(scope)]
            own = {by_domain[domain] for by_domain in tables if domain in by_domain}
            return _agreed(own or {rate for by_domain in tables for rate in by_domain.values()})
        if sampled or (self.promised and not samplers):
            return math.nan
        self.assumed_one |= not self.known
        return 1.0  # also where the sampler's id is zero, which stands for none


def _plain(scope: Scope) -> Scope:
    """Selector ids took over from sampler ids (RFC 7270), and some routers use one in options and one in records."""
    return (ie.SAMPLER_ID, scope[1]) if is_sampler(scope) else scope


def _agreed(rates: set[float]) -> float:
    return rates.pop() if len(rates) == 1 else math.nan
