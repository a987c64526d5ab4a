"""Go's `fmt.Sprintf` and `json.Marshal`, for JSON values.

Compositions were written against these, and their output names cloud resources and feeds hashes,
so it must match to the byte. That includes how Go reports a mistake: `%!d(string=a)`.
"""

import json
import re
from decimal import Decimal
from typing import Any, NamedTuple

_DIRECTIVE = re.compile(
    r"%(?P<flags>[-+# 0]*)(?:\[(?P<early>[^\]]*)\](?=[*.]))?(?P<width>\*|[0-9]{1,6})?"
    r"(?:\.(?:\[(?P<middle>[^\]]*)\](?=\*))?(?P<precision>\*|[0-9]{0,6}))?"
    r"(?:\[(?P<late>[^\]]*)\])?(?P<verb>.|\Z)",
    re.DOTALL,
)
_TYPES = {
    bool: "bool",
    int: "int64",
    float: "float64",
    str: "string",
    list: "[]interface {}",
    dict: "map[string]interface {}",
    type(None): "<nil>",
}
_ESCAPES = dict(zip("\a\b\f\n\r\t\v\\", (f"\\{c}" for c in "abfnrtv\\"), strict=True))
_BASES = {"d": "d", "v": "d", "b": "b", "o": "o", "O": "o", "x": "x", "X": "X"}
_PREFIXES = {"b": "0b", "o": "0", "x": "0x", "X": "0X"}
_HTML = {ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"}
_MAX_WIDTH = 1_000_000


class _Style(NamedTuple):
    flags: str = ""
    width: int = 0
    precision: int | None = None


class _Whole(int):
    """A number that Crossplane holds as an int64 in some places, and as a float64 in others."""


_TYPES[_Whole] = "int64"


def format_numbers(template: str, *arguments: Any) -> str:
    """`sprintf`, in which a whole number takes the verbs of a float too."""
    return sprintf(template, *(_Whole(each) if type(each) is int else each for each in arguments))


def text(value: Any) -> str:
    """`%v`."""
    return _format(value, "v", _Style())


def sprintf(template: str, *arguments: Any) -> str:
    position, reordered, bad_index = 0, False, False

    def seek(index: str | None) -> None:
        nonlocal position, reordered, bad_index
        if index is not None:
            reordered = True
            if re.fullmatch("[0-9]{1,6}", index) and 1 <= int(index) <= len(arguments):
                position = int(index) - 1
            else:
                bad_index = True

    def number(given: str | None) -> int | None:
        nonlocal position
        if given != "*":
            return None if given is None else int(given or 0)
        if position >= len(arguments):
            return None
        value, position = arguments[position], position + 1
        return value if type(value) in (int, _Whole) and abs(value) <= _MAX_WIDTH else None

    def directive(found: re.Match[str]) -> str:
        nonlocal position, bad_index
        bad_index, verb = False, found["verb"]
        seek(found["early"])
        width = number(found["width"])
        seek(found["middle"])
        precision = number(found["precision"])
        seek(found["late"])
        precision = None if precision is None or precision < 0 else precision
        said = "%!(BADWIDTH)" * (found["width"] == "*" and width is None)
        said += "%!(BADPREC)" * (found["precision"] == "*" and precision is None)
        if verb in ("", "%"):
            return said + (verb or "%!(NOVERB)")
        if bad_index or position >= len(arguments):
            return f"{said}%!{verb}({'BADINDEX' if bad_index else 'MISSING'})"
        position += 1
        style = _Style(found["flags"] + "-" * ((width or 0) < 0), abs(width or 0), precision)
        return said + _format(arguments[position - 1], verb, style)

    result = _DIRECTIVE.sub(directive, template)
    if not reordered and position < len(arguments):
        result += f"%!(EXTRA {', '.join(_typed(v, _Style()) for v in arguments[position:])})"
    return result


def to_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(k)}:{to_json(value[k])}" for k in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, float):
        plain = value == 0 or 1e-6 <= abs(value) < 1e21
        return decimal(value) if plain else repr(value).replace("e-0", "e-")
    return json.dumps(value, ensure_ascii=False).translate(_HTML)


def decimal(value: float) -> str:
    """The fewest digits that read back as `value`, with no exponent."""
    return format(Decimal(repr(value)).normalize(), "f")


def _typed(value: Any, style: _Style) -> str:
    return "<nil>" if value is None else f"{_TYPES[type(value)]}={_format(value, 'v', style)}"


def _format(value: Any, verb: str, style: _Style) -> str:
    result: str | None
    if verb == "T":
        result = _pad(_TYPES[type(value)], style)
    elif isinstance(value, list):
        result = "[" + " ".join(_element(item, verb, style) for item in value) + "]"
    elif isinstance(value, dict):
        pairs = (":".join(_element(v, verb, style) for v in (k, value[k])) for k in sorted(value))
        result = f"map[{' '.join(pairs)}]"
    elif value is None:
        result = _pad("<nil>", style) if verb == "v" else None
    elif isinstance(value, bool):
        result = _pad(str(value).lower(), style) if verb in "vt" else None
    elif isinstance(value, _Whole) and verb in "eEfFgG":
        result = _float(float(value), verb, style)
    elif isinstance(value, int):
        result = _integer(value, verb, style)
    elif isinstance(value, float):
        result = _float(value, verb, style)
    else:
        result = _string(value, verb, style)
    return f"%!{verb}({_typed(value, style)})" if result is None else result


def _element(value: Any, verb: str, style: _Style) -> str:
    return "<nil>" if value is None else _format(value, verb, style)


def _string(value: str, verb: str, style: _Style) -> str | None:
    if verb in "xX":
        digits = value.encode()[: style.precision].hex()
        digits = f"0x{digits}" if "#" in style.flags and digits else digits
        return _pad(digits.upper() if verb == "X" else digits, style)
    value = value[: style.precision]
    if verb == "q" or (verb == "v" and "#" in style.flags):
        return _pad(_quote(value, '"', ascii_only=verb == "q" and "+" in style.flags), style)
    return _pad(value, style) if verb in "sv" else None


def _integer(value: int, verb: str, style: _Style) -> str | None:
    if verb in "cq":
        valid = 0 <= value <= 0x10FFFF and not 0xD800 <= value <= 0xDFFF
        character = chr(value) if valid else "\ufffd"
        return _pad(character if verb == "c" else _quote(character, "'"), style)
    if verb == "U":
        return _pad(f"U+{value % 2**64:04X}", style)
    if verb not in _BASES:
        return None
    digits = format(abs(value), _BASES[verb])
    sign = _sign(value < 0, verb, style)
    if style.precision is not None:
        digits = digits.zfill(style.precision) if value or style.precision else ""
    elif _zero_padded(style):
        digits = digits.zfill(style.width - len(sign))
    prefix = "0o" if verb == "O" else _PREFIXES.get(verb, "") if "#" in style.flags else ""
    prefix = "" if prefix == "0" and digits.startswith("0") else prefix
    return _pad(sign + prefix + digits, style._replace(flags=style.flags.replace("0", "")))


def _float(value: float, verb: str, style: _Style) -> str | None:
    size, precision = abs(value), style.precision
    if verb in "eEfF":
        digits = format(size, f".{6 if precision is None else precision}{verb}")
    elif verb not in "vgG":
        return None
    elif precision is not None:
        digits = format(size, f".{precision}g")
    elif size == 0 or 1e-4 <= size < 1e6:
        digits = decimal(size)
    else:
        mantissa, _, exponent = format(Decimal(repr(size)).normalize(), "e").partition("e")
        digits = f"{mantissa}e{int(exponent):+03d}"
    sign = _sign(repr(value).startswith("-"), verb, style)
    digits = digits.rjust(style.width - len(sign), "0") if _zero_padded(style) else digits
    return _pad(sign + (digits.upper() if verb == "G" else digits), style)


def _sign(negative: bool, verb: str, style: _Style) -> str:
    if negative:
        return "-"
    return "+" if "+" in style.flags and verb != "v" else " " if " " in style.flags else ""


def _zero_padded(style: _Style) -> bool:
    return "0" in style.flags and "-" not in style.flags


def _pad(value: str, style: _Style) -> str:
    if "-" in style.flags:
        return value.ljust(style.width)
    return value.rjust(style.width, "0" if _zero_padded(style) else " ")


def _quote(value: str, mark: str, ascii_only: bool = False) -> str:
    def escaped(character: str) -> str:
        code = ord(character)
        if character == mark or character in _ESCAPES:
            return _ESCAPES.get(character, f"\\{mark}")
        if character.isprintable() and (code < 0x80 or not ascii_only):
            return character
        if code < 0x80:
            return f"\\x{code:02x}"
        return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"

    return mark + "".join(map(escaped, value)) + mark
