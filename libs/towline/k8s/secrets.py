"""Keeping the values of Secrets out of text.

An error can quote a value raw, in base64, escaped, percent-encoded, a line at a time, or cut short.
Each form is masked.
"""

import base64
import binascii
import bisect
import functools
import json
import os
import re
import threading
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

MASK = "***"

_SHORT = 4
"""A shorter value is masked only where it is quoted: a hole in a sentence would give it away."""
_PIECE = 8
"""So much of a value's start or end is masked where the text shows that the rest was cut off."""
_LONG_PIECE = 32
"""So much is masked anywhere."""
_CUT_AFTER = re.compile(r"\.\.\.|…|['\"]?(?:$| \(\S+, line \d)", re.MULTILINE)
_ESCAPES = re.compile(r"(?:%[0-9A-Fa-f]{2})+")
_NEEDS_QUOTING = re.compile(r"""[^!-~]|['"\\]""")
_RECENT_VALUES = 4096
_RECENT_CHARACTERS = 8 * 1024 * 1024

Span = tuple[int, int]


def secret_values(secret: Mapping[str, Any]) -> list[str]:
    """Every value in a Secret, live or rendered, even one that the API server would refuse."""
    values = []
    for section in ("data", "stringData"):
        entries = secret.get(section)
        for value in entries.values() if isinstance(entries, dict) else [entries]:
            if value is not None:
                values.append(str(value))
                if section == "data":
                    values.append(_decoded(str(value)))
    return [value for value in values if value]


class Scrubber:
    """Masks its `values`, to which more may be added at any time.

    A call costs in proportion to the text, however many values there are.
    """

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = set(values)
        self._indexes: list[_Index] = []
        self._indexed = 0
        self._lock = threading.RLock()

    def __call__(self, text: str) -> str:
        if not text or not self.values:
            return text
        spans = [
            (offsets[start], offsets[end])
            for index in self._current_indexes()
            for view, offsets in _views(text)
            for start, end in index.find(view)
        ]
        parts, position = [], 0
        for start, end in sorted(spans):
            if start >= position:
                parts += [text[position:start], MASK]
            position = max(position, end)
        return "".join([*parts, text[position:]])

    def _current_indexes(self) -> list["_Index"]:
        """New values get an index of their own, which takes in those that are not much larger."""
        with self._lock:
            if self._indexed != len(self.values):
                values, indexes = set(self.values), list(self._indexes)
                new = values.difference(*(index.values for index in indexes))
                while new and indexes and len(indexes[-1].values) <= 2 * len(new):
                    new |= indexes.pop().values & values
                self._indexes = [*indexes, _Index(new)] if new else indexes
                self._indexed = len(values)
            return self._indexes


class RecentScrubber(Scrubber):
    """Of the latest values that a process has seen, for text that belongs to no one reconcile."""

    def __init__(self) -> None:
        super().__init__()
        self._order: dict[str, None] = {}
        self._characters = 0

    def remember(self, values: Iterable[str]) -> None:
        with self._lock:
            for value in values:
                if value not in self.values:
                    self._characters += len(value)
                    self._indexed = -1
                self._order.pop(value, None)
                self._order[value] = None
                self.values.add(value)
            while len(self._order) > _RECENT_VALUES or self._characters > _RECENT_CHARACTERS:
                oldest = next(iter(self._order))
                del self._order[oldest]
                self.values.remove(oldest)
                self._characters -= len(oldest)


class _Index:
    """Every form of some values, arranged so that a text is searched once for all of them."""

    def __init__(self, values: set[str]) -> None:
        self.values = values
        forms = {form for value in values for form in _forms(value)}
        self._short = {form for form in forms if len(form) < _SHORT}
        self._whole = forms - self._short
        self._starts = _Prefixes(self._whole)
        self._ends = _Prefixes(form[::-1] for form in self._whole if len(form) > _PIECE)

    def find(self, text: str) -> Iterator[Span]:
        if self._short:
            pieces = {text[at : at + n] for at in range(len(text)) for n in range(1, _SHORT)}
            for form in pieces & self._short:
                yield from (each.span(each.lastindex or 0) for each in _quoted(form).finditer(text))
        for start, most in self._starts.shared_with(text):
            if most - start >= _LONG_PIECE:
                yield start, most
                continue
            for end in range(most, start + _SHORT - 1, -1):
                is_cut = end - start >= _PIECE and _CUT_AFTER.match(text, end)
                if is_cut or text[start:end] in self._whole:
                    yield start, end
                    break
        for after, before in self._ends.shared_with(text[::-1]):
            most, end = len(text) - before, len(text) - after
            if end - most >= _LONG_PIECE:
                yield most, end
                continue
            for start in range(most, end - _PIECE + 1):
                if text.endswith(("...", "…"), 0, start):
                    yield start, end
                    break


class _Prefixes:
    """Finds where a text goes on as some string of a set begins."""

    def __init__(self, strings: Iterable[str]) -> None:
        self._sorted = sorted(strings)
        self._heads = {each[:_SHORT] for each in self._sorted}
        self._longest = max(map(len, self._sorted), default=0)

    def shared_with(self, text: str) -> Iterator[Span]:
        """The longest such stretch from each place, but for those within a long one."""
        heads, covered = self._heads, 0
        for start in [at for at in range(len(text)) if text[at : at + _SHORT] in heads]:
            if start + _LONG_PIECE <= covered:
                continue
            length = self._shared(text[start : start + _LONG_PIECE])
            if length == _LONG_PIECE:
                length = self._shared(text[start : start + self._longest])
                covered = max(covered, start + length)
            yield start, start + length

    def _shared(self, text: str) -> int:
        """The string that shares most with a text is next to it in sorted order."""
        at = bisect.bisect(self._sorted, text)
        neighbours = self._sorted[max(at - 1, 0) : at + 1]
        return max(len(os.path.commonprefix([text, each])) for each in neighbours)  # noqa: RUF071


def _views(text: str) -> Iterator[tuple[str, Sequence[int]]]:
    """The text, and what percent-decoding makes of it; each with where its characters came from."""
    offsets: Sequence[int] = range(len(text) + 1)
    yield text, offsets
    for _ in range(2):  # a URL may be a parameter of another
        if not _ESCAPES.search(text):
            return
        parts, sources, position = [], list[int](), 0
        for run in _ESCAPES.finditer(text):
            parts.append(text[position : run.start()])
            sources += offsets[position : run.start()]
            position = run.start()
            for character in urllib.parse.unquote(run[0], errors="surrogateescape"):
                parts.append(character)
                sources.append(offsets[position])
                position += 3 * len(character.encode(errors="surrogateescape"))
        text, offsets = "".join([*parts, text[position:]]), [*sources, *offsets[position:]]
        yield text, offsets


@functools.lru_cache(_RECENT_VALUES)
def _quoted(form: str) -> re.Pattern[str]:
    """In quotes, after "=", in a URL's user or password, or as all that follows a colon."""
    value = f"({re.escape(form)})"
    if len(form) == _SHORT - 1 and not form.isalpha():  # no ordinary word, nor a small count
        return re.compile(rf"(?<![\w*]){value}(?![\w*])")
    places = (
        rf"(?<=['\"`]){value}(?=\\?['\"`])",
        rf"(?<==){value}(?!\w)",
        rf"(?<=[:/]){value}(?=@|:\S*@)",
        rf"(?:^|: ){value}(?=$| \(\S+, line \d)",
    )
    return re.compile("|".join(places), re.MULTILINE)


def _decoded(value: str) -> str:
    try:
        return base64.b64decode(value).decode(errors="surrogateescape")
    except (binascii.Error, ValueError):
        return ""


def _forms(value: str) -> set[str]:
    raw = value.encode(errors="surrogateescape")
    forms = {value, base64.b64encode(raw).decode()}
    if _NEEDS_QUOTING.search(value):
        lines = {line.strip() for line in value.splitlines()}
        forms |= {
            value.strip(),
            value.replace(" ", "+"),
            repr(value)[1:-1],
            repr(value + '"')[1:-2],  # as within a longer string, where a ' is escaped
            ascii(value)[1:-1],
            repr(raw)[2:-1],
            json.dumps(value)[1:-1],
            json.dumps(value, ensure_ascii=False)[1:-1],
            *(line for line in lines if len(line) >= _PIECE),
        }
    if len(raw) >= _PIECE:  # within longer base64, as in Basic authentication, at each alignment
        middles = (raw[skip : len(raw) - (len(raw) - skip) % 3] for skip in range(3))
        forms |= {base64.b64encode(middle).decode() for middle in middles}
    return {form for form in forms if form.strip()}
