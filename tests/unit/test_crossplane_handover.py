"""Whose fields and finalizers a takeover moves, where only one side of a nesting is taken."""

import pytest

from towline.documents.compare import merged
from towline_services.admin.takeover.handover import Adopt, Release, is_crossplanes

THEIRS = "apiextensions.crossplane.io"
FINALIZER = f"composite.{THEIRS}"


def entry(manager, field, operation="Apply", subresource=""):
    fields = {"f:status" if subresource else "f:spec": {f"f:{field}": {}}}
    return {
        "manager": manager,
        "operation": operation,
        "subresource": subresource,
        "fieldsV1": fields,
    }


def nested():
    entries = [
        entry(f"{THEIRS}/composed/abc", "size"),
        entry(f"{THEIRS}/composite", "resourceRefs"),
        entry("crossplane", "url", "Update", "status"),
        entry("crossplane-aws-provider", "late", "Update"),
    ]
    metadata = {"name": "a", "finalizers": [FINALIZER, "a.example/b"], "managedFields": entries}
    return {"apiVersion": "example.com/v1", "kind": "XApp", "metadata": metadata}


def adopt(live):
    return merged(live, {"metadata": Adopt(None, live, None, "slot", {}).metadata(live)})


def release(live):
    return merged(live, {"metadata": Release(None, live).metadata(live)})


def owners(live):
    return {
        field.removeprefix("f:"): each["manager"]
        for each in live["metadata"]["managedFields"]
        for section in each["fieldsV1"].values()
        for field in section
    }


def test_a_child_that_crossplane_goes_on_serving_keeps_its_finalizer_and_status():
    before, after = nested(), adopt(nested())

    assert owners(after) == owners(before) | {"size": "towline"}
    assert after["metadata"]["finalizers"] == before["metadata"]["finalizers"]


def test_a_composite_stays_the_child_of_one_that_crossplane_goes_on_serving():
    after = release(nested())

    assert owners(after) == {
        "size": f"{THEIRS}/composed/abc",
        "url": "towline",
        "late": "crossplane-aws-provider",
    }
    assert after["metadata"]["finalizers"] == ["a.example/b"]
    assert is_crossplanes(nested()) and not is_crossplanes(after)


@pytest.mark.parametrize("write", [adopt, release])
def test_each_write_can_be_repeated(write):
    assert write(write(nested())) == write(nested())


def test_no_manager_is_left_that_could_remove_an_external_name():
    live = nested()
    notes = {"f:annotations": {"f:crossplane.io/external-name": {}}, "f:generateName": {}}
    live["metadata"]["managedFields"][0]["fieldsV1"]["f:metadata"] = notes

    assert adopt(live)["metadata"]["managedFields"][-1]["fieldsV1"] == {"f:spec": {"f:size": {}}}
