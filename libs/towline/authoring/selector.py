"""Label selectors, in Kubernetes' own syntax."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_NAME = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}"
_VALUE = re.compile(rf"(?:{_NAME})?", re.ASCII)
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})"
    rf"|(?P<key>{_KEY})(?:\s*(?P<sign>==|!=|=)(?P<value>[^,]*)"
    rf"|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?:,(?!\s*\Z)|\Z)",
    re.ASCII,
)


class _Requirement(NamedTuple):
    """The label `key` is there, with one of `values` if any are given. Or, negated, it is not."""

    key: str
    values: tuple[str, ...]
    negated: bool

    def holds(self, value: str | None) -> bool:
        found = value is not None and (not self.values or value in self.values)
        return found != self.negated

    def __str__(self) -> str:
        if not self.values:
            return f"!{self.key}" if self.negated else self.key
        if len(self.values) == 1:
            return f"{self.key}{'!=' if self.negated else '='}{self.values[0]}"
        return f"{self.key} {'notin' if self.negated else 'in'} ({','.join(self.values)})"


class Selector:
    """Picks objects by label: `Selector({"tier": "web"})` or `Selector("tier in (web,api),!old")`.

    An empty selector picks everything. `namespace` is for a cluster-scoped parent's related
    objects, which are otherwise picked from every namespace.
    """

    def __init__(self, labels: Mapping[str, str] | str = "", *, namespace: str = "") -> None:
        self.namespace = namespace
        if isinstance(labels, str):
            requirements = _parse(labels.strip())
        else:
            requirements = [_Requirement(key, (value,), False) for key, value in labels.items()]
        for key, values, _ in requirements:
            if not re.fullmatch(_KEY, key, re.ASCII):
                raise ValueError(f"{key!r} is not a valid label key")
            for value in values:
                if not isinstance(value, str) or not _VALUE.fullmatch(value):
                    raise ValueError(f"{value!r} is not a valid value for the label {key}")
        self._requirements = sorted(requirements)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.holds(labels.get(each.key)) for each in self._requirements)

    def overlaps(self, other: "Selector") -> bool:
        """Whether some object could match both."""
        both = [*self._requirements, *other._requirements]
        for key in {each.key for each in both}:
            rules = [each for each in both if each.key == key]
            candidates = [None, "any other value", *(v for each in rules for v in each.values)]
            if not any(all(each.holds(value) for each in rules) for value in candidates):
                return False
        return True

    def __str__(self) -> str:
        return ",".join(map(str, self._requirements))

    def __repr__(self) -> str:
        return f"Selector({str(self)!r})"


def _parse(text: str) -> list[_Requirement]:
    requirements = []
    position = 0
    while position < len(text):
        term = _TERM.match(text, position)
        if term is None:
            raise ValueError(f"{text!r} is not a label selector, such as 'tier=web,!old'")
        position = term.end()
        listed = term["value"] if term["sign"] else term["values"]
        values = () if listed is None else tuple(sorted(v.strip() for v in listed.split(",")))
        negated = bool(term["absent"]) or term["sign"] == "!=" or term["word"] == "notin"
        requirements.append(_Requirement(term["absent"] or term["key"], values, negated))
    return requirements
