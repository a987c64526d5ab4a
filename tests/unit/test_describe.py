"""What a status says of an exception in the operator's code."""

import pytest

from towline.engine.errors import describe


def noted():
    error = KeyError("port")
    error.add_note("while reading the settings")
    return error


@pytest.mark.parametrize(
    ("error", "says"),
    [
        (ValueError("bad"), "ValueError: bad"),
        (noted(), "KeyError: 'port'"),
        (SyntaxError("bad", ("x.py", 1, 1, "a b")), "SyntaxError: bad"),
        (
            ExceptionGroup("tasks", [OSError("a"), ExceptionGroup("", [OSError("b"), noted()])]),
            "OSError: a; OSError: b; KeyError: 'port'",
        ),
        (ExceptionGroup("tasks", [OSError("a"), OSError("a")]), "OSError: a"),
    ],
)
def test_the_cause_is_named_whatever_wraps_or_follows_it(error, says):
    assert describe(error) == says
