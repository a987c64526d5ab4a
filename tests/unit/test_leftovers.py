"""What a converter loses comes back, unless someone has edited it meanwhile."""

import json

import pytest

from towline.protocol.marks import UNCONVERTED
from towline.webhooks.leftovers import carry


def convert(data, version):
    """The old version has room for one host, and for no backup."""
    spec = data["spec"]
    if not isinstance(spec.get("backup", ""), str):
        raise TypeError
    spec = {"host": spec["hosts"][0]} if version == "old" else {"hosts": [spec["host"]]}
    return data | {"apiVersion": version, "spec": spec}


def served(data, version):
    return carry(data, convert(data, version), convert)


def new(**spec):
    return {"apiVersion": "new", "metadata": {"name": "a"}, "spec": spec}


@pytest.mark.parametrize("spec", [{"hosts": ["a"]}, {"hosts": ["a", "b"], "backup": "daily"}])
def test_there_and_back_gives_the_same_object(spec):
    there = served(new(**spec), "old")
    assert ("annotations" in there["metadata"]) == ("backup" in spec)
    assert served(there, "new") == new(**spec)


def test_an_edit_in_the_other_version_stands_and_the_rest_comes_back():
    there = served(new(hosts=["a", "b"], backup="daily"), "old") | {"spec": {"host": "c"}}
    assert served(there, "new") == new(hosts=["c"], backup="daily")


@pytest.mark.parametrize(
    "note",
    [
        "no JSON",
        *(
            json.dumps({"new": [{"path": path, "value": 7}]})
            for path in ([], ["metadata", "uid"], ["spec", "backup"], ["spec", "hosts", "x"])
        ),
    ],
)
def test_a_note_that_towline_did_not_write_is_dropped(note):
    metadata = {"name": "a", "annotations": {UNCONVERTED: note}}
    given = {"apiVersion": "old", "metadata": metadata, "spec": {"host": "a"}}
    assert served(given, "new") == new(hosts=["a"])
