"""Templates and sampling rates, kept across a restart. Some routers resend them only every half hour."""

import json
from collections.abc import Iterable

from .exporter import Exporter
from .templates import Template

FORMAT = 1
MAX_AGE_S = 3600  # the longer the daemon was down, the likelier that an id now stands for another template


def dump_state(exporters: Iterable[Exporter], now: float) -> bytes:
    layouts: dict[Template, int] = {}
    known = {
        exporter.name: {
            "templates": [
                (*session, template_id, layouts.setdefault(template, len(layouts)))
                for (session, template_id), template in exporter.templates.items()
            ],
            "rates": [
                (version, *scope, *item)
                for version, rates in exporter.rates.items()
                for scope, by_domain in rates.known.items()
                for item in by_domain.items()
            ],
            "promised": [version for version, rates in exporter.rates.items() if rates.promised],
        }
        for exporter in exporters
    }
    shared = [(template.fields, template.options) for template in layouts]
    return json.dumps({"format": FORMAT, "time": now, "layouts": shared, "exporters": known}).encode()


def restore_state(exporters: Iterable[Exporter], saved: bytes, now: float) -> None:
    state = json.loads(saved or b"{}")
    if state.get("format") != FORMAT or now - state["time"] > MAX_AGE_S:
        return
    layouts = [Template(tuple(map(tuple, fields)), options) for fields, options in state["layouts"]]
    for exporter in exporters:
        if known := state["exporters"].get(exporter.name):
            for version, domain, port, template_id, layout in known["templates"]:
                exporter.define(((version, domain, port), template_id), layouts[layout])
            for version, element, value, domain, rate in known["rates"]:
                exporter.rates[version].learn((element, value), domain, rate)
            for version in known["promised"]:
                exporter.rates[version].promised = True
