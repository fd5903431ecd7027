"""Reads YAML as plain text values, and remembers the line of every key.

Scalars stay text until the schema says what they are, so that a node called NO or 010 keeps its name.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tmsrd.errors import ConfigError, Key

MAX_OCTETS = 16 << 20
MAX_DEPTH = 32
MAX_VALUES = 1_000_000  # with each alias counted as all that it stands for
NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class Document:
    path: Path
    data: Any
    lines: dict[Key, int]

    def describe(self, key: Key, message: str) -> str:
        """`file:line: key: message`, at the line of the key or of its nearest parent."""
        line = next((self.lines[key[:end]] for end in range(len(key), 0, -1) if key[:end] in self.lines), 1)
        dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")
        return f"{self.path}:{line}: {dotted + ': ' if dotted else ''}{message}"


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            octets = file.read(MAX_OCTETS + 1)
        if len(octets) > MAX_OCTETS:
            raise ConfigError(f"{path}: over {MAX_OCTETS >> 20} MB. Move long lists of prefixes into a `prefix_file`.")
        return _Builder(path, yaml.parse(octets, yaml.CBaseLoader)).document()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Name the config file with -c.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise ConfigError(
            f"{path}:{line}: not valid YAML: {error.problem}{begun}. Use plain spaces and no tabs, close every "
            'bracket and quote, and put quotes around IPv6 addresses and text that starts with a sign such as "*".'
        ) from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: {error.reason} at byte {error.position}. Save the file as UTF-8.") from error


class _Builder:
    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with the number of values in it
        self._values = 0
        self._so_far = Document(path, None, {})

    def document(self) -> Document:
        roots = [self._value(next(self._events), ()) for e in self._events if isinstance(e, yaml.DocumentStartEvent)]
        roots = [root for root in roots if root is not None]
        if len(roots) > 1:
            raise self._fault((), "the file holds several YAML documents. Remove the `---` between them.")
        return Document(self._so_far.path, roots[0] if roots else {}, self._so_far.lines)

    def _fault(self, key: Key, message: str) -> ConfigError:
        return ConfigError(self._so_far.describe(key, message))

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _value(self, event: Any, key: Key) -> Any:
        self._so_far.lines.setdefault(key, event.start_mark.line + 1)
        if len(key) > MAX_DEPTH:
            raise self._fault(key[:3], f"nested more than {MAX_DEPTH} levels deep.")
        # These two messages quote nothing back: it may be a password that starts with * or !.
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise self._fault(key, "YAML tags are not supported. If this is text that starts with `!`, quote it.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fault(
                    key, "no anchor of this name comes before. If it is text that starts with `*`, quote it."
                )
            return self._counted(*self._anchors[event.anchor], key)
        value: Any
        before = self._values
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(child, (*key, index)) for index, child in enumerate(self._children())]
        else:
            value = self._mapping(key)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values + 1 - before
        return self._counted(value, 1, key)

    def _counted(self, value: Any, size: int, key: Key) -> Any:
        """A few lines of aliases of aliases can stand for billions of values, each of which would be validated."""
        self._values += size
        if self._values > MAX_VALUES:
            advice = "Use fewer aliases, or move long lists of prefixes into a `prefix_file`."
            raise self._fault(key[:3], f"the config has over {MAX_VALUES:,} values, counting aliases in full. {advice}")
        return value

    def _mapping(self, key: Key) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merges = False
        lines = self._so_far.lines
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._fault(key, "a key must be plain text. Put quotes around it.")
            inner = (*key, event.value)
            first, lines[inner] = lines.get(inner), event.start_mark.line + 1  # type: ignore[union-attr]
            if event.value in mapping:
                raise self._fault(inner, f"already given on line {first}. Remove one of the two.")
            mapping[event.value] = self._value(next(self._events), inner)
            merges |= event.value == "<<" and not event.style  # in quotes it is a name
        merged = mapping.pop("<<") if merges else []
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self._fault((*key, "<<"), "only a mapping can be merged, as in `<<: *defaults`.")
            mapping = defaults | mapping
        return mapping
