"""Plain values for the applier's pure decisions."""

import json

from towline.k8s.keys import ObjectKey
from towline.protocol import marks
from towline.protocol.controller import KindRef
from towline.protocol.messages import DesiredChild, SlotResult, Verdict
from towline.protocol.objects import Meta, as_child, as_parent, read_object
from towline.protocol.slots import SlotOptions
from towline_services.applier.gates.ownership import Owner

KEY = ObjectKey("apps", "Deployment", "home", "web")
OURS = {"uid": "parent", "kind": "App", "name": "shop", "controller": True}


def owner(namespace="home"):
    parent = as_parent(Meta(name="shop", namespace=namespace, uid="parent"))
    return Owner("shop-app", KindRef(api_version="a.test/v1", kind="App"), parent)


def slot(*wanted, **options):
    return SlotResult(
        "web", Verdict.RENDERED, "apps/v1", "Deployment", "", [*wanted], SlotOptions(**options)
    )


def desired(identity=KEY, hash_="h", **content):
    manifest = {"metadata": {"name": identity.name}, **content}
    return DesiredChild("apps/v1", identity, json.dumps(manifest).encode(), hash_)


def entry(manager, fields, operation="Update", **more):
    operation = "Apply" if manager == marks.MANAGER else operation
    return {"manager": manager, "operation": operation, "fieldsV1": fields, **more}


def whole(kind="apps/v1/Deployment", metadata=None, **content):
    """An object as the API server sends it."""
    api_version, _, name = kind.rpartition("/")
    given = {"name": "web", "namespace": "home", "uid": "child", "resourceVersion": "7"}
    body = {"apiVersion": api_version, "kind": name, "metadata": given | (metadata or {})}
    return json.dumps(body | content).encode()


def found(kind="apps/v1/Deployment", metadata=None, **content):
    api_version, _, name = kind.rpartition("/")
    return read_object(whole(kind, metadata, **content), api_version, name)


def observed(kind="apps/v1/Deployment", metadata=None, **content):
    """A child of `owner()`."""
    return as_child(found(kind, {"ownerReferences": [OURS]} | (metadata or {}), **content))
