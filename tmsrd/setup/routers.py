"""Nodes, links and counters from surveys of routers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from tmsrd.config.fields import checked_name
from tmsrd.errors import TmsrdError
from tmsrd.names import first_few, folded
from tmsrd.setup.cabling import Cable, Cabling, cabling_of, cut_off
from tmsrd.setup.draft import GUESS, Device, Draft, Entry, Node
from tmsrd.setup.lists import Host
from tmsrd.setup.survey import Role, Survey

TURN_ON = "Turn on those that are edge ports, or run `tmsrd init` again with --edge"


@dataclass(frozen=True)
class Hints:
    """What the user knows, and the routers may not tell."""

    equal_metrics: bool = False
    edge: Sequence[str] = ()  # patterns for the names or descriptions of all the edge ports

    def allow(self, cable: Cable) -> bool:
        texts = cable.port.name, cable.port.description
        return not self.edge or any(fnmatchcase(text, pattern) for text in texts for pattern in self.edge)


def add_routers(draft: Draft, surveys: Mapping[Host, Survey], given: Mapping[Host, str], hints: Hints) -> None:
    """`given` has the names that the user chose."""
    names = _names(surveys, given)
    cabling = cabling_of({names[host]: survey for host, survey in surveys.items()})
    for pattern in hints.edge:  # a slip would make every total too low
        if not any(Hints(edge=[pattern]).allow(cable) for own in cabling.values() for cable in own.cables):
            raise TmsrdError(f"--edge {pattern!r} fits no port's name or description. Mind the case, and any `*`.")
    cables = {name: [one for one in own.cables if one.far or hints.allow(one)] for name, own in cabling.items()}
    for name, own in cables.items():
        # Core routers have spare ports too, so only one that is up makes a node.
        if any(not cable.far and cable.port.up for cable in own) or not any(cable.far for cable in own):
            draft.nodes[name] = Node()
        else:
            draft.transit.append(name)
    draft.comments["transit"] = f"{GUESS} these have no edge port that is up"
    # Traffic gets between the parts somehow, and any port of any router may be the way.
    apart = [] if hints.edge else cut_off(cabling)
    draft.comments["devices"] = (
        f"{GUESS} nothing shows how {first_few(apart)} and the other routers are joined, so any port may be a core "
        f"port, and all are off. {TURN_ON}"
        if apart
        else ("" if hints.edge else f"{GUESS} every port that leads to none of these routers is an edge port")
    )
    paths_known = _add_links(draft, cables, hints.equal_metrics) and _has_all_links(draft, cabling, hints)
    same_names = Counter(folded(survey.name) for survey in surveys.values())
    for host, survey in surveys.items():
        name = names[host]
        own = cables[name]
        others = [one.port.name for one in cabling[name].cables if not (one.far or hints.allow(one))]
        doubts = [] if others else list(_doubts(cabling[name], hints))
        comments = [*_comments(name, survey, own, draft), *doubts]
        if others:
            comments.append(f"left out by --edge: {first_few(others)}")
        if survey.name and same_names[folded(survey.name)] > 1:
            comments.append(f"{GUESS} another host is also called {survey.name}. If they are one device, remove one")
        counters = [
            replace(_entry(name, cable), off=not paths_known if cable.far else bool(apart or doubts))
            for cable in own
            if _counts(name, cable, draft)
        ]
        draft.devices.append(Device(host.settings, counters, [name, *comments]))


def _doubts(own: Cabling, hints: Hints) -> Iterator[str]:
    """Why a core port may be among a router's edge ports. Its totals would then hold traffic that only passes."""
    if own.lost:
        yield f"{GUESS} its port to {first_few(own.lost)} is unknown, so its edge ports are off. {TURN_ON}"
    if not hints.edge and (routed := [cable.port.name for cable in _routed(own)]):
        yield f"{GUESS} an unknown IGP neighbour is on {first_few(routed)}, so its edge ports are off. {TURN_ON}"


def _routed(own: Cabling) -> list[Cable]:
    return [cable for cable in own.cables if cable.port.has_igp_neighbour and not cable.far]


def _names(surveys: Mapping[Host, Survey], given: Mapping[Host, str]) -> dict[Host, str]:
    """The first of these that is a router's alone: its sysName without the domain, its sysName, and its address."""
    names = dict(given)
    for choices in (
        {host: survey.name.partition(".")[0] for host, survey in surveys.items()},
        {host: survey.name for host, survey in surveys.items()},
        {host: host.address for host in surveys},
    ):
        counts = Counter(map(folded, (choices | names).values()))
        names = {host: name for host, name in choices.items() if counts[folded(name)] == 1 and _is_name(name)} | names
    return {host: names.get(host, f"{host.address}-{host.port}") for host in surveys}


def _is_name(text: str) -> bool:
    try:
        return bool(checked_name(text))
    except ValueError:
        return False


def _add_links(draft: Draft, cables: Mapping[str, Sequence[Cable]], equal_metrics: bool) -> bool:
    """Returns whether the paths are known. Loads that are put down to the wrong paths would bend the estimate."""
    hops = [(near, cable) for near, own in cables.items() for cable in own if cable.far not in ((), (near,))]
    direct = [(near, cable) for near, cable in hops if len(cable.far) == 1]
    has_metrics = all(cable.port.metric for _, cable in direct)
    for near, cable in direct:
        draft.join(near, cable.far[0], (cable.port.metric or 1) if has_metrics and not equal_metrics else 1)
        if cable.guessed:
            draft.link_comments[near, cable.far[0]] = f"{GUESS} from the ports' descriptions"
    for link, _ in draft.both_ways():
        if link.parallel > 1:
            draft.link_comments[link.src, link.dst] = f"{GUESS} separate next hops. If they are one LAG, it is 1"
    if len(direct) < len(hops):
        draft.comments["links"] = (
            f"{GUESS} links over shared LANs are missing, so the links' counters are off. "
            "Add each LAN under `transit`, with its links, and then turn them on"
        )
        return False
    if has_metrics or equal_metrics or not _has_loop(draft):
        return True
    draft.comments["links"] = (
        f"{GUESS} the IGP metrics could not be read, so the links' counters are off. "
        "Give each `metric` and turn them on, or run `tmsrd init` again with --equal-metrics"
    )
    return False


def _has_all_links(draft: Draft, cabling: Mapping[str, Cabling], hints: Hints) -> bool:
    unexplained = (not (hints.edge and hints.allow(cable)) for own in cabling.values() for cable in _routed(own))
    unlinked = (not {(near, far), (far, near)} & draft.links.keys() for near in cabling for far in cabling[near].lost)
    if (is_short := bool(cut_off(cabling)) or any(unexplained) or any(unlinked)) and draft.links:
        draft.comments["links"] = f"{GUESS} some links are missing, so the links' counters are off. Add them first"
    return not is_short


def _has_loop(draft: Draft) -> bool:
    """Of a network that is in one piece."""
    return len(draft.both_ways()) >= len(draft.nodes) + len(draft.transit)


def _counts(name: str, cable: Cable, draft: Draft) -> bool:
    if not cable.far:
        return name in draft.nodes
    return len(cable.far) == 1 and name not in cable.far


def _entry(name: str, cable: Cable) -> Entry:
    port = cable.port
    facts = [port.description, "" if port.up else "down"]
    if port.members:
        facts.append(f"a LAG of {first_few([member.name for member in port.members])}")
    if cable.far:
        if port.sub_interfaces > 1:
            facts.append(f"{GUESS} all its {port.sub_interfaces} sub-interfaces belong to the link")
        settings: dict[str, Any] = {"link": [name, cable.far[0]]}
    else:
        if seen := [neighbour.name for neighbour in port.neighbours if neighbour.name]:
            facts.append(f"LLDP sees {first_few(seen)}")
        if cable.mentions:
            facts.append(f"{GUESS} no link, though it names {first_few(cable.mentions)}")
        settings = {"edge_of": name}
    comment = "; ".join(filter(None, facts))
    return Entry({"interface": port.name} | settings, comment)


def _comments(name: str, survey: Survey, own: Sequence[Cable], draft: Draft) -> Iterator[str]:
    for role in Role:
        if role is not Role.TRAFFIC and (ports := [port.name for port in survey.ports if port.role is role]):
            yield f"left out as {role.value}: {first_few(ports)}"
    if shared := [cable.port.name for cable in own if cable.far and not _counts(name, cable, draft)]:
        yield f"left out, as they lead to several routers or back to this one: {first_few(shared)}"
    if not own:
        yield f"{GUESS} none of its interfaces looks like a port for traffic. Add those that are"
