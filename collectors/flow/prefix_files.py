"""Reads files of prefixes, up to the size of a full Internet table."""

import re
import socket
from collections.abc import Iterator

from tmsrd.errors import ConfigError, suggest
from tmsrd.names import match_names
from tmsrd.network import Network, PrefixFile

MAX_PREFIXES = 4_000_000
MAX_FILE_OCTETS = 256 << 20
LINE = re.compile(r'\s*"?([^\s,;"#]*)"?\s*[,;]?\s*(.*)')  # the prefix, and the rest
LIKE_A_PREFIX = re.compile(r"\d[./]\d|:\w*:")  # the lines before the first such are a title or a header
NAME = re.compile(r'"([^"]*)"|(?!#)(.*?)(?=[,;\t]| #|$)')


def prefix_key(first: int, length: int, bits: int) -> int:
    """One number for a prefix. An object for each of a million would take seconds, and a gigabyte."""
    return length << bits | first


def read_prefix_file(file: PrefixFile, network: Network, owners: dict[int, dict[int, int]]) -> None:
    """Add a file's prefixes to `owners`: the end that each belongs to, by the number of bits in its addresses."""
    ends: dict[str, int] = {}  # by the rest of a line, which few lines differ in
    for number, prefix, rest in _lines(file):
        try:
            bits, key = _parse(prefix)
            end = ends[rest] = ends[rest] if rest in ends else _owner(file, rest, network)
            if (other := owners[bits].setdefault(key, end)) != end:
                raise ValueError(
                    f"{prefix} also belongs to {network.ends[other]!r}. Give it to one of them, or to their group."
                )
            if len(owners[32]) + len(owners[128]) > MAX_PREFIXES:
                raise ValueError(f"more than {MAX_PREFIXES:,} prefixes. Merge neighbouring ones.")
        except ValueError as error:
            raise ConfigError(f"{file.path}:{number}: {error}") from None
    if not ends:  # as a failed export leaves it. Its traffic would go to whoever has a shorter prefix.
        raise ConfigError(f"the prefix_file {file.path} has no prefixes. Fill it, or take it out of the config.")


def _lines(file: PrefixFile) -> Iterator[tuple[int, str, str]]:
    in_heading = True
    try:
        if file.path.stat().st_size > MAX_FILE_OCTETS:
            raise ConfigError(f"{file.path} is over {MAX_FILE_OCTETS >> 20} MB. Merge neighbouring prefixes.")
        with file.path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                match = LINE.match(line)
                assert match
                prefix, rest = match.groups()
                in_heading = in_heading and not LIKE_A_PREFIX.search(line.partition("#")[0])
                if not in_heading and (prefix or _first_cell(rest.lstrip(",; "))):
                    yield number, prefix, rest
    except OSError as error:
        raise ConfigError(f"cannot read the prefix_file {file.path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"the prefix_file {file.path} is not UTF-8 text. Save it as that.") from None


def _parse(text: str) -> tuple[int, int]:
    address, slash, digits = text.partition("/")
    family, bits = (socket.AF_INET6, 128) if ":" in address else (socket.AF_INET, 32)
    try:
        first, length = int.from_bytes(socket.inet_pton(family, address)), int(digits) if slash else bits
    except (OSError, ValueError):
        first, length = 0, -1
    if not 0 <= length <= bits:
        raise ValueError(f"{text[:60]!r} is not a prefix. Write one like 192.0.2.0/24 or 2001:db8::/32.")
    if first & (1 << bits - length) - 1:
        raise ValueError(f"{text} has host bits set. Write the prefix's first address.")
    return bits, prefix_key(first, length, bits)


def _first_cell(text: str) -> str:
    return (match[1] or match[2] or "").strip() if (match := NAME.match(text)) else ""


def _owner(file: PrefixFile, rest: str, network: Network) -> int:
    name = rest.strip() if rest.strip() in network.end_index else _first_cell(rest)
    if file.owner and not name:
        return network.end_index[file.owner]
    if not name:
        raise ValueError("the prefix has no owner. Put a node or group after it.")
    end = network.end_index[name] if name in network.end_index else int(match_names([name], network.end_index)[0])
    if file.owner and end != network.end_index[file.owner]:
        raise ValueError(f"all of this file belongs to {file.owner!r}. Put only a prefix on each line.")
    if end in (-1, len(network.ends) - 1):
        raise ValueError(f"the network has no node or group {name[:60]!r}. {suggest(name, network.ends[:-1])}")
    return end
