"""Mistakes of copying and pasting, which a YAML parser reports as something else or not at all."""

import re
import unicodedata

import yaml

_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u3000]"
_FENCE = re.compile(r" {0,3}(```|~~~)")
_TAB = re.compile(r"[ -]*\t")
_ODD_SPACE_AS_SYNTAX = re.compile(rf"(?:[ -]*|[ -]*[\w./\"'-]+:)({_ODD_SPACE})")


def explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """The line to blame, counted from 1, and why. Unlike the error's own text, it quotes none."""
    lines = text.split("\n")
    last = error.problem_mark.line + 1 if error.problem_mark else 1
    first = error.context_mark.line + 1 if error.context_mark else last
    for number in range(max(first - 1, 1), min(last, len(lines)) + 1):  # it may notice a line late
        line = lines[number - 1]
        if _FENCE.match(line):
            return number, "this is a Markdown code fence; keep only what is between the fences"
        if cause := odd_space(line):
            return number, cause
        if number == last and _TAB.match(line):
            return number, "there is a tab; indent with spaces, not tabs"
    context = f" ({error.context}, from line {first})" if error.context else ""
    return last, f"not valid YAML: {error.problem}{context}"


def odd_space(line: str) -> str:
    """Why not, if something that only looks like a space indents a line or follows its key."""
    if not (found := _ODD_SPACE_AS_SYNTAX.match(line)):
        return ""
    character = found[1]
    name = "non-breaking space" if character == "\u00a0" else unicodedata.name(character).lower()
    return f"there is an invisible {name} (U+{ord(character):04X}); make it a plain space"
