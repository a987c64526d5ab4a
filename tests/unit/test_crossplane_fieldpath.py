"""Field paths."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from towline.engine.fieldpath import Missing, PathError, expand, get, parse, read, show, write

keys = st.text("ab01./- é", min_size=1, max_size=6).filter(lambda key: not key.isdigit())
paths = st.tuples(keys, st.lists(keys | st.integers(0, 5), max_size=5)).map(lambda p: (p[0], *p[1]))
values = st.recursive(
    st.none() | st.integers() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("a.b", ("a", "b")),
        ("a[0][12].b", ("a", 0, 12, "b")),
        ("a[key.with/dots]", ("a", "key.with/dots")),
        ('a["key"]', ("a", "key")),
        ("a['k.y']", ("a", "k.y")),
        ('a["0"]', ("a", "0")),
        ("a.0", ("a", "0")),
        ("a[-1]", ("a", "-1")),
        ("[a].b", ("a", "b")),
        ("a[*].b", ("a", "*", "b")),
    ],
)
def test_a_path_is_keys_and_indexes(text, path):
    assert parse(text) == path


@pytest.mark.parametrize("text", ["", ".a", "a.", "a..b", "a[", "a[]", "a]", "a.[0]", "a[[0]]"])
def test_what_is_no_path_is_refused(text):
    with pytest.raises(PathError, match="not a field path"):
        parse(text)


@given(paths)
def test_a_path_survives_being_shown(path):
    assert parse(show(path)) == path


@given(st.text("a0.[]*\"' ", max_size=12))
def test_any_text_is_refused_or_has_a_steady_meaning(text):
    try:
        path = parse(text)
    except PathError:
        return
    assert path and parse(show(path)) == path


@given(paths, values)
def test_what_is_written_is_read_back(path, value):
    root = {}
    write(root, path, value)
    assert read(root, path) == value


@given(st.dictionaries(keys, values, max_size=3), paths)
def test_a_write_fits_or_says_why_and_touches_no_other_key(root, path):
    before = copy.deepcopy(root)
    try:
        write(root, path, "new")
    except PathError:
        assert root == before
        return
    assert read(root, path) == "new"
    assert {**root, path[0]: None} == {**before, path[0]: None}


def test_absence_is_told_from_a_path_that_does_not_fit():
    root = {"list": [1], "null": None, "text": "x"}
    for text in ("other", "list[1]", "null.a", "null[0]"):
        with pytest.raises(Missing):
            read(root, parse(text))
    for text in ("list.a", "text.a", "text[0]"):
        with pytest.raises(PathError, match=", not an") as raised:
            read(root, parse(text))
        assert not isinstance(raised.value, Missing)
        assert get(root, text, "default") == "default"


def test_a_write_pads_an_array_within_a_limit():
    root = {}
    write(root, parse("a[2].b"), 1)
    assert root == {"a": [None, None, {"b": 1}]}
    with pytest.raises(PathError, match="above 1024"):
        write(root, parse("a[4000000000]"), 1)


def test_a_wildcard_stands_for_what_is_there():
    root = {"a": [{"b": {"x": 1, "y": 2}}, {}]}
    assert expand(root, parse("a[*].b[*]")) == [("a", 0, "b", "x"), ("a", 0, "b", "y")]
    assert expand(root, parse("none[*].b")) == []
