"""Turns a config file into checked settings and components that have not been started."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, ValidationError, field_validator
from pydantic_core import ErrorDetails

from tmsrd.components import Collector, EdgePort, Plugin, Site, installed
from tmsrd.config.document import Document, read_document
from tmsrd.config.estimator import EstimatorSection
from tmsrd.config.fields import FilePath, Name, Scope, Seconds, Section
from tmsrd.config.network import NetworkSection, build_network
from tmsrd.config.retention import RetentionSection
from tmsrd.config.state_dir import default_state_dir
from tmsrd.errors import ConfigError, Key, suggest

if TYPE_CHECKING:
    from tmsrd.config.federation import FederationSection

MAX_FAULTS_SHOWN = 10
MISTAKEN_FOR_SECRETS = ("auth", "privacy")  # SNMP's protocols, where passwords are easily put
EXPECTED = {
    "missing": "is required. Add it.",
    "model_type": "must be a mapping, like {key: value}.",
    "dict_type": "must be a mapping, like {name: {...}}.",
    "list_type": "must be a list, like [a, b].",
    "tuple_type": "must be a list, like [a, b].",
    "string_type": "must be text. Put quotes around it.",
    "path_type": "must be a file name.",
    **dict.fromkeys(("bool_parsing", "bool_type"), "must be true or false."),
    **dict.fromkeys(("int_parsing", "int_type"), "must be a whole number, like 10."),
    **dict.fromkeys(("float_parsing", "float_type"), "must be a number, like 10 or 2.5."),
}


class RootSection(Section):
    name: Name = "default"
    interval: Seconds = Field(ge=1, le=86400)
    state_dir: FilePath | None = None
    retention: RetentionSection = RetentionSection()
    network: NetworkSection
    collectors: dict[str, Any] | None = None
    estimator: EstimatorSection = EstimatorSection()
    plugins: dict[str, Any] | None = None
    federation: dict[str, Any] | None = None

    @field_validator("interval")
    @classmethod
    def _whole_seconds(cls, seconds: float) -> float:
        seconds = round(seconds, 6)  # 1.1h is not quite 3960 in floating point
        if seconds % 1:
            raise ValueError(f"must be a whole number of seconds, not {seconds:g}.")
        return seconds


@dataclass(frozen=True)
class Config:
    document: Document
    site: Site
    state_dir: Path
    retention: RetentionSection
    estimator: EstimatorSection
    collectors: Mapping[str, Collector]
    plugins: Mapping[str, Plugin]
    federation: "FederationSection | None" = None

    def build_collector(self, name: str) -> Any:
        """One collector alone, for an offline command that has a capture to read."""
        return _build(self.document, self.site, "collectors", [name])[name]


def load_config(path: Path, *, components: bool = True) -> Config:
    """Read and check a config. Offline commands leave out the `components`, and so need none of their secrets."""
    document = read_document(path)
    folder = path.absolute().parent
    with located(document, ()):
        root = RootSection.model_validate(document.data, context=Scope(folder))
    with located(document, ("network",)):
        site = Site(root.name, int(root.interval), build_network(root.network))

    def build(section: str, configs: dict[str, Any] | None) -> dict[str, Any]:
        return _build(document, site, section, configs) if configs and components else {}

    state_dir = root.state_dir or default_state_dir()
    collectors, plugins = build("collectors", root.collectors), build("plugins", root.plugins)
    ports = [port for one in collectors.values() if hasattr(one, "edge_ports") for port in one.edge_ports()]
    share_edge_ports(collectors, ports)
    federation = None
    if components and root.federation is not None:
        from tmsrd.config.federation import FederationSection  # cryptography is slow to import

        with located(document, ("federation",)):
            federation = FederationSection.model_validate(root.federation, context=Scope(folder, site.network))
            federation.check(root.estimator)
    return Config(document, site, state_dir, root.retention, root.estimator, collectors, plugins, federation)


def share_edge_ports(collectors: Mapping[str, Collector], ports: Sequence[EdgePort]) -> None:
    for collector in collectors.values():
        if hasattr(collector, "compare_edge_ports"):
            collector.compare_edge_ports(ports)


def _build(document: Document, site: Site, section: str, names: Iterable[str]) -> dict[str, Any]:
    known, scope, built = installed(section), Scope(document.path.absolute().parent, site.network), {}
    for name in names:
        with located(document, (section, name)):
            if name not in known:
                raise ConfigError(f"not among the installed {section}. {suggest(name, known)}")
            component, data = known[name].load(), document.data[section][name]
            built[name] = component(component.Config.model_validate(data or {}, context=scope), site)
    return built


@contextmanager
def located(document: Document, section: Key) -> Iterator[None]:
    """Give the faults found in a section their file, line and full key."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(document.describe((*section, *error.key), str(error))) from None
    except ValidationError as error:
        faults = [explain(detail) for detail in _root_causes(error.errors())]
        lines = [document.describe((*section, *key), message) for key, message in faults[:MAX_FAULTS_SHOWN]]
        if len(faults) > MAX_FAULTS_SHOWN:
            lines.append(f"... and {len(faults) - MAX_FAULTS_SHOWN} more.")
        raise ConfigError("\n".join(lines)) from None


def _root_causes(details: list[ErrorDetails]) -> list[ErrorDetails]:
    """Leave out that a list is too short, when that is only because its items are at fault."""
    parents = {detail["loc"][:end] for detail in details for end in range(len(detail["loc"]))}
    return [detail for detail in details if detail["loc"] not in parents]


def explain(detail: ErrorDetails) -> tuple[Key, str]:
    key = tuple(part for part in detail["loc"] if part != "[key]")
    context, given = detail.get("ctx", {}), detail["input"]
    if detail["type"] == "value_error":
        return (*key, *getattr(context["error"], "key", ())), str(context["error"])
    if given is None and detail["type"] != "missing":
        return key, "has no value. Give it one, or remove the key."
    if detail["type"] == "literal_error":
        shown = repr(given) if isinstance(given, str) and key[-1] not in MISTAKEN_FOR_SECRETS else "this"
        return key, f"{shown} is not a choice. Choose {context['expected']}."
    if detail["type"] in EXPECTED:
        return key, EXPECTED[detail["type"]]
    message = re.sub(r"^\w+ should", "must", detail["msg"]).replace(" after validation", "")
    # Only numbers are quoted back: other input may be a secret in the wrong place.
    is_number = detail["type"].startswith(("greater", "less"))
    return key, f"{message}, not {str(given).removesuffix('.0')}." if is_number else f"{message}."
