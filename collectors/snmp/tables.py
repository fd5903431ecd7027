"""The tables of tunnel and class counters that can be chosen by name. To support another, add it to TABLES."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .varbinds import Oid, parse_oid, text

Syntax = Literal["number", "text", "rest"]  # RFC 2578, section 7.7: `text` follows its length, and `rest` is IMPLIED


@dataclass(frozen=True)
class Table:
    """A column of octet counters. Each row has fields, from its index and from other columns.

    The config's key chooses rows by the field `name`; `filter` and `interface` narrow them by `filter` and `ifIndex`.
    """

    title: str
    octets: Oid
    index: Mapping[str, Syntax]
    columns: Mapping[str, Oid] = field(default_factory=dict)
    never: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # field values of rows that don't count
    last_resort: Mapping[str, str] = field(default_factory=dict)  # those of a row that counts only if alone in its name
    refresh_s: float | None = None

    def fields(self, index: Oid) -> dict[str, str]:
        fields = {}
        for name, syntax in self.index.items():
            if syntax == "number":
                fields[name], index = "".join(map(str, index[:1])), index[1:]
            else:
                start, end = (1, 1 + sum(index[:1])) if syntax == "text" else (0, len(index))
                fields[name], index = text(bytes(arc % 256 for arc in index[start:end])), index[end:]
        return fields


TABLES = {
    # RFC 3812. Transit (2) and tail (3) routers list the tunnel too. Instance 0 is the tunnel as configured, and may
    # repeat the count of the signalled instance.
    "tunnel": Table(
        "mplsTunnelPerfHCBytes",
        parse_oid("1.3.6.1.2.1.10.166.3.2.9.1.5"),
        index={"tunnel": "number", "instance": "number", "ingress": "number", "egress": "number"},
        columns={
            "name": parse_oid("1.3.6.1.2.1.10.166.3.2.2.1.5"),
            "role": parse_oid("1.3.6.1.2.1.10.166.3.2.2.1.10"),
        },
        never={"role": ("2", "3")},
        last_resort={"instance": "0"},
    ),
    "lsp": Table(
        "mplsLspInfoAggrOctets",
        parse_oid("1.3.6.1.4.1.2636.3.2.5.1.28"),
        index={"name": "rest"},
        refresh_s=300,
    ),
    "dcu_class": Table(
        "jnxDcuStatsBytes",
        parse_oid("1.3.6.1.4.1.2636.3.6.2.1.5"),
        index={"ifIndex": "number", "family": "number", "name": "text"},
    ),
    # Type 3 is a policer, which counts what it dropped.
    "firewall_counter": Table(
        "jnxFWCounterByteCount",
        parse_oid("1.3.6.1.4.1.2636.3.5.2.1.5"),
        index={"filter": "text", "name": "text", "type": "number"},
        never={"type": ("3",)},
    ),
    "bgp_bucket": Table(
        "cbpAcctInOctetCount",
        parse_oid("1.3.6.1.4.1.9.9.148.1.1.1.3"),
        index={"ifIndex": "number", "name": "number"},
    ),
}
