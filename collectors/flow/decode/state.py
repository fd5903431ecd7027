"""Templates and sampling rates, kept across a restart. Some routers resend them only every half hour."""

import json
import logging
from collections.abc import Iterable

from .exporter import Exporter, Session
from .templates import Template

log = logging.getLogger(__name__)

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
            "sequences": [(*session, sequence) for session, sequence in _sequences(exporter).items()],
        }
        for exporter in exporters
    }
    shared = [(template.fields, template.options) for template in layouts]
    return json.dumps({"format": FORMAT, "time": now, "layouts": shared, "exporters": known}).encode()


def _sequences(exporter: Exporter) -> dict[Session, int]:
    sessions = {session for session, _ in exporter.templates}
    streams = [own for own in exporter.streams.values() if own.session in sessions and own.sequence >= 0]
    # Where several streams share a session, the lowest number is kept.
    return exporter.restored | {own.session: own.sequence for own in sorted(streams, key=lambda own: -own.sequence)}


def restore_state(exporters: Iterable[Exporter], saved: bytes, now: float) -> None:
    try:
        _restore(exporters, saved, now)
    except (ValueError, LookupError, TypeError, AttributeError):
        log.warning("The saved flow templates cannot be read, so records wait until their exporters resend them.")


def _restore(exporters: Iterable[Exporter], saved: bytes, now: float) -> None:
    state = json.loads(saved or b"{}")
    if state.get("format") != FORMAT or abs(now - state["time"]) > MAX_AGE_S:
        return
    layouts = [Template(tuple(map(tuple, fields)), options) for fields, options in state["layouts"]]
    for exporter in exporters:
        if known := state["exporters"].get(exporter.name):
            exporter.restored = {(version, domain, port): last for version, domain, port, last in known["sequences"]}
            for version, domain, port, template_id, layout in known["templates"]:
                exporter.define(((version, domain, port), template_id), layouts[layout])
            for version, element, value, domain, rate in known["rates"]:
                exporter.rates[version].learn((element, value), domain, rate)
            for version in known["promised"]:
                exporter.rates[version].promised = True
