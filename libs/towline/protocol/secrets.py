"""Keeping the values of Secrets out of text.

An error can quote a value raw, in base64, escaped, percent-encoded, a line at a time, or cut short.
Each form is masked.
"""

import base64
import binascii
import json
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
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = set(values)
        self._forms: dict[str, set[str]] = {}

    def __call__(self, text: str) -> str:
        if not text or not self.values:
            return text
        known = self._forms
        self._forms = known = {v: known.get(v) or _forms(v) for v in list(self.values)}
        spans = [
            (offsets[start], offsets[end])
            for view, offsets in _views(text)
            for forms in known.values()
            for form in forms
            if form[:_PIECE] in view or form[-_PIECE:] in view
            for start, end in _find(form, view)
        ]
        parts, position = [], 0
        for start, end in sorted(spans):
            if start >= position:
                parts += [text[position:start], MASK]
            position = max(position, end)
        return "".join([*parts, text[position:]])


class RecentScrubber(Scrubber):
    """Of the latest values that a process has seen, for text that belongs to no one reconcile."""

    def __init__(self) -> None:
        super().__init__()
        self._order: dict[str, None] = {}
        self._characters = 0
        self._lock = threading.Lock()

    def remember(self, values: Iterable[str]) -> None:
        with self._lock:
            for value in values:
                self._characters += 0 if value in self.values else len(value)
                self._order.pop(value, None)
                self._order[value] = None
                self.values.add(value)
            while len(self._order) > _RECENT_VALUES or self._characters > _RECENT_CHARACTERS:
                oldest = next(iter(self._order))
                del self._order[oldest]
                self.values.remove(oldest)
                self._characters -= len(oldest)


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


def _find(form: str, text: str) -> Iterator[Span]:
    if len(form) < _SHORT:
        yield from (found.span(found.lastindex or 0) for found in _quoted(form).finditer(text))
        return
    for start, end in _common_starts(form, text):
        if end - start >= min(len(form), _LONG_PIECE) or _CUT_AFTER.match(text, end):
            yield start, end
    if len(form) > _PIECE:
        for before, after in _common_starts(form[::-1], text[::-1]):
            start, end = len(text) - after, len(text) - before
            if end - start >= _LONG_PIECE or text.endswith(("...", "…"), 0, start):
                yield start, end


def _common_starts(form: str, text: str) -> Iterator[Span]:
    """Each stretch of the text that is the form, or its beginning."""
    head = form[:_PIECE]
    start = text.find(head)
    while start >= 0:
        length, most = len(head), min(len(form), len(text) - start)
        if text.startswith(form, start):
            length = len(form)
        while length < most and text[start + length] == form[length]:
            length += 1
        yield start, start + length
        start = text.find(head, start + (length if length >= min(len(form), _LONG_PIECE) else 1))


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
    lines = {line.strip() for line in value.splitlines()}
    forms = {
        value,
        value.strip(),
        value.replace(" ", "+"),
        base64.b64encode(raw).decode(),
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
