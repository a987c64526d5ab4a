import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from towline.protocol.limits import MAX_STORED_DEPTH
from towline.protocol.nesting import is_too_deep, truncate

TEXT = st.text('{}[]"\\a', max_size=6)
VALUES = st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


def nested(depth):
    return b'{"a":' * (depth - 1) + b"{}" + b"}" * (depth - 1)


def depth_of(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@pytest.mark.parametrize(("extra", "refused"), [(0, False), (1, True), (5000, True)])
def test_the_limit_is_exact(extra, refused):
    assert is_too_deep(nested(MAX_STORED_DEPTH + extra)) is refused


@given(VALUES, st.integers(1, 4))
def test_brackets_in_strings_do_not_count(value, limit):
    assert is_too_deep(json.dumps(value).encode(), limit) is (depth_of(value) > limit)


def test_a_truncated_object_decodes_keeps_its_other_fields_and_is_still_known():
    cut = truncate(b'{"junk":' + nested(5000) + b',"name":"x"}')

    assert json.loads(cut)["name"] == "x" and is_too_deep(cut)
