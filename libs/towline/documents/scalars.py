"""What an unquoted scalar means to kubectl.

kubectl reads YAML 1.1 with go-yaml and sends JSON. That differs from PyYAML: `y` is true, `1e3`
is a number, `1.0` arrives as `1`, and `12:30` and `2024-01-01` stay text.
"""

import base64
import math
import re

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE"), False),
    **dict.fromkeys(("on", "On", "ON"), True),
    **dict.fromkeys(("off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGERS = (
    (re.compile(r"[-+]?0[xX][0-9a-fA-F]+"), 16),
    (re.compile(r"[-+]?0[bB][01]+"), 2),
    (re.compile(r"[-+]?0[oO]?[0-7]+"), 8),
    (re.compile(r"[-+]?(0|[1-9][0-9]*)"), 10),
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 400
_STANDARD = "tag:yaml.org,2002:"
_TAGGED: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
    "null": (type(None),),
}


def plain(text: str) -> Scalar:
    """The value of an unquoted scalar. Raises ValueError if JSON can't hold it."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > _LONGEST_NUMBER:
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that Kubernetes can store; quote it")
    digits = text.replace("_", "")
    for pattern, base in _INTEGERS:
        if pattern.fullmatch(digits) and -(2**63) <= (whole := int(digits, base)) < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(value := float(digits)):
        return number(value)
    return text


def number(value: float) -> int | float:
    """Go writes a whole float with no fraction, so the API server sees an integer."""
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


def tagged(tag: str, text: str) -> Scalar:
    """The value of a scalar with an explicit tag. Raises ValueError if it is not one."""
    name = tag.removeprefix(_STANDARD)
    if name in ("!", "str", "timestamp"):
        return text
    if name == "binary":
        try:
            return base64.b64decode(text).decode(errors="replace")
        except ValueError:
            raise ValueError("this !!binary value is not base64") from None
    if name not in _TAGGED:
        raise ValueError(unknown_tag(tag))
    value = plain(text)
    if type(value) not in _TAGGED[name]:
        raise ValueError(f"this value is not a !!{name}")
    return value


def unknown_tag(tag: str) -> str:
    shown = tag.replace(_STANDARD, "!!")
    return f"the tag {shown[:80]!r} means nothing to Kubernetes; quote a value that starts with !"


def key(value: Scalar) -> str:
    """JSON's keys are text. Raises ValueError for null."""
    if value is None:
        raise ValueError("a key can't be null; quote it")
    return str(value).lower() if isinstance(value, bool) else str(value)
