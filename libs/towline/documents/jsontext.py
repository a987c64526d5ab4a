"""Reads JSON, which is nearly YAML but for surrogate pairs, long keys and objects in a row."""

import json
import math
import re
from typing import Any

from towline.documents import scalars
from towline.documents.errors import DocumentError
from towline.documents.limits import MAX_DEPTH, MAX_VALUES

_SPACE = re.compile(r"[ \t\n]*")
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)(\s*+:)?|[\[\]{}]|[^\s,:\[\]{}"]++', re.DOTALL)
_DECODER = json.JSONDecoder(parse_float=lambda text: scalars.number(float(text)))
_NUMBER = re.compile(r"-?(?:[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?|Infinity)|NaN")


def json_values(text: str, name: str) -> list[tuple[int, Any]]:
    """Each value's first line and value. Raises json.JSONDecodeError if the text is not JSON."""
    _check(text, name)
    values: list[tuple[int, Any]] = []
    line, counted, position = 1, 0, 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        line += text.count("\n", counted, space.end())
        counted = space.end()
        value, position = _DECODER.raw_decode(text, counted)
        values.append((line, value))
    return values


def _check(text: str, name: str) -> None:
    """Find, with its line, what the json module would pass over or choke on."""

    def error(problem: str) -> DocumentError:
        return DocumentError(name, text.count("\n", 0, token.start()) + 1, problem)

    open_keys: list[dict[str, int]] = []
    for count, token in enumerate(_TOKEN.finditer(text)):
        word = token[0]
        if count > MAX_VALUES:
            raise error(f"the file holds more than {MAX_VALUES:,} values")
        if word in "[{":
            open_keys.append({})
            if len(open_keys) > MAX_DEPTH:
                raise error(f"nested more than {MAX_DEPTH} levels deep")
        elif word in "]}":
            del open_keys[-1:]
        elif token[1]:
            string = _DECODER.raw_decode(text, token.start())[0]
            if "\\u" in word and re.search("[\ud800-\udfff]", string):
                raise error("this text holds half of a surrogate pair")
            if token[2] and open_keys:
                first = open_keys[-1].setdefault(string, token.start())
                if first != token.start():
                    earlier = text.count("\n", 0, first) + 1
                    raise error(f"the key {string[:80]!r} is already on line {earlier}")
        elif _NUMBER.fullmatch(word):
            if not math.isfinite(float(word)):
                raise error("this is not a number that Kubernetes can store")
        elif word not in ("true", "false", "null"):
            raise json.JSONDecodeError(
                "Expecting a value, or a name in quotes", text, token.start()
            )
