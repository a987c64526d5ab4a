"""Undoing the edit that blocked a slot mends its parent."""

import pytest

from tests.support.cluster import condition, resources
from tests.support.lab import Lab


@pytest.fixture(scope="module")
def lab(install_for_module, admin):
    return Lab(install_for_module, admin, ("run",), LAB_TIMEOUT=2)


def test_guarantee_14_a_slot_whose_thread_is_still_blocked_is_mended_by_an_edit(lab, kube):
    kube.create(lab.kit, "kit", spec={"quirk": "block"})
    kube.synced(lab.kit, "kit", status="False", says="it did not finish")

    kit = lab.edit(kube, quirk="")

    assert condition(kit, "Ready")["status"] == "True"


def test_guarantee_14_a_slot_that_was_blocked_by_a_name_is_mended_by_an_edit(lab, kube):
    theirs = kube.create("ConfigMap", "kit-taken")
    kube.create(lab.kit, "kit", spec={"maps": {"taken": {}}})
    kube.synced(lab.kit, "kit", status="False", says="is not this parent's")

    kit = lab.edit(kube, maps={"taken": None, "free": {}})

    assert condition(kit, "Ready")["status"] == "True"
    assert [each["name"] for each in resources(kit, "maps")] == ["kit-free"]
    assert kube.get("ConfigMap", "kit-taken") == theirs
