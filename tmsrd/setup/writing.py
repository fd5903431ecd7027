"""A draft as YAML with comments, which no YAML library writes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from tmsrd.config.schema import SCHEMA_PATH
from tmsrd.names import printable
from tmsrd.setup.draft import GUESS, Device, Draft

USUAL_INTERVAL_S = 300
COMMENT_COLUMN = 32
_PLAIN = re.compile(r"[A-Za-z][\w./-]*|\d+[smhd]", re.ASCII)
_NOT_TEXT = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")  # to other readers of YAML


@dataclass(frozen=True)
class Choices:
    """What the user said, as against what the sources did."""

    name: str
    login: Mapping[str, Any]
    broker: str | None
    page: str | None
    own_state: bool  # the store goes beside the config


def config_text(draft: Draft, choices: Choices) -> str:
    parts = (_head(draft, choices), _network(draft), _collectors(draft, choices.login), _plugins(choices))
    return "\n".join("".join(f"{line}\n" for line in part) for part in parts)


def _head(draft: Draft, choices: Choices) -> Iterator[str]:
    yield f"# yaml-language-server: $schema={SCHEMA_PATH.as_uri()}"
    yield "# Written by `tmsrd init`. Go through its guesses, and then run `tmsrd check --probe`."
    yield "# Every key is described in docs/configure.md. Relative paths start at this file's folder."
    yield ""
    yield _line(f"name: {_flow(choices.name)}", "the topics are tmsrd/<name>/...")
    minutes, seconds = divmod(interval_s := draft.interval_s or USUAL_INTERVAL_S, 60)
    is_known = draft.interval_s or draft.devices
    yield _line(
        f"interval: {f'{interval_s}s' if seconds else f'{minutes}m'}",
        "one matrix for each"
        if is_known
        else f"{GUESS} one matrix for each. It can't be shorter than your history's step",
    )
    if choices.own_state:
        yield _line("state_dir: state", "the store and trained models. Under systemd, remove this line")


def _network(draft: Draft) -> Iterator[str]:
    yield "network:"
    about_self = draft.comments.get("self_traffic", "may a node send to itself? Edge ports count such traffic")
    yield _line(f"  self_traffic: {_flow(draft.self_traffic)}", about_self)
    yield "  # Where traffic enters and leaves, in the order of the matrix. Flows are assigned by `prefixes`."
    yield _line("  nodes:", draft.comments.get("nodes", ""))
    for name, node in draft.nodes.items():
        yield f"    {_flow(name)}: {_flow({key: value for key, value in vars(node).items() if value})}"
    if draft.group_prefixes:
        yield _line("  groups:", "addresses that identify a group, but no node in it")
        yield from (f"    {_flow(name)}: {_flow({'prefixes': own})}" for name, own in draft.group_prefixes.items())
    if draft.transit:
        yield _line(f"  transit: {_flow(draft.transit)}", draft.comments.get("transit", ""))
    about_links = draft.comments.get("links", "traffic is taken to follow the shortest paths")
    yield _line("  links:" if draft.links else "  links: []", about_links)
    for link, back in draft.both_ways():
        settings: dict[str, Any] = {"between": [link.src, link.dst], "metric": link.metric}
        if back.metric != link.metric:
            settings["reverse_metric"] = back.metric
        if (parallel := max(link.parallel, back.parallel)) > 1:
            settings["parallel"] = parallel
        comment = draft.link_comments.get((link.src, link.dst)) or draft.link_comments.get((link.dst, link.src), "")
        yield _line(f"    - {_flow(settings)}", comment)


def _collectors(draft: Draft, login: Mapping[str, Any]) -> Iterator[str]:
    yield _line("collectors:", "docs/recipes.md shows how to add SNMP, flow export and fine samples")
    if not draft.devices:
        yield "  # None yet: this is enough for import, export, train, estimate and evaluate, but not for `tmsrd run`."
        return
    off = "" if draft.collects else "# "
    yield f"  {off}snmp:"
    yield _line(f"    {off}devices:", draft.comments["devices"])
    for device in draft.devices:
        yield from _device(device, login)


def _device(device: Device, login: Mapping[str, Any]) -> Iterator[str]:
    yield from (_line("      ", comment, 0) for comment in device.comments)
    margin = "      # " if device.off else "      "
    for number, (key, value) in enumerate({**device.settings, **login}.items()):
        yield f"{margin}{'  ' if number else '- '}{key}: {_flow(value)}"
    yield f"{margin}  counters:"
    for entry in sorted(device.counters, key=lambda entry: "link" in entry.settings):
        yield _line(f"{margin}    {'# ' * entry.off}- {_flow(entry.settings)}", entry.comment)


def _plugins(choices: Choices) -> Iterator[str]:
    yield "plugins:"
    yield _line(f"  web: {_flow({'listen': choices.page} if choices.page else {})}", "a live page: docs/web.md")
    yield _line("  # prometheus: {}", "metrics: docs/monitoring.md")
    off = "" if choices.broker else "# "
    yield _line(f"  {off}mqtt:", "docs/topics.md")
    yield f"  {off}  url: {_flow(choices.broker or 'mqtts://broker.example.net')}"
    yield f"  {off}  # username: tmsrd"
    yield f"  {off}  # password: {{file: secrets/mqtt-password}}"


def _line(code: str, comment: str, column: int = COMMENT_COLUMN) -> str:
    comment = printable(comment).strip()
    return f"{code + '  ' * bool(code.strip()):<{column}}# {comment}" if comment else code


def _flow(value: Any) -> str:
    """On one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_flow(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return str(value).lower().removesuffix(".0")
    if _PLAIN.fullmatch(value) and value.lower() not in _NOT_TEXT:
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=2**30).rstrip("\n")
