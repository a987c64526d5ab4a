"""Builds JSON values from the YAML parser's events.

Working from events means that limits are checked while the file is read. An alias is charged at
its expanded size but shares its anchor's value, so a file that is refused was never expanded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from towline.documents import scalars
from towline.documents.errors import DocumentError
from towline.documents.limits import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from towline.k8s import yaml_mistakes

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_COLLECTION_TAGS = (None, "!", "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq")


@dataclass(frozen=True)
class _Anchor:
    value: Any
    values: int
    characters: int
    height: int


def yaml_values(text: str, name: str, *, generated: bool = False) -> list[tuple[int, Any]]:
    """Each document's first line and value. In `generated` text, a repeated key's last wins."""
    try:
        built = list(_Builder(text, name, generated).documents())
    except yaml.MarkedYAMLError as error:
        raise DocumentError(name, *yaml_mistakes.explain(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise DocumentError(name, line, "a control character is not allowed here") from None
    return [(line, _unshared(value)) for line, value in built]


def _unshared(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    def __init__(self, text: str, name: str, generated: bool) -> None:
        self._events: Iterator[Any] = yaml.parse(text, _Loader)
        self._name = name
        self._generated = generated
        self._lines = [] if generated or text.isascii() else text.split("\n")
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._characters = self._deepest = 0

    def documents(self) -> Iterator[tuple[int, Any]]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                first = next(self._events)
                yield _line(first), self._value(first, 0)

    def _error(self, event: Any, problem: str) -> DocumentError:
        return DocumentError(self._name, _line(event), problem)

    def _charge(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} levels deep")
        what = "aliases expand to" if isinstance(event, yaml.AliasEvent) else "the file holds"
        if self._values > MAX_VALUES:
            raise self._error(event, f"{what} more than {MAX_VALUES:,} values")
        if self._characters > MAX_BYTES:
            raise self._error(event, f"{what} more than {MAX_BYTES >> 20} MiB")

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            anchor = self._anchors.get(event.anchor or "")
            if anchor is None:
                raise self._error(event, f"the alias *{event.anchor} has no anchor that ends above")
            self._charge(event, anchor.values, anchor.characters, depth + anchor.height)
            return anchor.value
        if event.anchor is None:
            return self._node(event, depth)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        value = self._node(event, depth)
        self._anchors[event.anchor] = _Anchor(
            value, self._values - values, self._characters - characters, self._deepest - depth
        )
        self._deepest = max(self._deepest, deepest)
        return value

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self._charge(event, 1, len(event.value), depth)
            if not (event.style or event.value.isascii()):
                self._refuse_odd_spaces(event)
            try:
                if event.tag:
                    return scalars.tagged(event.tag, event.value)
                return event.value if event.style else scalars.plain(event.value)
            except ValueError as error:
                raise self._error(event, str(error)) from None
        if event.tag not in _COLLECTION_TAGS:
            raise self._error(event, scalars.unknown_tag(event.tag))
        self._charge(event, 1, 0, depth + 1)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(depth + 1)
        return [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]

    def _refuse_odd_spaces(self, event: Any) -> None:
        """To YAML they are text, so what was meant as a key or an item would become a string."""
        for index in range(event.start_mark.line, event.end_mark.line + 1):
            if cause := yaml_mistakes.odd_space("".join(self._lines[index : index + 1])):
                raise DocumentError(self._name, index + 1, cause)

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for event in self._until(yaml.MappingEndEvent):
            key = self._key(event, depth)
            value = self._value(next(self._events), depth)
            if key == "<<" and not getattr(event, "style", None):
                # As in kubectl, a merge overrides the keys above it, and the first source wins.
                for source in reversed(value if isinstance(value, list) else [value]):
                    if not isinstance(source, dict):
                        raise self._error(event, "<< takes a mapping or a list of mappings")
                    result.update(source)
                continue
            if key in lines and not self._generated:
                raise self._error(event, f"the key {key[:80]!r} is already on line {lines[key]}")
            lines[key] = _line(event)
            result[key] = value
        return result

    def _key(self, event: Any, depth: int) -> str:
        value = self._value(event, depth)
        if isinstance(value, dict | list):
            raise self._error(event, "a key must be text; is this a {{ template }} left unfilled?")
        try:
            return scalars.key(value)
        except ValueError as error:
            raise self._error(event, str(error)) from None
