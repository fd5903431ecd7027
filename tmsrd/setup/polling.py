"""Asks the listed hosts what they are."""

from collections.abc import Mapping, Sequence
from typing import Any

from tmsrd.components import installed
from tmsrd.errors import TmsrdError
from tmsrd.setup.lists import Host
from tmsrd.setup.survey import Survey

MAX_FAULTS_SHOWN = 20


def survey_hosts(hosts: Sequence[Host], login: Mapping[str, Any]) -> dict[Host, Survey]:
    """All must answer: ports towards a router that is left out would pass for edge ports."""
    answers = installed("collectors")["snmp"].load().discover([host.settings | dict(login) for host in hosts])
    surveys = dict(zip(hosts, answers, strict=True))
    if faults := [f"  {host}: {answer}" for host, answer in surveys.items() if isinstance(answer, str)]:
        heading = f"{len(faults)} of {len(hosts)} host(s) could not be read. Mend them, or take them off the list."
        raise TmsrdError("\n".join([heading, *faults[:MAX_FAULTS_SHOWN]]))
    by_chassis: dict[tuple[bytes, str], Host] = {}
    for host, survey in surveys.items():
        if survey.chassis and (first := by_chassis.setdefault((survey.chassis, survey.name), host)) != host:
            raise TmsrdError(f"{first} and {host} are one device, which would count twice. Take one off the list.")
    return surveys
