"""Bounds and multiples, said in a way that the API server checks exactly.

It stores a schema's numbers as floats, and truncates them to int64 to compare them with a value
that has no fraction. So `maximum: 2**63 - 1` overflows and refuses 5, and `multipleOf: 0.5` refuses
2. A constraint that would not survive this becomes a CEL rule.
"""

from msgspec import Meta

from towline.authoring.markers import Rule
from towline.generate.schemas.node import Node
from towline.generate.schemas.rules import add_rule

_INT64 = range(-(2**63), 2**63)
_WORDS = {">=": "at least", ">": "above", "<=": "at most", "<": "below"}


def constrain(node: Node) -> None:
    for meta in node.markers(Meta):
        for operator, bound in ((">=", meta.ge), (">", meta.gt), ("<=", meta.le), ("<", meta.lt)):
            if bound is not None:
                _bound(node, operator, _plain(bound))
        if meta.multiple_of is not None:
            _multiple(node, _plain(meta.multiple_of))


def _bound(node: Node, operator: str, bound: float) -> None:
    keyword, inclusive = "minimum" if ">" in operator else "maximum", "=" in operator
    # Truncation moves a fraction towards 0, which on one side changes no integer's verdict.
    harmless = isinstance(bound, float) and ((bound > 0) == (keyword == "maximum")) == inclusive
    if _survives(bound) or harmless:
        node.schema[keyword] = bound
        if not inclusive:
            node.schema[f"exclusive{keyword.title()}"] = True
    elif (operator, bound) != ("<=", _INT64[-1]) or node.json_type == "number":  # else always true
        test = f"self {operator} {_literal(node, bound)}"
        _require(node, test, f"must be {_WORDS[operator]} {bound}")


def _multiple(node: Node, factor: float) -> None:
    if _survives(factor):
        node.schema["multipleOf"] = factor
        return
    literal = _literal(node, factor)
    if node.json_type == "number":  # CEL has no remainder for doubles
        test = f"double(int(self / {literal})) == self / {literal}"
    else:
        test = f"self % {literal} == 0"
    _require(node, test, f"must be a multiple of {factor}")


def _plain(number: float) -> float:
    """typing caches Meta(ge=1) and Meta(ge=1.0) as one, so they must be written alike."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _survives(number: float) -> bool:
    return isinstance(number, int) and number in _INT64 and float(number) == number


def _literal(node: Node, number: float) -> str:
    return repr(float(number) if node.json_type == "number" else number)


def _require(node: Node, test: str, message: str) -> None:
    add_rule(node, Rule(test if node.json_type else f"type(self) == string || {test}", message))
