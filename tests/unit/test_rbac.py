"""Which rights a controller is given. tests/cluster/test_deploy.py shows that they suffice."""

import pytest

from towline.generate.kinds import Kinds
from towline.generate.rbac import grants, roles
from towline.protocol.controller import ControllerSpec, KindRef

APP, ESTATE = "example.com/v1/App", "example.com/v1/Estate"
SECRET, BUCKET = "v1/Secret", "s3.example.org/v1/Bucket"
CLASS = "storage.k8s.io/v1/StorageClass"
RBAC = "rbac.authorization.k8s.io/v1"


def definition(kind, scope, *fields):
    schema = {"properties": {"spec": {"properties": {name: {} for name in fields}}}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    versions = [{"schema": {"openAPIV3Schema": schema}}]
    return {"spec": {"group": "example.com", "scope": scope, "names": names, "versions": versions}}


DEFINITIONS = [
    definition("App", "Namespaced"),
    definition("Pool", "Namespaced", "replicas"),
    definition("Estate", "Cluster"),
]


def ref(kind):
    version, _, name = kind.rpartition("/")
    return KindRef(api_version=version, kind=name)


def granted(parent=APP, children=(), related=(), declared=(), retired=(), escalate=False, **more):
    spec = ControllerSpec(
        operator="shop",
        parent=ref(parent),
        children=list(map(ref, children)),
        related=list(map(ref, related)),
        **more,
    )
    return list(grants(spec, Kinds(DEFINITIONS, declared), retired=retired, escalate=escalate))


def rights(**spec):
    """{"service place resource": "verbs"}, read back from the roles. Everywhere is "*"."""
    return {
        f"{role['metadata']['name'].rpartition(':')[2]} {place} {name}": " ".join(rule["verbs"])
        for role in roles(granted(**spec), "shop", "towline-system")
        for place in [role["metadata"].get("namespace", "*")]
        for rule in role.get("rules", [])
        for name in rule["resources"]
    }


def test_a_plain_controller_gets_exactly_this():
    assert rights(children=["v1/Service"], related=[SECRET]) == {
        "watcher * apps": "list watch",
        "watcher * services": "list watch",
        "watcher * secrets": "get list watch",
        "applier * apps": "get patch",
        "applier * anchors": "get",
        "applier * apps/finalizers": "update",
        "applier * services": "create delete get patch",
        "status-patcher * apps/status": "patch",
        "watcher * customresourcedefinitions": "list watch",
        "status-patcher * events": "create get patch",
    }


@pytest.mark.parametrize(
    ("spec", "patches", "anchors"),
    [
        ({"children": [SECRET]}, False, False),
        ({"finalizer": True}, True, False),
        ({"patches_parent": True}, True, False),
        ({"children": [SECRET], "child_namespaces": ["b"]}, True, True),
        ({"children": [CLASS]}, True, True),
        ({"children": [BUCKET]}, True, True),  # it may be cluster-scoped
        (
            {"children": [BUCKET], "declared": ["Bucket.s3.example.org=buckets:Namespaced"]},
            False,
            False,
        ),
        ({"parent": ESTATE, "children": [CLASS, SECRET]}, False, False),  # it can own anything
    ],
)
def test_the_applier_patches_parents_only_if_it_may_have_to(spec, patches, anchors):
    found = rights(**spec, status=False)
    verbs = found.get("applier * apps") or found["applier * estates"]
    on_anchors = found.get("applier * anchors", "")
    assert ("patch" in verbs, "create" in on_anchors) == (patches, anchors)
    assert ("get" in on_anchors) == (anchors or "finalizer" in spec)


def test_a_controller_that_is_limited_to_namespaces_reads_only_crds_elsewhere():
    found = rights(children=[SECRET], namespaces=["a"], child_namespaces=["b"])

    assert {key.split()[1] for key in found} == {"a", "b", "*"}
    assert [key for key in found if " * " in key] == ["watcher * customresourcedefinitions"]
    assert {key: verbs for key, verbs in found.items() if " b " in key} == {
        "watcher b secrets": "list watch",
        "applier b secrets": "create delete get list patch",
    }


def test_only_what_has_no_namespace_or_may_go_anywhere_needs_a_cluster_role():
    def everywhere(**spec):
        return {
            key.split()[2] for key in rights(namespaces=["a"], status=False, **spec) if " * " in key
        }

    assert everywhere(children=[SECRET, CLASS, BUCKET]) == {"storageclasses"}
    assert everywhere(children=[SECRET], child_namespaces=["*"]) == {"secrets"}


def test_a_parent_that_others_define_keeps_its_status_and_has_its_events_in_default():
    found = rights(parent="v1/Namespace", status=False)
    assert [key for key in found if "status" in key] == ["status-patcher default events"]


@pytest.mark.parametrize(
    ("child", "listed"),
    [
        ("apps/v1/Deployment", True),
        ("example.com/v1/Pool", True),
        (BUCKET, True),
        (APP, False),
        ("apps/v1/DaemonSet", False),
    ],
)
def test_autoscalers_are_listed_only_for_a_child_that_may_have_replicas(child, listed):
    assert ("applier * horizontalpodautoscalers" in rights(children=[child])) == listed


def test_storage_classes_are_watched_only_for_a_controller_that_renders_claims():
    assert rights(children=["v1/PersistentVolumeClaim"])["watcher * storageclasses"] == "list watch"
    assert "watcher * storageclasses" not in rights(children=["v1/Secret"])


def test_a_retired_kind_can_be_pruned_but_not_written():
    found = rights(retired=["Ingress.networking.k8s.io"])
    assert found["watcher * ingresses"] == "list watch"
    assert found["applier * ingresses"] == "delete get"


def test_escalation_is_given_only_when_asked_for_and_only_where_the_children_are():
    spec = {"children": [f"{RBAC}/Role", f"{RBAC}/RoleBinding"], "namespaces": ["a"]}
    more = set(granted(escalate=True, **spec)) - set(granted(**spec))

    assert not {"escalate", "bind"} & {grant.verb for grant in granted(**spec)}
    assert {(g.service, g.namespace, g.verb, g.resource) for g in more} == {
        ("applier", "a", "escalate", "roles"),
        ("applier", "a", "bind", "roles"),
        ("applier", "a", "bind", "clusterroles"),
    }


def test_guarantee_12_the_order_of_declarations_does_not_show_in_the_roles():
    every = granted(children=[SECRET, CLASS, BUCKET], namespaces=["a", "b"]) + granted(ESTATE)
    assert repr(roles(every, "shop", "x")) == repr(roles(reversed(every), "shop", "x"))


def test_a_role_does_not_repeat_its_cluster_role():
    both = granted(children=[SECRET]) + granted(children=[SECRET], namespaces=["a"])
    assert {role["kind"] for role in roles(both, "shop", "x")} == {
        "ClusterRole",
        "ClusterRoleBinding",
    }


def test_records_need_secrets_in_the_installations_namespace_alone():
    assert {key: verbs for key, verbs in rights(records=True).items() if "secrets" in key} == {
        "watcher towline-system secrets": "list watch",
        "applier towline-system secrets": "create delete get list patch",
    }


@pytest.mark.parametrize("spec", [{}, {"status": False, "retired": ["Secret"]}])
def test_a_release_with_no_finalizer_may_remove_those_of_the_release_before(spec):
    found = rights(**spec)
    assert "patch" in found["applier * apps"] and "get" in found["applier * anchors"]
