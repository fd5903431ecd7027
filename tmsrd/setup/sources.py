"""Puts together what the files and the routers say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tmsrd.errors import TmsrdError, suggest
from tmsrd.files.csv_layout import header_has
from tmsrd.files.inputs import files_in
from tmsrd.files.rules import names_of
from tmsrd.files.xml_document import is_topology, read_xml
from tmsrd.names import match_names
from tmsrd.setup.draft import Draft
from tmsrd.setup.history import add_history
from tmsrd.setup.lists import Host, NodeList, read_nodes
from tmsrd.setup.routers import Hints, add_routers
from tmsrd.setup.survey import Survey
from tmsrd.setup.topology import add_places, add_topology


@dataclass(frozen=True)
class Sources:
    """The files, by what they hold."""

    listed: NodeList
    topology: Path | None
    history: Sequence[Path]


def sort_files(paths: Sequence[Path]) -> Sources:
    lists, topologies, history = list[Path](), list[Path](), list[Path]()
    for path in files_in(paths):
        if path.suffix.lower() == ".xml":
            (topologies if is_topology(read_xml(path)) else history).append(path)
        elif path.suffix.lower() in ("", ".csv", ".tsv", ".txt") and not header_has(path, ("src", "dst")):
            if not header_has(path, ("node",)):
                raise TmsrdError(
                    f"{path}: found no header with the column `node`, nor with `time,src,dst,bps`. "
                    "Add one, in UTF-8. If this is a list of hosts, give it with --hosts."
                )
            lists.append(path)
        else:
            history.append(path)
    for kind, found in (("lists of nodes", lists), ("topologies", topologies)):
        if len(found) > 1:
            raise TmsrdError(f"{names_of(found)}: these are {len(found)} {kind}. Give one.")
    return Sources(read_nodes(lists[0]) if lists else NodeList(), next(iter(topologies), None), history)


def draft_from(sources: Sources, surveys: Mapping[Host, Survey], hints: Hints) -> Draft:
    """The nodes are the routers, or else the topology's, the list's or the history's. The others add to them."""
    draft = Draft(group_prefixes=sources.listed.group_prefixes)
    if surveys:
        add_routers(draft, surveys, sources.listed.hosts, hints)
    elif sources.topology:
        add_topology(draft, sources.topology, read_xml(sources.topology))
    _add_listed(draft, sources.listed)
    if sources.history:
        add_history(draft, sources.history)
        if not sources.topology and (first := sources.history[0]).suffix.lower() == ".xml":
            add_places(draft, read_xml(first))
    if len(draft.nodes) < 2:
        raise TmsrdError(f"a matrix needs two nodes or more, and the sources give {len(draft.nodes)}. Add the others.")
    return draft


def _add_listed(draft: Draft, listed: NodeList) -> None:
    known = [*draft.nodes, *draft.transit]
    # Where the list names the hosts, its other rows are nodes that have none.
    is_open = not known or bool(listed.hosts)
    order = match_names(listed.nodes, {name: index for index, name in enumerate(known)})
    nodes = {}
    for (name, node), index in zip(listed.nodes.items(), order.tolist(), strict=True):
        if index < 0 and not is_open:
            raise TmsrdError(f"the list of nodes has {name!r}, which the network lacks. {suggest(name, known)}")
        nodes[name if index < 0 else known[index]] = node
    nodes = {name: node for name, node in nodes.items() if name not in draft.transit}
    draft.nodes = nodes | {name: node for name, node in draft.nodes.items() if name not in nodes}
