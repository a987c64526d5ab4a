"""Transforms: what a patch does to a value on its way.

Each type checks its settings when it is read, and `apply` is a pure function of the value.
Regular expressions are RE2, as in Go, so a match takes time in proportion to its input.
"""

import base64
import functools
import hashlib
import math
import re
import zlib
from collections.abc import Callable
from typing import Any, Literal

import msgspec
import re2  # type: ignore[import-untyped]

from towline.authoring.scalars import Quantity
from towline.crossplane.builtin import golang
from towline.crossplane.decode import Json, Mistake, Part, need
from towline.engine.errors import Explained
from towline.engine.fieldpath import type_name
from towline.protocol.limits import MAX_MANIFEST_BYTES, shorten

_BOOLEANS = dict.fromkeys(("1", "t", "T", "TRUE", "True", "true"), True)
_BOOLEANS |= dict.fromkeys(("0", "f", "F", "FALSE", "False", "false"), False)
_INTEGER = re.compile(r"[-+]?[0-9]{1,64}")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TYPES = {
    str: "string",
    int: "int64",
    float: "float64",
    bool: "bool",
    dict: "object",
    list: "array",
}


class TransformError(Explained):
    """The message may quote the value."""


@functools.cache
def regexp(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        why = error.args[0].decode(errors="replace")
        raise Mistake(f"{pattern!r} is not an RE2 regular expression: {why}") from None


class Pattern(Part):
    type: Literal["literal", "regexp"] = "literal"
    literal: str | None = None
    regexp: str | None = None
    result: Any = None

    def __post_init__(self) -> None:
        given = need(getattr(self, self.type), f"{self.type} in each pattern of that type")
        if self.type == "regexp":
            regexp(given)

    def matches(self, value: str) -> bool:
        if self.type == "literal":
            return value == self.literal
        return regexp(self.regexp).search(value) is not None


class Match(Part):
    patterns: list[Pattern] = []
    fallback_value: Any = None
    fallback_to: Literal["Value", "Input"] = "Value"

    def __post_init__(self) -> None:
        if self.fallback_to == "Input" and self.fallback_value is not None:
            raise Mistake("it has both fallbackValue and fallbackTo: Input; drop one")

    def apply(self, value: Any) -> Any:
        for pattern in self.patterns:
            if pattern.matches(_string(value)):
                return pattern.result
        return value if self.fallback_to == "Input" else self.fallback_value


class Math(Part):
    type: Literal["Multiply", "ClampMin", "ClampMax"] = "Multiply"
    multiply: int | None = None
    clamp_min: int | None = None
    clamp_max: int | None = None

    def __post_init__(self) -> None:
        given = {"Multiply": self.multiply, "ClampMin": self.clamp_min, "ClampMax": self.clamp_max}
        self._operand = need(given[self.type], f"math.{self.type[0].lower()}{self.type[1:]}")
        if not -(2**63) <= self._operand < 2**63:
            raise Mistake(f"{self._operand} does not fit in 64 bits")

    def apply(self, value: Any) -> Any:
        if type(value) not in (int, float):
            raise TransformError(f"it takes a number, not {type_name(value)}")
        if self.type == "Multiply":
            return _in_range(value * self._operand)
        return type(value)((max if self.type == "ClampMin" else min)(value, self._operand))


class Regexp(Part):
    unsupported = ("replace",)

    match: str
    group: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.group <= regexp(self.match).groups:
            raise Mistake(f"{self.match!r} has no group {self.group}")


class Join(Part):
    separator: str = ""


class Replace(Part):
    search: str
    replace: str = ""


class String(Part):
    type: Literal["Format", "Convert", "TrimPrefix", "TrimSuffix", "Regexp", "Join", "Replace"] = (
        "Format"
    )
    fmt: str | None = None
    convert: (
        Literal[
            "ToUpper",
            "ToLower",
            "ToBase64",
            "FromBase64",
            "ToJson",
            "ToSha1",
            "ToSha256",
            "ToSha512",
            "ToAdler32",
        ]
        | None
    ) = None
    trim: str | None = None
    regexp: Regexp | None = None
    join: Join | None = None
    replace: Replace | None = None

    def __post_init__(self) -> None:
        field = {"Format": "fmt", "TrimPrefix": "trim", "TrimSuffix": "trim"}.get(self.type)
        field = field or self.type.lower()
        self._setting: Any = need(getattr(self, field), f"string.{field} for the type {self.type}")

    def apply(self, value: Any) -> str:
        setting = self._setting
        match self.type:
            case "Format":
                return golang.format_numbers(setting, value)
            case "Convert":
                return _STRING_CONVERSIONS[setting](value)
            case "TrimPrefix":
                return golang.text(value).removeprefix(setting)
            case "TrimSuffix":
                return golang.text(value).removesuffix(setting)
            case "Regexp":
                if (found := regexp(setting.match).search(golang.text(value))) is None:
                    raise TransformError(f"{setting.match!r} does not match {_quoted(value)}")
                return found.group(setting.group) or ""
            case "Join":
                if not isinstance(value, list):
                    raise TransformError(f"Join takes an array, not {type_name(value)}")
                _check_size(len(value) * len(setting.separator))
                return str(setting.separator).join(map(golang.text, value))
            case "Replace":
                text = golang.text(value)
                _check_size(text.count(setting.search) * len(setting.replace))
                return text.replace(setting.search, setting.replace)


class Convert(Part):
    to_type: Literal["string", "int", "int64", "bool", "float64", "object", "array"]
    format: Literal["none", "quantity", "json"] = "none"

    def apply(self, value: Any) -> Any:
        source, target = _TYPES.get(type(value)), "int64" if self.to_type == "int" else self.to_type
        if source == target:
            return value
        conversion = _CONVERSIONS.get((source, target, self.format))
        if conversion is None:
            how = "" if self.format == "none" else f" with the format {self.format}"
            raise TransformError(f"{type_name(value)} can't be converted to {target}{how}")
        try:
            return _in_range(conversion(value))
        except (ValueError, KeyError, RecursionError):
            wanted = "quantity" if self.format == "quantity" else target
            raise TransformError(f"{_quoted(value)} is not a valid {wanted}") from None


class Transform(Part):
    type: Literal["map", "match", "math", "string", "convert"]
    map: Json | None = None
    match: Match | None = None
    math: Math | None = None
    string: String | None = None
    convert: Convert | None = None

    def __post_init__(self) -> None:
        need(getattr(self, self.type), f"{self.type}, since that is its type")

    def apply(self, value: Any) -> Any:
        if self.type == "map" and self.map is not None:
            if _string(value) not in self.map:
                raise TransformError(f"{_quoted(value)} is not among {', '.join(self.map)}")
            return self.map[value]
        result = getattr(self, self.type).apply(value)
        if isinstance(result, str):
            _check_size(len(result))
        return result


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise TransformError(f"it takes a string, not {type_name(value)}")
    return value


def _quoted(value: Any) -> str:
    return f'"{shorten(golang.text(value), 200)}"'


def _check_size(characters: int) -> None:
    """A chain of transforms could otherwise double a string until memory ran out."""
    if characters > MAX_MANIFEST_BYTES:
        raise TransformError("the result is larger than any object may be")


def _in_range(value: Any) -> Any:
    overflows = type(value) is int and not -(2**63) <= value < 2**63
    if overflows or (type(value) is float and not math.isfinite(value)):
        raise TransformError("the result does not fit in 64 bits")
    return value


def _spelled(pattern: re.Pattern[str], value: str) -> str:
    """Python would also take spaces, underscores and other scripts' digits."""
    if not pattern.fullmatch(value):
        raise ValueError
    return value


def _hashed(value: Any) -> bytes:
    return (value if isinstance(value, str) else golang.to_json(value)).encode()


def _from_base64(value: Any) -> str:
    try:
        encoded = golang.text(value).replace("\n", "").replace("\r", "")
        return base64.b64decode(encoded, validate=True).decode(errors="replace")
    except ValueError:
        raise TransformError("the value is not base64") from None


def _each_letter(change: Callable[[str], str], value: Any) -> str:
    """Go changes case a letter at a time, so "ß" does not become "SS"."""
    return "".join(new if len(new := change(old)) == 1 else old for old in golang.text(value))


_STRING_CONVERSIONS: dict[str, Callable[[Any], str]] = {
    "ToUpper": functools.partial(_each_letter, str.upper),
    "ToLower": functools.partial(_each_letter, str.lower),
    "ToBase64": lambda value: base64.b64encode(golang.text(value).encode()).decode(),
    "FromBase64": _from_base64,
    "ToJson": golang.to_json,
    "ToSha1": lambda value: hashlib.sha1(_hashed(value), usedforsecurity=False).hexdigest(),
    "ToSha256": lambda value: hashlib.sha256(_hashed(value)).hexdigest(),
    "ToSha512": lambda value: hashlib.sha512(_hashed(value)).hexdigest(),
    "ToAdler32": lambda value: str(zlib.adler32(_hashed(value))),
}

_CONVERSIONS: dict[tuple[str | None, str, str], Callable[[Any], Any]] = {
    ("string", "int64", "none"): lambda value: int(_spelled(_INTEGER, value)),
    ("string", "float64", "none"): lambda value: float(_spelled(_FLOAT, value)),
    ("string", "bool", "none"): _BOOLEANS.__getitem__,
    ("string", "float64", "quantity"): lambda value: float(Quantity(value).value),
    ("string", "object", "json"): lambda value: msgspec.json.decode(value, type=dict),
    ("string", "array", "json"): lambda value: msgspec.json.decode(value, type=list),
    ("int64", "string", "none"): str,
    ("int64", "float64", "none"): float,
    ("int64", "bool", "none"): lambda value: value == 1,
    ("float64", "string", "none"): golang.decimal,
    ("float64", "int64", "none"): int,
    ("float64", "bool", "none"): lambda value: value == 1,
    ("bool", "string", "none"): golang.text,
    ("bool", "int64", "none"): int,
    ("bool", "float64", "none"): float,
}
