"""The small types from which every config section is built, the collectors' and plugins' too."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from tmsrd.errors import ConfigError, suggest
from tmsrd.network import ANY, Network

MAX_NAME_LENGTH = 200
MAX_SECRET_LENGTH = 100_000
SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*")


@dataclass(frozen=True)
class Scope:
    """The validation context: where relative paths start, and the network that names must belong to."""

    folder: Path
    network: Network | None = None


class Section(BaseModel):
    """A mapping in the config. Unknown keys are errors, and a section left empty has its defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if isinstance(data, dict):
            keys = _keys(cls)
            for key in data:
                if key in keys:
                    # YAML reads `#abc` and `&abc` as nothing, and SNMP would then go unencrypted.
                    if info.context and key.endswith("password") and data[key] is None:
                        raise KeyFault("has no value. Put quotes around a secret, or remove the key.", (key,))
                    continue
                # `{community:abc}` and `{community: a,bc}` make a key of a secret, so such a key is not shown.
                if data[key] is None and any("SecretStr" in repr(field) for field in cls.model_fields.values()):
                    raise KeyFault(
                        "has a word with no value. Put a space after each colon, and quotes around a secret."
                    )
                raise KeyFault(f"unknown key. {suggest(key, keys)}", (key,))
        return {} if data is None else data


@cache
def _keys(section: type[Section]) -> dict[str, None]:
    return dict.fromkeys(field.alias or name for name, field in section.model_fields.items())


class KeyFault(ConfigError, ValueError):
    """For validators: a fault at `key`, below the value that is being validated."""


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip() + ("s" if value.strip()[-1:].isdigit() and not re.search("[a-z]", value) else "")
    if not text or _DURATION_PART.sub("", text):
        raise ValueError(f"{value!r} is not a duration. Write it like 30s, 5m, 1h30m or 7d.")
    return sum(float(number) * SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


def checked_name(name: str) -> str:
    if name == ANY or name != name.strip() or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ValueError(
            f"{name!r} cannot be a name. Use 1 to {MAX_NAME_LENGTH} printable characters, "
            f"with no space at either end, and not {ANY!r} alone."
        )
    return name


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    # The unit's user cannot read secrets/NAME, and systemd gives it a copy as secrets_NAME (systemd.exec(5)).
    if (copies := os.environ.get("CREDENTIALS_DIRECTORY")) and path.parts[:1] == ("secrets",):
        return Path(copies, "_".join(path.parts))
    scope: Scope = info.context or Scope(Path())
    return scope.folder / os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser raises on an unknown user


def read_secret(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SECRET_LENGTH + 1)
    except OSError as error:
        raise KeyFault(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise KeyFault(f"{path} is not UTF-8 text. Save it as that.") from None
    if len(text) > MAX_SECRET_LENGTH:
        raise KeyFault(f"{path} has over {MAX_SECRET_LENGTH:,} characters. Name a file that holds only the secret.")
    return text.rstrip("\n")


def _secret(value: Any, info: ValidationInfo) -> Any:
    match value:
        case str() | SecretStr():
            return value
        case {"env": str(name), **rest} if not rest:
            if name not in os.environ:
                raise ValueError(f"the environment variable {name} is not set. Set it, or use {{file: PATH}}.")
            return os.environ[name]
        case {"file": str(name), **rest} if not rest:
            return read_secret(_beside_config(Path(name), info))
    raise ValueError("a secret is text, {env: NAME} or {file: PATH}.")


def _one_of(what: str, names: Callable[[Network], Collection[str]]) -> AfterValidator:
    def check(name: str, info: ValidationInfo) -> str:
        network = info.context.network if info.context else None
        if network and name not in names(network):
            raise ValueError(f"the network has no {what} {name!r}. {suggest(name, names(network))}")
        return name

    return AfterValidator(check)


class _FromEnv(Section):
    env: str


class _FromFile(Section):
    file: str


_DurationText = Annotated[str, Field(pattern=rf"^({_DURATION_PART.pattern})+$|^[0-9.]+$")]
Seconds = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=float | _DurationText)]
Period = Annotated[Seconds, Field(ge=1)]
Name = Annotated[str, AfterValidator(checked_name)]
FilePath = Annotated[Path, AfterValidator(_beside_config)]
Secret = Annotated[SecretStr, BeforeValidator(_secret, json_schema_input_type=str | _FromEnv | _FromFile)]
NodeName = Annotated[str, _one_of("node", lambda network: network.nodes)]
EndName = Annotated[str, _one_of("node or group", lambda network: network.end_index)]
RouterName = Annotated[str, _one_of("router", lambda network: network.router_index)]
