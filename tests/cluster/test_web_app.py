"""The web app example, from create to delete."""

import pytest

from tests.support.cluster import condition, uid

WEB_APP = "example.com/v1/WebApp"
CHILDREN = ("ConfigMap", "Deployment", "Service", "HorizontalPodAutoscaler")


@pytest.fixture(scope="module", autouse=True)
def shop(install_for_module):
    return install_for_module("examples/01_web_app/web_app.py")


def test_guarantee_1_children_that_share_a_name_are_all_made_and_go_with_their_parent(kube):
    parent = kube.create(WEB_APP, "shop", spec={"image": "nginx", "maxReplicas": 3})

    ready = kube.ready(WEB_APP, "shop")
    assert [(r["kind"], r["name"], r["state"]) for r in ready["status"]["resources"]] == [
        (kind, "shop", "Ready") for kind in CHILDREN
    ]
    assert ready["status"]["readyReplicas"] == 1
    assert condition(ready, "Synced")["status"] == "True"
    for kind in CHILDREN:
        (owner,) = kube.get(kind, "shop")["metadata"]["ownerReferences"]
        assert (owner["uid"], owner["controller"]) == (uid(parent), True)
    assert kube.events("shop") == []

    kube.delete(WEB_APP, "shop")
    for kind in CHILDREN:
        kube.wait_gone(kind, "shop")
