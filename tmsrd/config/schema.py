"""The config's JSON Schema, for editors. `python -m tmsrd.config.schema` prints it, for whatever is installed."""

import json
from pathlib import Path
from typing import Any

from pydantic import create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from tmsrd.components import installed
from tmsrd.config.federation import FederationSection
from tmsrd.config.fields import Section
from tmsrd.config.load import RootSection

SCHEMA_PATH = Path(__file__).with_name("tmsrd.schema.json")


class _AsEditorsRead(GenerateJsonSchema):
    """The loader keeps every scalar as text, where an editor sees 010 as a number and NO perhaps as false."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().str_schema(schema)
        return found if "pattern" in found else found | {"type": ["string", "number", "boolean"]}

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        choices = schema["expected"]
        numbers = [int(choice) for choice in choices if isinstance(choice, str) and choice.isdecimal()]
        return {"enum": [*choices, *(number for number in numbers if number not in choices)]}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        """A section may be left empty."""
        found = super().model_schema(schema)
        return found if found.get("required") else found | {"type": ["object", "null"]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """Only a plain default is spelt in the config as it is held."""
        is_plain = isinstance(schema.get("default"), str | int | float)
        return super().default_schema(schema) if is_plain else self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> dict[str, Any]:
    parts: dict[str, Any] = {section: (_components(section), None) for section in ("collectors", "plugins")}
    root = create_model("tmsrd", __base__=RootSection, federation=(FederationSection | None, None), **parts)
    return {"$schema": _AsEditorsRead.schema_dialect} | root.model_json_schema(schema_generator=_AsEditorsRead)


def _components(section: str) -> type[Section]:
    known: dict[str, Any] = {name: (point.load().Config, None) for name, point in sorted(installed(section).items())}
    model: type[Section] = create_model(section, __base__=_Open, **known)
    return model


class _Open(Section, extra="allow"):
    """Others may be installed where the config is used."""


if __name__ == "__main__":
    print(json.dumps(config_schema(), indent=1))
