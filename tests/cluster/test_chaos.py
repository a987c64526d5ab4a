"""A short run of what `make chaos` does at length."""

import pytest

from tests.chaos import keeper_checker, release_checker
from tests.chaos.checker import violations
from tests.chaos.run import run


@pytest.mark.long
def test_guarantee_8_everything_converges_under_random_edits_and_faults(tmp_path):
    result = run(1, tmp_path, parents=40, faults=5)

    assert result.violations == []
    assert result.edits > 20 and result.events > 200 and result.releases > 1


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


def test_the_checker_sees_the_harm_that_a_patch_a_delete_or_a_step_could_do():
    def keeper(token):
        steps = [{"step": "token", "key": "0", "result": f'"{token}"'}]
        metadata = {"name": "k", "uid": "k", "generation": 2}
        spec = {"boards": ["board-0"], "sweep": True}
        return {"metadata": metadata, "spec": spec, "status": {"completedSteps": steps}}

    def found(name, **data):
        return {"metadata": {"name": name, "labels": {"litter": "k"}}, "data": data}

    keepers = [(1, "ADDED", keeper("a")), (2, "MODIFIED", keeper("b"))]
    maps = [
        (3, "ADDED", found("k", keeper="k", epoch="0", token="c")),
        (4, "DELETED", found("litter", doomed="no")),
        (5, "ADDED", found("board-0", board="yes", state="signed", **{"by-k": "2"})),
        (6, "MODIFIED", found("board-0", board="yes", state="signed", **{"by-k": "1"})),
        (7, "MODIFIED", found("board-0", board="yes")),
    ]

    assert [each.partition(":")[0] for each in keeper_checker.violations(keepers, maps)] == [
        "a stored result changed",
        "a child has a result that is not the stored one",
        "a related object was deleted unasked",
        "a patch went back",
        "a patched object lost what it had",
        "a wanted patch was undone",
    ]


def test_guarantee_16_the_checker_sees_a_release_that_deletes_or_runs_ahead():
    def found(name, **fields):
        notes = {"towline.dev/written": "1.1"}
        return {"metadata": {"name": name, "generation": 2, "annotations": notes}} | fields

    vaults = [(1, "MODIFIED", found("edited", spec={"locked": False}))]
    secrets = [(2, "DELETED", found(name, data={"vault": ""})) for name in ("edited", "other")]
    maps = [(3, "MODIFIED", found(f"vault-quiet-{i}", data={"build": "bad"})) for i in range(4)]

    assert list(release_checker.violations(vaults, secrets, maps)) == [
        "a release deleted data unasked: other, at 2",
        "a bad release went past its first batch: bad reached 4 parents",
    ]
