"""Nodes, links and counters from surveys of routers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from scipy.sparse.csgraph import connected_components

from tmsrd.components import installed
from tmsrd.config.fields import checked_name
from tmsrd.errors import TmsrdError
from tmsrd.names import first_few, folded
from tmsrd.routing import distances
from tmsrd.setup.cabling import Cable, cabling_of
from tmsrd.setup.draft import GUESS, Device, Draft, Entry, Node
from tmsrd.setup.lists import SNMP_PORT, Host
from tmsrd.setup.survey import Role, Survey

MAX_FAULTS_SHOWN = 20


def survey_hosts(hosts: Sequence[Host], login: Mapping[str, Any]) -> dict[Host, Survey]:
    """All must answer: ports towards a router that is left out would pass for edge ports."""
    answers = installed("collectors")["snmp"].load().discover([_address(host) | dict(login) for host in hosts])
    surveys = dict(zip(hosts, answers, strict=True))
    if faults := [f"  {host}: {answer}" for host, answer in surveys.items() if isinstance(answer, str)]:
        heading = f"{len(faults)} of {len(hosts)} host(s) could not be read. Mend them, or take them off the list."
        raise TmsrdError("\n".join([heading, *faults[:MAX_FAULTS_SHOWN]]))
    by_chassis: dict[tuple[bytes, str], Host] = {}
    for host, survey in surveys.items():
        if survey.chassis and (first := by_chassis.setdefault((survey.chassis, survey.name), host)) != host:
            raise TmsrdError(f"{first} and {host} are one device, which would count twice. Take one off the list.")
    return surveys


def add_routers(draft: Draft, surveys: Mapping[Host, Survey], given: Mapping[Host, str], equal_metrics: bool) -> None:
    """`given` has the names that the user chose."""
    names = _names(surveys, given)
    cabling = cabling_of({names[host]: survey for host, survey in surveys.items()})
    cables = {name: own.cables for name, own in cabling.items()}
    for name, own in cables.items():
        # Core routers have spare ports too, so only one that is up makes a node.
        if any(not cable.far and cable.port.up for cable in own) or not any(cable.far for cable in own):
            draft.nodes[name] = Node()
        else:
            draft.transit.append(name)
    draft.comments["transit"] = f"{GUESS} these have no edge port that is up"
    paths_known = _add_links(draft, cables, equal_metrics)
    same_names = Counter(folded(survey.name) for survey in surveys.values())
    for host, survey in surveys.items():
        name = names[host]
        own = cables[name]
        comments = list(_comments(name, survey, own, draft))
        if lost := cabling[name].lost:
            comments.append(
                f"{GUESS} its port to {first_few(lost)} is unknown, so its edge ports are off. "
                "Make that port a `link`, and turn them on"
            )
        if survey.name and same_names[folded(survey.name)] > 1:
            comments.append(f"{GUESS} another host is also called {survey.name}. If they are one device, remove one")
        counters = [
            replace(_entry(name, cable), off=not paths_known if cable.far else bool(lost))
            for cable in own
            if _counts(name, cable, draft)
        ]
        draft.devices.append(Device(_address(host), counters, [name, *comments]))


def _address(host: Host) -> dict[str, Any]:
    return {"host": host.address} | ({} if host.port == SNMP_PORT else {"port": host.port})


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


def _has_loop(draft: Draft) -> bool:
    network = draft.network()
    islands, _ = connected_components(distances(network) < float("inf"))
    return len(network.links) // 2 > len(network.routers) - int(islands)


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
    elif not any(cable.far for cable in own):
        yield f"{GUESS} no link to another host was found, so every port counts as an edge port. Remove core ports"
