"""The two lists that users write for `tmsrd init`: hosts, and nodes with their groups and prefixes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tmsrd.config.fields import checked_name
from tmsrd.config.network import parse_prefix
from tmsrd.errors import TmsrdError
from tmsrd.files.csv_layout import find_layout
from tmsrd.names import folded
from tmsrd.setup.draft import Node

SNMP_PORT = 161
_HOST = re.compile(r"(?:\[(?P<bracketed>[\w:.%]+)\]|(?P<plain>[\w.-]+))(?::(?P<port>\d{1,5}))?", re.ASCII)
_BARE_IPV6 = re.compile(r"[\da-f]*:[\da-f]*:[\w:.%]*", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Host:
    address: str
    port: int = SNMP_PORT

    @property
    def settings(self) -> dict[str, str | int]:
        """Its keys in a device's section."""
        return {"host": self.address} if self.port == SNMP_PORT else {"host": self.address, "port": self.port}

    def __str__(self) -> str:
        return self.address if self.port == SNMP_PORT else f"{self.address} port {self.port}"


@dataclass(frozen=True)
class NodeList:
    nodes: dict[str, Node] = field(default_factory=dict)
    group_prefixes: dict[str, list[str]] = field(default_factory=dict)
    hosts: dict[Host, str] = field(default_factory=dict)  # with the node that each one is


def parse_host(text: str) -> Host:
    if _BARE_IPV6.fullmatch(text):
        return Host(text.lower())
    if (found := _HOST.fullmatch(text)) and 0 < int(found["port"] or SNMP_PORT) < 2**16:
        return Host((found["bracketed"] or found["plain"]).lower(), int(found["port"] or SNMP_PORT))
    # The text is not quoted back: lists of hosts often have a community beside each.
    raise ValueError("not a host. Write one alone, like r1.example.net, 192.0.2.1:1161 or [2001:db8::1]:1161.")


def read_hosts(path: Path) -> Iterator[Host]:
    """One on each line. `#` starts a comment."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise TmsrdError(f"{path}: not UTF-8 text. Save it as that.") from None
    entries = {number: text for number, line in enumerate(lines, 1) if (text := line.partition("#")[0].strip())}
    if not entries:
        raise TmsrdError(f"{path}: it lists no host. Put one on each line.")
    for number, text in entries.items():
        try:
            yield parse_host(text)
        except ValueError as error:
            raise TmsrdError(f"{path}:{number}: {error}") from None


def read_nodes(path: Path) -> NodeList:
    """A node may have several rows, as for one prefix on each. A row with no node gives a group's own prefixes."""
    layout = find_layout(path, required=("node",), optional=("group", "prefixes", "prefix", "host"))
    found, owners, spellings = NodeList(), dict[str, str](), dict[tuple[str, str], str]()

    def name_in(row: dict[str, str], column: str) -> str | None:
        """As it was first spelt."""
        return spellings.setdefault((column, folded(text)), checked_name(text)) if (text := row.get(column)) else None

    def claim(row: dict[str, str], owner: str) -> Iterator[str]:
        for text in re.findall(r"[^\s,;|]+", f"{row.get('prefixes', '')} {row.get('prefix', '')}"):
            if (prefix := str(parse_prefix(text))) not in owners:
                yield prefix
            if owners.setdefault(prefix, owner) != owner:
                raise ValueError(f"{prefix} also belongs to {owners[prefix]!r}. Give it to one of them.")

    for line, row in layout.records():
        try:
            name, group = name_in(row, "node"), name_in(row, "group")
            if name:
                _add_node(found, name, group, row.get("host")).prefixes.extend(claim(row, name))
            elif group and not row.get("host") and (prefixes := list(claim(row, group))):
                found.group_prefixes.setdefault(group, []).extend(prefixes)
            else:
                raise ValueError("this row names no node. Fill in that cell.")
        except ValueError as error:
            raise layout.fault(line, str(error)) from None
    return found


def _add_node(found: NodeList, name: str, group: str | None, host_text: str | None) -> Node:
    node = found.nodes.setdefault(name, Node())
    if group and node.group not in (None, group):
        raise ValueError(f"{name!r} is already in the group {node.group!r}. A node has only one.")
    node.group = node.group or group
    if host_text:
        if found.hosts.get(host := parse_host(host_text), name) != name:
            raise ValueError(f"{host} is already {found.hosts[host]!r}. List it once, and split it in the config.")
        if host not in found.hosts and name in found.hosts.values():
            raise ValueError(f"{name!r} already has a host. A site with two routers is two nodes in one group.")
        found.hosts[host] = name
    return node
