"""Short strings that match a regular expression, to stand in for a field that has a pattern."""

import re
import string
from typing import Any

_parser: Any = re._parser  # type: ignore[attr-defined]

_ALPHABET = "12" + string.ascii_letters + "03456789" + string.punctuation + " "
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}


def matching(pattern: str, choice: int, least: int) -> str | None:
    """One of at least that length. The choices 0 and 1 give different ones, where they can."""
    tree = _parser.parse(pattern)
    for repeats in sorted({1, 0, 2, least // 2, least}, key=lambda each: (not each, each)):
        text = _spell(tree, choice, repeats)
        if len(text) >= least and re.search(pattern, text):
            return text
    return None


def _spell(tree: Any, choice: int, repeats: int) -> str:
    text = ""
    for code, argument in tree:
        match code.name:
            case "LITERAL":
                text += chr(argument)
            case "IN" | "ANY" | "NOT_LITERAL":
                members = argument if code.name == "IN" else [(code, argument)]
                text += ([c for c in _ALPHABET if _admits(members, c)][:2] or [""])[-choice]
            case "BRANCH":
                text += _spell(argument[1][-choice], choice, repeats)
            case "SUBPATTERN":
                text += _spell(argument[-1], choice, repeats)
            case "MAX_REPEAT" | "MIN_REPEAT":
                fewest, most, below = argument
                times = max(fewest, min(most, repeats)) if fewest or max(most, repeats) > 1 else 0
                text += _spell(below, choice, repeats) * times
    return text


def _admits(members: Any, character: str) -> bool:
    def has(name: str, argument: Any) -> bool:
        if name == "CATEGORY":
            known = _CATEGORIES[argument.name.rpartition("_")[2]]
            return bool(re.match(known, character)) != ("_NOT_" in argument.name)
        if name == "RANGE":
            return bool(argument[0] <= ord(character) <= argument[1])
        return name == "ANY" or (argument == ord(character)) == (name == "LITERAL")

    named = [(code.name, argument) for code, argument in members]
    negated: bool = named[0][0] == "NEGATE"
    return any(has(*each) for each in named[negated:]) != negated
