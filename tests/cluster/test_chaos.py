"""A short run of what `make chaos` does at length."""

from tests.chaos.checker import violations
from tests.chaos.run import run


def test_guarantee_8_everything_converges_under_random_edits_and_faults(tmp_path):
    result = run(1, tmp_path, parents=40, faults=5)

    assert result.violations == []
    assert result.edits > 20 and result.events > 200


def test_the_checker_sees_each_kind_of_harm():
    def parent(generation, *members):
        metadata = {"name": "p", "namespace": "chaos", "uid": "p", "generation": generation}
        return {"metadata": metadata, "spec": {"members": members}}

    def child(name, **data):
        return {"metadata": {"name": name, "namespace": "chaos", "uid": name}, "data": data}

    parents = [(1, "ADDED", parent(1, "a", "b")), (2, "MODIFIED", parent(2, "a"))]
    children = [
        (3, "ADDED", child("p-a", parent="p", generation="2")),
        (4, "MODIFIED", child("p-a", parent="p", generation="1")),
        (5, "DELETED", child("p-a", parent="p", generation="1")),
        (6, "DELETED", child("p-b", parent="p", generation="1")),
        (7, "ADDED", child("theirs", foreign="yes")),
        (8, "MODIFIED", child("theirs", foreign="yes")),
    ]

    assert [each.partition(":")[0] for each in violations(parents, children, set())] == [
        "a child went back",
        "a wanted child was deleted",
        "a foreign object changed",
    ]
