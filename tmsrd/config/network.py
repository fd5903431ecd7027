"""The `network` section, and the Network that it describes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import ip_network
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from tmsrd.config.fields import FilePath, Name, Section
from tmsrd.errors import ConfigError, suggest
from tmsrd.names import folded
from tmsrd.network import Link, Network, Prefix, PrefixFile

MAX_NODES = 4096


def parse_prefix(text: Any) -> Prefix:
    try:
        return ip_network(str(text))
    except ValueError as error:
        raise ValueError(f"{error}. Write a prefix like 192.0.2.0/24 or 2001:db8::/32.") from None


Prefixes = tuple[Annotated[Prefix, PlainValidator(parse_prefix, json_schema_input_type=str)], ...]
Asn = Annotated[
    int,
    Field(ge=1, lt=2**32),
    BeforeValidator(lambda text: str(text).upper().removeprefix("AS"), json_schema_input_type=int | str),
]
Metric = Annotated[float, Field(ge=1, le=2**32)]


class GroupSection(Section):
    """What flows are mapped to a group by, or to a node."""

    prefixes: Prefixes = ()
    prefix_file: FilePath | None = None
    next_hops: Prefixes = ()
    asns: tuple[Asn, ...] = ()


class NodeSection(GroupSection):
    group: Name | None = None
    at: Name | None = None


class LinkSection(Section):
    between: tuple[str, str]
    metric: Metric = 1
    reverse_metric: Metric | None = None
    parallel: int = Field(1, ge=1)


class GroupingSection(Section):
    by: Literal["distance", "pod"]
    scale: int = Field(4, ge=2)
    pattern: re.Pattern[str] = re.compile(r"^(.+)[-_./]")


class NetworkSection(Section):
    nodes: dict[Name, NodeSection] = Field(min_length=2, max_length=MAX_NODES)
    groups: dict[Name, GroupSection] = Field(default_factory=dict)
    grouping: GroupingSection | None = None
    links: tuple[LinkSection, ...] = ()
    transit: tuple[Name, ...] = Field((), max_length=MAX_NODES)
    self_traffic: bool = True
    prefix_file: FilePath | None = None


def build_network(section: NetworkSection) -> Network:
    """The network, once its parts are found to agree with each other."""
    ends = [*section.nodes.items(), *section.groups.items()]
    files = [*((name, end.prefix_file) for name, end in ends), (None, section.prefix_file)]
    network = Network(
        nodes=tuple(section.nodes),
        group_names=tuple(node.group or name for name, node in section.nodes.items()),
        self_traffic=section.self_traffic,
        at={name: node.at for name, node in section.nodes.items() if node.at},
        transit=section.transit,
        prefixes=_claims(section, "prefixes"),
        next_hops=_claims(section, "next_hops"),
        asns=_claims(section, "asns"),
        prefix_files=tuple(PrefixFile(path, owner) for owner, path in files if path),
    )
    network = replace(network, links=tuple(_links(section, network)))
    if section.grouping:
        network = replace(network, group_names=tuple(_form_groups(section, section.grouping, network)))
    for (name, node), group in zip(section.nodes.items(), network.group_names, strict=True):
        if (node.group or section.grouping) and group in section.nodes:
            raise ConfigError(f"{group!r} names both a node and a group. Rename one.", ("nodes", name, "group"))
    _check_group_spelling(section)
    named = [group for group in network.groups if group not in section.nodes]
    for name in section.groups:
        if name not in named:
            raise ConfigError(f"no node is in this group. {suggest(name, named)}", ("groups", name))
    return network


def _check_group_spelling(section: NetworkSection) -> None:
    """Naming a group is what makes one, so `West` beside `west` would silently split it."""
    spellings: dict[str, str] = {}
    for name, node in section.nodes.items():
        if node.group and (first := spellings.setdefault(folded(node.group), node.group)) != node.group:
            message = f"{node.group!r} differs from the group {first!r} only in how it is typed. Spell them alike."
            raise ConfigError(message, ("nodes", name, "group"))


def _claims(section: NetworkSection, key: str) -> dict[str, tuple[Any, ...]]:
    """What each node and group lists under a key. No two may claim the same thing."""
    claims: dict[str, tuple[Any, ...]] = {}
    owners: dict[Any, str] = {}
    for kind, ends in (("nodes", section.nodes), ("groups", section.groups)):
        for name, end in ends.items():
            for index, claim in enumerate(getattr(end, key)):
                claims[name] = getattr(end, key)
                if owners.setdefault(claim, name) != name:
                    message = f"{claim} also belongs to {owners[claim]!r}. Give it to one of them, or to their group."
                    raise ConfigError(message, (kind, name, key, index))
    return claims


def _links(section: NetworkSection, network: Network) -> Iterator[Link]:
    seen = set()
    for index, link in enumerate(section.links):
        key, (a, b) = ("links", index, "between"), link.between
        for router in link.between:
            if router not in network.router_index:
                hint = f"{suggest(router, network.routers)} A router with no node goes under `transit`."
                raise ConfigError(f"the network has no router {router!r}. {hint}", key)
        if a == b:
            raise ConfigError("a link joins two different routers.", key)
        if (a, b) in seen:
            raise ConfigError(f"{a!r} and {b!r} are already linked. For several links, set `parallel`.", key)
        seen |= {(a, b), (b, a)}
        yield Link(a, b, link.metric, link.parallel)
        yield Link(b, a, link.reverse_metric or link.metric, link.parallel)


def _form_groups(section: NetworkSection, grouping: GroupingSection, network: Network) -> list[str]:
    from tmsrd.grouping import by_distance, by_pod  # scipy is slow to import, and most configs don't need it

    for name, node in section.nodes.items():
        if node.group:
            raise ConfigError("`grouping` forms the groups. Remove it, or this.", ("nodes", name, "group"))
    unused = "scale" if grouping.by == "pod" else "pattern"
    if unused in grouping.model_fields_set:
        raise ConfigError(f"has no effect with `by: {grouping.by}`. Remove it.", ("grouping", unused))
    if not grouping.pattern.groups:
        raise ConfigError(r"must capture the pod's name in brackets, like '^(pod\d+)'.", ("grouping", "pattern"))
    try:
        if grouping.by == "pod":
            return by_pod(network.nodes, grouping.pattern)
        return by_distance(network, grouping.scale)
    except ValueError as error:
        raise ConfigError(str(error), ("grouping",)) from None
