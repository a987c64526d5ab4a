"""Finds descriptions: a class's docstring, and the string that follows a field in its source."""

import ast
import inspect
import re
from functools import cache
from itertools import pairwise

_LIGHTKUBE = "lightkube."
_PARAMETER = re.compile(r"^ *\* \*\*(\w+)\*\* ``.*?`` - ", re.MULTILINE)


def class_docstring(cls: type) -> str | None:
    """The class's own docstring. A base's describes something else."""
    if cls.__module__.startswith(_LIGHTKUBE):
        return _from_lightkube(cls)[0] or None
    return inspect.cleandoc(vars(cls).get("__doc__") or "") or None


@cache
def field_docstrings(cls: type) -> dict[str, str]:
    """Docstrings by field name. Python discards them, so a class with no source has none."""
    if cls.__module__.startswith(_LIGHTKUBE):
        return _from_lightkube(cls)[1]
    try:
        source = inspect.getsource(cls)
        # Dedenting a nested class would fail on a string that reaches the left margin.
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):
        return {}
    classes = (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    body = next((node.body for node in classes if node.name == cls.__name__), [])
    found = {}
    for statements in pairwise(body):
        match statements:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found


def _from_lightkube(cls: type) -> tuple[str, dict[str, str]]:
    """Its docstrings are reST: the class's description, then a bullet for each field."""
    model = next((c for c in cls.__mro__ if c.__module__.startswith(f"{_LIGHTKUBE}models")), cls)
    summary, _, listed = (model.__doc__ or "").partition("**parameters**")
    _, *parts = _PARAMETER.split(listed)
    return _unwrapped(summary), dict(zip(parts[::2], map(_unwrapped, parts[1::2]), strict=True))


def _unwrapped(text: str) -> str:
    return " ".join(text.split())
