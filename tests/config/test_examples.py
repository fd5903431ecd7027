"""Every config in etc/, and every one in the manual, goes through the real loader."""

import json
import re
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from tmsrd.components import installed
from tmsrd.config import load_config
from tmsrd.config.document import read_document
from tmsrd.config.federation import FederationSection
from tmsrd.config.fields import Scope
from tmsrd.config.load import RootSection, located
from tmsrd.config.schema import SCHEMA_PATH, config_schema

ROOT = Path(__file__).parents[2]
SMALLEST = {"interval": "5m", "network": {"nodes": {"a": None, "b": None}}}


def examples():
    """The YAML that has a config's keys at its top. Other YAML, such as alert rules, is not ours to load."""
    found = {f"etc/{path.name}": path.read_text("utf-8") for path in sorted(ROOT.glob("etc/*.y*ml"))}
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        text = page.read_text("utf-8")
        for block in re.finditer(r"^```yaml\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            found[f"{page.name}:{len(text[: block.end()].splitlines())}"] = block[1]
    tops = {name: yaml.load(text, yaml.BaseLoader) for name, text in found.items()}
    return {
        name: found[name]
        for name, top in tops.items()
        if isinstance(top, dict) and top.keys() & RootSection.model_fields
    }


EXAMPLES = examples()
COMPLETE = {name: text for name, text in EXAMPLES.items() if yaml.load(text, yaml.BaseLoader).keys() >= SMALLEST.keys()}
PARTIAL = {name: text for name, text in EXAMPLES.items() if name not in COMPLETE}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*args, **keywords):
        pytest.fail("loading a config used the network")

    for method in ("bind", "connect", "connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, method, refuse)
    for function in ("getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, function, refuse)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Saves an example with the secrets and certificates that it names."""

    def install(text):
        for name in re.findall(r"\benv: *(\w+)", text):
            monkeypatch.setenv(name, "a long secret")
        (tmp_path / "secret").write_text("a long secret")
        for method in ("load_verify_locations", "load_cert_chain"):
            monkeypatch.setattr(ssl.SSLContext, method, lambda *args, **keywords: None)
        (tmp_path / "c.yaml").write_text(re.sub(r"(\b\w*file: *)[^\s,}]+", r"\1secret", text), "utf-8")
        return tmp_path / "c.yaml"

    return install


def test_the_shipped_config_loads_as_it_is():
    config = load_config(ROOT / "etc/tmsrd.yaml")
    assert ({*config.collectors}, {*config.plugins}) == ({"snmp", "flow"}, {"web", "prometheus", "mqtt"})


@pytest.mark.parametrize("text", COMPLETE.values(), ids=COMPLETE)
def test_a_complete_example_loads(install, text):
    config, top = load_config(install(text)), yaml.load(text, yaml.BaseLoader)
    assert config.site.network.nodes == tuple(top["network"]["nodes"])
    assert [*config.collectors, *config.plugins] == [*top.get("collectors", ()), *top.get("plugins", ())]


@pytest.mark.parametrize("text", PARTIAL.values(), ids=PARTIAL)
def test_a_partial_example_fits_the_schemas(install, text):
    """It has no network, so the names in it go unchecked."""
    document = read_document(install(text))
    scope = Scope(document.path.parent)
    with located(document, ()):
        root = RootSection.model_validate(SMALLEST | document.data, context=scope)
    for section in ("collectors", "plugins"):
        for name, data in (getattr(root, section) or {}).items():
            with located(document, (section, name)):
                installed(section)[name].load().Config.model_validate(data or {}, context=scope)
    if root.federation:
        with located(document, ("federation",)):
            FederationSection.model_validate(root.federation, context=scope)


def test_the_published_schema_is_current():
    assert json.loads(SCHEMA_PATH.read_text()) == config_schema(), "run `make schema`"


@pytest.fixture(scope="module")
def editor():
    """Says what an editor would object to in a config."""
    schema = config_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    return lambda text: [error.message for error in validator.iter_errors(SMALLEST | yaml.safe_load(text))]


@pytest.mark.parametrize("text", EXAMPLES.values(), ids=EXAMPLES)
def test_an_example_fits_the_published_schema(editor, text):
    assert editor(text) == []


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ("network: {nodes: {a: {group: 010}, b: {at: NO}}, links: [{between: [1.10, on]}]}", True),
        ("plugins: {web: , someone-elses: {key: 1}}", True),
        ("collectors:\nestimator:\ninterval: 1h30m", True),
        ("interval: 5 minutes", False),
        ("estimator: {use: magic}", False),
        ("network: {nodes: {a: {grup: west}, b: }}", False),
        ("collectors: {snmp: {devices: [{host: h, community: {vault: v}, counters: [{}]}]}}", False),
        ("collectors: {snmp: {devices: [{host: h, timeout: 1s, version: v2c, counters: [{interface: e0}]}]}}", True),
        ("plugins: {mqtt: {}}", False),
        ("federation: {name: x}", False),
    ],
)
def test_what_the_schema_takes(editor, text, fits):
    assert (editor(text) == []) == fits


def test_check_imports_nothing_that_only_running_needs():
    example = Path(__file__).parents[2] / "etc/tmsrd.yaml"
    command = [sys.executable, "-X", "importtime", "-m", "tmsrd", "check", "-c", example]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert imported.isdisjoint({"asyncio", "aiohttp", "paho", "prometheus_client", "pysnmp", "scipy", "torch"})
