"""Which fields an edited file takes from the live object."""

import pytest

from towline_services.admin.diff.edited import as_edited


def fields(value):
    return {f"f:{key}": fields(item) for key, item in value.items()} if type(value) is dict else {}


def entry(manager, subresource="", **owned):
    return {"manager": manager, "subresource": subresource, "fieldsV1": fields(owned)}


LABELS = {"team": "a", "app.kubernetes.io/instance": "shop"}
SPEC = {"size": 1, "backup": {"on": True, "keep": 7}, "ref": "x", "replicas": 3, "zone": "z"}


def live(author):
    managed = [
        entry(author, metadata={"labels": LABELS}, spec={"size": 1, "backup": {"on": True}}),
        entry("towline-edit", spec={"ref": "x"}),
        entry("autoscaler", "scale", spec={"replicas": 3}),
        entry("placer", metadata={"finalizers": []}, spec={"zone": "z"}),
    ]
    metadata = {"name": "a", "labels": LABELS, "finalizers": ["f"], "managedFields": managed}
    return {"metadata": metadata, "spec": SPEC, "status": {"up": True}}


@pytest.mark.parametrize("author", ["kubectl-client-side-apply", "argocd-controller"])
def test_what_the_author_left_out_goes_and_what_others_set_stays(author):
    edited = as_edited(live(author), {"metadata": {"name": "a"}, "spec": {"size": 2}, "status": {}})
    assert edited["spec"] == {"size": 2, "ref": "x", "replicas": 3, "zone": "z"}
    assert edited["metadata"]["labels"] == {"app.kubernetes.io/instance": "shop"}
    assert (edited["metadata"]["finalizers"], edited["status"]) == (["f"], {"up": True})


def test_a_file_that_changes_nothing_keeps_the_defaults():
    written = {"metadata": {"labels": {"team": "a"}}, "spec": {"size": 1, "backup": {"on": True}}}
    edited = as_edited(live("flux"), written)
    assert (edited["spec"], edited["metadata"]["labels"]) == (SPEC, LABELS)


def test_a_field_that_is_cut_from_a_dump_goes_whoever_set_it():
    written = {"metadata": {"uid": "u"}, "spec": {"size": 1}}
    assert as_edited(live("flux"), written)["spec"] == {"size": 1, "ref": "x", "replicas": 3}
