"""Files as people save them, and files that must be refused."""

import codecs
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from towline.documents import DocumentError, limits, parse_documents

CLEAN = "kind: A\nspec:\n  note: |\n    café\n    two\n  ports: [80]\n---\nkind: B\n"
MEANING = [{"kind": "A", "spec": {"note": "café\ntwo\n", "ports": [80]}}, {"kind": "B"}]


def read(content, name="f.yaml"):
    content = content.encode() if isinstance(content, str) else content
    return [document.data for document in parse_documents(content, name)]


SAVED = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "joined with cat": b"---\n".join(part.encode("utf-8-sig") for part in CLEAN.split("---\n")),
    "UTF-16 from PowerShell": codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
    "empty documents and comments": f"# a\n---\n---\n{CLEAN}--- # b\n# c\n...\n",
    "no last newline": CLEAN.rstrip(),
    "JSON objects in a row": "\n".join(json.dumps(each, indent="\t") for each in MEANING),
    "a List": yaml.safe_dump({"kind": "List", "items": MEANING}),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_means_the_same_however_it_was_saved(how):
    assert read(SAVED[how]) == MEANING


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("y", True),
        ("off", False),
        ("0755", 493),
        ("1e3", 1000),
        ("1.0", 1),
        ("1.10", 1.1),
        ("12:30", "12:30"),
        ("2030-01-01", "2030-01-01"),
        ("'y'", "y"),
        ("Prix\xa0:\xa05\xa0€", "Prix\xa0:\xa05\xa0€"),
        ("|\n  ```\n  a:\xa0b\n  \tc", "```\na:\xa0b\n\tc"),
        ("!!str 1", "1"),
    ],
)
def test_a_scalar_means_what_it_does_to_kubectl(text, value):
    (found,) = read(f"v: {text}")
    assert (found["v"], type(found["v"])) == (value, type(value))


def test_an_alias_is_a_copy_and_a_merge_fills_in():
    (found,) = read("a: &a {x: [1], z: 1}\nb: {<<: *a, z: 2}")
    found["a"]["x"].append(2)
    assert found["b"] == {"x": [1], "z": 2}


LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30)
)
REFUSED = {
    "a: 1\nb: 2\na: 3": "line 3: the key 'a' is already on line 1",
    '{"a": 1,\n"a": 2}': "line 2: the key 'a' is already on line 1",
    "a:\n\tb: 1": "line 2: .*indent with spaces, not tabs",
    "a:\n-\tb": "line 2: there is a tab",
    "```yaml\na: 1\n```": "line 1: this is a Markdown code fence",
    "~~~\na: 1\n~~~": "line 1: this is a Markdown code fence",
    "Try this:\n\n```\na: 1": "line 3: this is a Markdown code fence",
    "a: 1\n```": "line 2: this is a Markdown code fence",
    "a:\xa01\nb: 2": "line 1: there is an invisible non-breaking space",
    "a: 1\nb:\xa02\nc: 3": "line 2: there is an invisible non-breaking space",
    "a:\n\xa0\xa0b: 1": "line 2: there is an invisible non-breaking space",
    "a:\n  b:\xa01": "line 2: there is an invisible non-breaking space",
    "a:\n  -\xa01": "line 2: there is an invisible non-breaking space",
    "a: 1\n\xa0\nb: 2": "line 2: there is an invisible non-breaking space",
    "a:\n\u3000b: 1": r"line 2: there is an invisible ideographic space \(U\+3000\)",
    "a: 1\n\u200bb: 2": "line 2: there is an invisible zero width space",
    "a: {{ .Values.a }}": "template",
    "a: !Ref b": "the tag '!Ref' means nothing",
    "a: !!python/object/apply:os.getpid []": "means nothing to Kubernetes",
    "a: .inf": "quote it",
    "a: &a [*a]": "has no anchor that ends above",
    "- a": "found a list",
    "a: café".encode("cp1252"): "save the file as UTF-8",
    LAUGHS: "aliases expand to more than 500,000 values",
    "a: " + "[" * 200 + "]" * 200: "nested more than 100 levels",
    "a: " + "[" * 100_000: "nest",  # libyaml may get there first
    '{"a":' * 100_000: "nested more than 100 levels",
    b"#" * (limits.MAX_BYTES + 1): "larger than the limit of 16 MiB",
}


@pytest.mark.parametrize("content", REFUSED, ids=REFUSED.values())
def test_what_is_ambiguous_or_past_a_limit_is_refused_with_its_place(content):
    with pytest.raises(DocumentError, match=f"^f.yaml.*{REFUSED[content]}"):
        read(content)


LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text()
VALUES = st.recursive(LEAVES, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=10)


@given(VALUES, st.booleans())
def test_any_json_is_read_back(value, escaped):
    assert read(json.dumps({"v": value}, ensure_ascii=escaped)) == [{"v": value}]


@given(st.text("a1:-[]{},&*!|>'\"#<? \n\t.\\", max_size=20))
def test_any_text_gives_objects_or_a_message(text):
    try:
        assert all(isinstance(each, dict) for each in read(text))
    except DocumentError as error:
        assert str(error).startswith("f.yaml")
