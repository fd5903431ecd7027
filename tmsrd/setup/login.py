"""The SNMP secrets of `tmsrd init`. The config gets only where to find them."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tmsrd.config.fields import read_secret
from tmsrd.errors import TmsrdError


@dataclass(frozen=True)
class Secret:
    key: str  # in a device's section
    source: dict[str, str]  # {env: NAME} or {file: PATH}
    value: str = field(repr=False)
    new_file: Path | None = None  # where it has yet to be saved


def find_secret(key: str, folder: Path, ask: Callable[[str], str | None]) -> Secret:
    """From the environment, or else from a file beside the config, or else from the user."""
    variable, name = f"SNMP_{key.upper()}", f"secrets/snmp-{key.replace('_', '-')}"
    path = folder / name
    if value := os.environ.get(variable):
        return Secret(key, {"env": variable}, value)
    if path.exists():
        return Secret(key, {"file": name}, read_secret(path))
    if value := ask(f"SNMP {key.replace('_', ' ')}"):
        return Secret(key, {"file": name}, value, path)
    raise TmsrdError(f"the SNMP {key.replace('_', ' ')} is needed. Set {variable}, or put it into the file {path}.")


@contextmanager
def saving(secrets: Iterable[Secret]) -> Iterator[None]:
    """Write the new files, for their owner's eyes only. They stay only if the block succeeds."""
    written = []
    try:
        for secret in secrets:
            if path := secret.new_file:
                path.parent.mkdir(0o700, exist_ok=True)
                path.touch(0o600, exist_ok=False)
                written.append(path)
                path.write_text(f"{secret.value}\n", "utf-8")
        yield
    except BaseException:
        for path in written:
            path.unlink()
        raise
