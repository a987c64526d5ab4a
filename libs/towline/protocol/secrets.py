"""Keeping the values of Secrets out of text.

An error can quote a value raw, in base64, escaped, or a line at a time. Each form is masked.
"""

import base64
import binascii
import json
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Any

MASK = "***"

_SHORT = 4
"""A value shorter than this is masked only as a whole word, or no message could be read."""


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
        self._forms: list[str] = []
        self._known = 0

    def __call__(self, text: str) -> str:
        if not text or not self.values:
            return text
        if self._known != len(self.values):
            values = list(self.values)
            forms = {form for value in values for form in _forms(value) if form.strip()}
            self._forms = sorted(forms, key=lambda form: (-len(form), form))
            self._known = len(values)
        for form in self._forms:
            if form not in text:
                continue
            if len(form) < _SHORT:
                text = re.sub(rf"(?<![\w*]){re.escape(form)}(?![\w*])", MASK, text)
            else:
                text = text.replace(form, MASK)
        return text


def _decoded(value: str) -> str:
    try:
        return base64.b64decode(value).decode(errors="surrogateescape")
    except (binascii.Error, ValueError):
        return ""


def _forms(value: str) -> set[str]:
    raw = value.encode(errors="surrogateescape")
    lines = {line.strip() for line in value.splitlines()}
    return {
        value,
        value.strip(),
        base64.b64encode(raw).decode(),
        repr(value)[1:-1],
        repr(raw)[2:-1],
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        urllib.parse.quote(raw, safe=""),
        *(line for line in lines if len(line) >= 2 * _SHORT),
    }
