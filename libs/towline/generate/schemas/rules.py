"""CEL rules: the author's own, and those that `Immutable` stands for.

Only the API server compiles CEL, so an author's expression is passed on as it is. What can be
known without compiling it is checked here, as is the cost of the rules that we write ourselves.
"""

import math
import re

from towline.authoring.markers import Immutable, Rule
from towline.generate.schemas.node import INT_OR_STRING, LIST_TYPE, VALIDATIONS, Node, Schema

_RESERVED = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package"
    "|namespace|return|var|void|while"
)
_ESCAPES = {"__": "__underscores__", ".": "__dot__", "-": "__dash__", "/": "__slash__"}
_REACHABLE = re.compile(r"[a-zA-Z_./-][a-zA-Z0-9_./-]*")
_STRING_LITERAL = re.compile(r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*\"""")

# The API server's figures: the most that a rule may cost, and the size it assumes when unbounded.
_COST_LIMIT = 10_000_000
_REQUEST_BYTES = 3 * 1024 * 1024
_UNBOUNDED = _REQUEST_BYTES // 3


def apply_rules(node: Node) -> None:
    """Rules add up. Of two with one expression, the one nearer to the field wins."""
    for rule in {rule.rule: rule for rule in node.markers(Rule)}.values():
        add_rule(node, rule)
    if immutable := node.marker(Immutable):
        if node.parent is None:
            raise node.error("Immutable marks a whole resource", "put it on the spec")
        add_rule(node, Rule("self == oldSelf", immutable.message))
        _check_cost(node)
        _forbid_removal(node, immutable.message)


def reads_old_self(expression: str) -> bool:
    """Whether this is a transition rule."""
    return bool(re.search(r"(?<![\w.])oldSelf\b", _STRING_LITERAL.sub("", expression)))


def is_removal_rule(expression: str) -> bool:
    """Whether this is a rule that `Immutable` put on a field's holder."""
    return bool(re.fullmatch(r"!\((has\([\w.]+\)( && )?)+\) \|\| has\(self\.\w+\)", expression))


def has(variable: str, *path: str) -> str:
    """The CEL test that every field along `path` is present."""
    names = [_escape(name) for name in path]
    return " && ".join(f"has({'.'.join([variable, *names[: i + 1]])})" for i in range(len(names)))


def _escape(name: str) -> str:
    if _RESERVED.fullmatch(name):
        return f"__{name}__"
    return re.sub(r"__|[./-]", lambda match: _ESCAPES[match[0]], name)


def add_rule(node: Node, rule: Rule) -> None:
    _check(node, rule)
    entry = {
        "rule": rule.rule,
        "message": rule.message,
        "messageExpression": rule.message_expression,
        "reason": rule.reason,
        "fieldPath": rule.field_path,
        "optionalOldSelf": rule.optional_old_self,
    }
    rules = node.schema.setdefault(VALIDATIONS, [])
    rules.append({keyword: value for keyword, value in entry.items() if value})
    rules.sort(key=lambda entry: entry["rule"])


def _check(node: Node, rule: Rule) -> None:
    if not rule.rule.strip():
        raise node.error("a Rule is empty", "give it a CEL expression")
    if "\n" in (rule.message or rule.rule).strip():
        raise node.error(
            "a Rule's message must be one line, and a rule of several lines must have one",
            "give it a one-line message",
        )
    if not _typed(node.schema):
        raise node.error("CEL cannot see a value of type Any", "give it a type, or use FreeForm")
    if not reads_old_self(rule.rule):
        if rule.optional_old_self:
            raise node.error("the Rule does not use oldSelf", "remove optional_old_self")
        return
    for container in node.containers:
        if container.json_type == "array" and container.schema.get(LIST_TYPE) != "map":
            raise node.error(
                f"Immutable and oldSelf need the old value, but the entries of {container.where} "
                "have no identity",
                "give that list a ListMap, or mark the list as a whole",
            )


def _typed(schema: Schema) -> bool:
    entries = schema.get("items") or schema.get("additionalProperties")
    return _typed(entries) if entries else "type" in schema or INT_OR_STRING in schema


def _forbid_removal(node: Node, message: str) -> None:
    """A rule on a field runs only while it is present, so its holders must refuse its removal.

    This stops at a list or map: removing a whole entry is not an edit of that entry.
    """
    path: tuple[str, ...] = ()
    while node.source and node.parent:
        path, holder = (node.name, *path), node.parent
        # Towline stores a status before the author's required fields have values.
        required = node.name in holder.schema.get("required", ()) and holder.path != ("status",)
        if node.schema.get("nullable") or not (required or "default" in node.schema):
            if not all(_REACHABLE.fullmatch(name) for name in path):
                raise node.error(f"CEL cannot name {'.'.join(path)}", "rename the field")
            expression = f"!({has('oldSelf', *path)}) || has(self.{_escape(node.name)})"
            add_rule(holder, Rule(expression, f"{'.'.join(path)} {message}"))
        node = holder


def _check_cost(node: Node) -> None:
    """Estimate as the API server does: the cost of one comparison, times how many there can be."""
    bounds = [_most_entries(container) for container in node.containers]
    count = _UNBOUNDED if _UNBOUNDED in bounds else math.prod(bounds)
    if count * (2 + math.ceil(_compared_size(node) / 10)) > _COST_LIMIT:
        lists = " and ".join(container.where for container in node.containers)
        raise node.error(
            "the API server would find Immutable too costly to check for every entry",
            f"bound the field and {lists} with Meta(max_length=...)",
        )


def _compared_size(node: Node) -> int:
    schema = node.schema
    if node.json_type == "array" or "additionalProperties" in schema:
        return _most_entries(node)
    if node.json_type not in ("string", None):
        return 1
    if schema.get("format") in ("date", "date-time", "duration"):
        return 32
    if "maxLength" in schema:
        return int(schema["maxLength"]) * (1 if schema.get("format") == "byte" else 4)
    if "enum" in schema and node.json_type:
        return max(len(choice or "") for choice in schema["enum"])
    return _REQUEST_BYTES


def _most_entries(node: Node) -> int:
    most: int = node.schema.get("maxItems") or node.schema.get("maxProperties") or _UNBOUNDED
    return most
