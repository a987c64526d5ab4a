"""Finds descriptions: a class's docstring, and the string that follows a field in its source."""

import ast
import inspect
from functools import cache
from itertools import pairwise


def class_docstring(cls: type) -> str | None:
    """The class's own docstring. A base's describes something else."""
    return inspect.cleandoc(vars(cls).get("__doc__") or "") or None


@cache
def field_docstrings(cls: type) -> dict[str, str]:
    """Docstrings by field name. Python discards them, so a class with no source has none."""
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
