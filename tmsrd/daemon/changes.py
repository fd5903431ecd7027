"""All that each part of the daemon depends on. A reload leaves a part alone if this is equal before and after."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tmsrd.config import Config
from tmsrd.config.fields import Scope
from tmsrd.store.layout import describe

Settings = dict[str, object]  # by the component's name


@dataclass(frozen=True)
class Plan:
    """Made as soon as the config is read, since the files that it names may change later."""

    config: Config
    collectors: Settings
    plugins: Settings
    estimation: object


def plan_of(config: Config) -> Plan:
    site = config.site
    return Plan(
        config,
        {name: _settings(config, "collectors", name) for name in config.collectors},
        {name: _settings(config, "plugins", name) for name in config.plugins},
        _with_files(site.name, site.interval_s, describe(site.network), config.estimator, config.federation),
    )


def differing(these: Settings, those: Settings) -> list[str]:
    """Of `these`, the ones that `those` lacks or has otherwise."""
    return [name for name, settings in these.items() if settings != those.get(name)]


def _settings(config: Config, section: str, name: str) -> object:
    """Secrets count by their values, and so a rotated one is a change."""
    component, site = getattr(config, section)[name], config.site
    scope = Scope(config.document.path.absolute().parent, site.network)
    settings = component.Config.model_validate(config.document.data[section][name] or {}, context=scope)
    others = config.collectors.values() if hasattr(component, "compare_edge_ports") else ()
    ports = [other.edge_ports() for other in others if hasattr(other, "edge_ports")]
    network = [getattr(site.network, field.name) for field in fields(site.network)]
    return _with_files(site.name, site.interval_s, network, settings, ports)


def _with_files(*settings: Any) -> object:
    """A file that was replaced under the same name is a change too: a renewed certificate, or a new model."""
    found = [path.stat() for path in _paths(settings) if path.is_file()]
    return settings, [(file.st_ino, file.st_mtime_ns, file.st_size) for file in found]


def _paths(value: Any) -> Iterator[Path]:
    match value:
        case Path():
            yield value
        case dict():
            yield from _paths(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from _paths(item)
        case BaseModel():
            yield from _paths(dict(value))
        case _ if is_dataclass(value):
            yield from _paths([getattr(value, field.name) for field in fields(value)])
