"""What happens to children as their parent changes, and as others change them."""

import base64
import itertools

import pytest

from tests.support.cluster import Refused, condition, resources, uid, version
from tests.support.lab import Lab, data, ours
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def lab(install_for_module, admin):
    return Lab(install_for_module, admin, LAB_TIMEOUT=2)


def container(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


def env(*names):
    return [{"name": name, "value": "1"} for name in names]


def test_guarantee_1_two_slots_that_render_one_identity_both_fail_naming_each_other(lab, kube):
    lab.make(kube, maps={"a": {"from": "maps"}}, secret={"k": "v"})
    before = kube.get("ConfigMap", "kit-a")

    kit = lab.edit(kube, extra=[{"metadata": {"name": "kit-a"}}], secret={"k": "new"})

    assert 'slot "extra" renders ConfigMap' in resources(kit, "maps")[0]["message"]
    assert 'slot "maps" renders ConfigMap' in resources(kit, "extra")[0]["message"]
    assert version(kube.get("ConfigMap", "kit-a")) == version(before)
    assert kube.get("Secret", "kit")["data"] == {"k": base64.b64encode(b"new").decode()}


def test_a_child_that_moves_between_slots_is_kept(lab, kube):
    lab.make(kube, maps={"a": {"k": "1"}})
    before = kube.get("ConfigMap", "kit-a")

    lab.edit(kube, maps={"a": None}, extra=[{"metadata": {"name": "kit-a"}, "data": {"k": "2"}}])

    assert uid(data(kube, "kit-a", {"k": "2"})) == uid(before)


def test_guarantee_3_what_is_no_longer_rendered_leaves_and_others_fields_stay(lab, kube):
    lab.make(
        kube,
        maps={"a": {"x": "1", "y": "2"}, "b": {}},
        secret={"user": "me", "token": "t0ken"},
        deployment={"env": env("A", "B"), "workingDir": "/srv"},
    )
    kube.patch("ConfigMap", "kit-a", {"data": {"theirs": "3"}})
    theirs = {"type": "Audited", "status": "True", "reason": "Looked", "message": ""}
    kit = {"apiVersion": f"{lab.group}/v1", "kind": "Kit", "metadata": {"name": "kit"}}
    kube.apply(kit | {"status": {"conditions": [theirs]}}, "auditor", "status")

    kit = lab.edit(
        kube,
        maps={"a": {"y": None}, "b": None},
        secret={"token": None},
        deployment={"env": env("B"), "workingDir": None},
    )

    assert kube.get("ConfigMap", "kit-a")["data"] == {"x": "1", "theirs": "3"}
    assert kube.get("ConfigMap", "kit-b") is None
    assert list(kube.get("Secret", "kit")["data"]) == ["user"]
    assert container(kube.get("Deployment", "kit"))["env"] == env("B")
    assert "workingDir" not in container(kube.get("Deployment", "kit"))
    assert condition(kit, "Audited") == theirs
    (event,) = eventually(lambda: kube.events("kit"))
    assert event["message"] == f"Deleted ConfigMap {kube.namespace}/kit-b"


def test_guarantee_3_a_child_deleted_or_edited_by_hand_is_put_right(lab, kube):
    lab.make(
        kube, maps={"a": {"x": "1"}, "b": {"y": "1"}}, deployment={"env": env("A")}, bucket=True
    )

    kube.delete("ConfigMap", "kit-b")
    kube.patch("ConfigMap", "kit-a", {"data": {"x": "edited"}})
    kube.patch(
        "Deployment", "kit", [{"op": "remove", "path": "/spec/template/spec/containers/0/env"}]
    )
    kube.edit(lab.bucket, "kit", tags={"team": "edited"})

    data(kube, "kit-a", {"x": "1"})
    data(kube, "kit-b", {"y": "1"})
    kube.wait("Deployment", "kit", lambda d: container(d)["env"] == env("A"))
    kube.wait(lab.bucket, "kit", lambda b: b["spec"]["tags"] == {"team": "a"})


def test_guarantee_4_a_slot_waits_for_a_value_and_holds_its_place(lab, kube):
    kit = lab.make(kube, bucket=True, maps={"a": {}})

    waiting = {"slot": "policy", "apiVersion": "v1", "kind": "ConfigMap", "state": "Waiting"}
    waiting["message"] = "bucket has no status.arn yet"
    kit = kube.wait(lab.kit, "kit", lambda k: resources(k, "policy") == [waiting])
    assert [each["slot"] for each in kit["status"]["resources"]] == ["maps", "bucket", "policy"]
    assert kube.get(lab.bucket, "kit") and kube.get("ConfigMap", "kit-a")
    why = f"policy: {waiting['message']}; bucket: its controller has not given it a status yet"
    assert condition(kit, "Ready")["message"] == why

    kube.set_status(lab.bucket, "kit", arn="arn:1")

    data(kube, "kit-policy", {"arn": "arn:1"})
    assert kube.ready(lab.kit, "kit")["status"]["arn"] == "arn:1"


@pytest.mark.parametrize(
    ("mishap", "state", "says"),
    [
        ("vanish", "Waiting", "bucket has no status.arn yet"),
        ("wait", "Waiting", "the moon is not full"),
        ("raise", "Failed", "RuntimeError: the policy is out of order (lab.py, line"),
        ("fail", "Failed", "no such policy"),
        ("refused", "Failed", "a valid config key"),
        ("mistyped", "Failed", "expected string"),
    ],
)
def test_guarantee_4_a_held_slots_child_stays_and_its_neighbours_go_on(
    lab, kube, mishap, state, says
):
    lab.make(kube, bucket=True, maps={"a": {"v": "1"}, "b": {}})
    kube.set_status(lab.bucket, "kit", arn="arn:1")
    before = data(kube, "kit-policy", {"arn": "arn:1"})
    if mishap == "vanish":
        kube.set_status(lab.bucket, "kit", arn=None)

    lab.edit(kube, policy=mishap, maps={"a": {"v": "2"}, "b": None})

    kit = kube.wait(lab.kit, "kit", lambda k: resources(k, "policy")[0]["state"] == state)
    (entry,) = resources(kit, "policy")
    assert entry["name"] == "kit-policy" and says in entry["message"]
    assert condition(kit, "Synced")["status"] == str(state == "Waiting")
    assert version(kube.get("ConfigMap", "kit-policy")) == version(before)
    assert kube.get("ConfigMap", "kit-a")["data"] == {"v": "2"}
    assert kube.get("ConfigMap", "kit-b") is None


def test_a_failure_and_its_recovery_are_one_event_each(lab, kube):
    lab.make(kube)
    lab.edit(kube, quirk="exit")
    lab.edit(kube)
    lab.edit(kube, quirk="")

    events = eventually(lambda: kube.events("kit")[1] and kube.events("kit"))
    assert [(e["type"], e["reason"]) for e in events] == [
        ("Warning", "SlotFailed"),
        ("Normal", "Recovered"),
    ]


def test_guarantee_6_an_old_child_goes_only_once_its_slot_is_applied_in_full(lab, kube):
    lab.make(kube, maps={"old": {}})

    kit = lab.edit(kube, maps={"old": None, "new": {"not a key": ""}})

    assert kube.get("ConfigMap", "kit-old")
    assert [(each["name"], each["state"]) for each in resources(kit, "maps")] == [
        ("kit-new", "Failed"),
        ("kit-old", "Waiting"),
    ]
    lab.edit(kube, maps={"new": {"not a key": None}})
    assert kube.get("ConfigMap", "kit-old") is None


def test_a_forgotten_return_is_a_failure_and_never_a_delete(lab, kube):
    kube.create(lab.broken, "b", spec={"value": "remember"})
    child = kube.wait("ConfigMap", "b-broken")

    kube.edit(lab.broken, "b", value="forget")

    kube.synced(lab.broken, "b", status="False", says='add "| None" to its return annotation')
    assert kube.get("ConfigMap", "b-broken") == child


def test_a_kept_child_is_never_pruned_and_outlives_its_parent(lab, kube):
    lab.make(kube, kept=True, maps={"a": {}})
    lab.edit(kube, kept=False)

    kube.delete(lab.kit, "kit")

    kube.wait_gone("ConfigMap", "kit-a")
    assert "ownerReferences" not in kube.get("ConfigMap", "kit-kept")["metadata"]


@pytest.mark.parametrize(
    ("quirk", "says"),
    [("status-raises", "no status today"), ("status-mistyped", "refused status.maps")],
)
def test_a_status_function_that_fails_keeps_the_earlier_fields(lab, kube, quirk, says):
    lab.make(kube, maps={"a": {}})
    kube.wait(lab.kit, "kit", lambda k: k["status"]["maps"] == 1)

    lab.edit(kube, quirk=quirk, maps={"b": {}})

    assert kube.synced(lab.kit, "kit", status="False", says=says)["status"]["maps"] == 1
    assert kube.get("ConfigMap", "kit-b")


def test_guarantee_9_values_that_the_server_rewrites_are_not_drift(lab, kube, audit):
    rewritten = {
        "resources": {"requests": {"cpu": 0.5, "memory": "1024Mi"}, "limits": {}},
        "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}],
        "tty": False,
        "workingDir": "",
        "env": [],
        "args": [],
        "securityContext": {},
    }
    lab.make(
        kube, deployment=rewritten, maps={"a": {"text": "caf\u00e9 \x85\x7f\u2028 \U0001f600"}}
    )
    kube.ready(lab.kit, "kit")
    mark = audit.mark()

    lab.edit(kube)

    assert {w.resource for w in ours(audit.writes(mark), kube.namespace)} <= {"kits"}
    assert kube.get("ConfigMap", "kit-a")["data"] == {"text": "caf\u00e9 \x85\x7f\u2028 \U0001f600"}


@pytest.mark.parametrize("quirk", ["random", "clock"])
def test_guarantee_9_a_render_that_differs_each_time_is_slowed_and_named(lab, kube, quirk):
    lab.make(kube, quirk=quirk)
    pokes = itertools.count()

    def named():
        kube.patch("ConfigMap", "kit-quirk", {"metadata": {"labels": {"poke": str(next(pokes))}}})
        return condition(kube.get(lab.kit, "kit"), "Stable")

    assert 'slot "quirk" writes on every reconcile' in eventually(named)["message"]
    kit = lab.edit(kube, quirk="")
    assert condition(kit, "Stable") == {}


@pytest.mark.parametrize("quirk", ["block", "spin"])
def test_a_render_that_never_ends_times_out_alone(lab, kube, quirk):
    kube.create(lab.kit, "kit", spec={"quirk": quirk, "maps": {"a": {}}})
    kube.create(lab.plain, "other", spec={})

    kube.ready(lab.plain, "other")
    kube.synced(lab.kit, "kit", status="False", says='slot "quirk": it did not finish in 2 s')
    assert kube.get("ConfigMap", "kit-a")
    kube.delete(lab.kit, "kit")


def test_the_longest_names_give_valid_and_distinct_marks(lab, kube):
    names = ["n" * 252 + last for last in "ab"]
    for name in names:
        lab.make(kube, name, quirk="long")

    children = [kube.get("ConfigMap", name)["metadata"] for name in names]
    assert children[0]["labels"] != children[1]["labels"]
    lab.edit(kube, names[0], quirk="")
    assert kube.get("ConfigMap", names[0]) is None and kube.get("ConfigMap", names[1])
    assert eventually(lambda: kube.events(names[0]))[0]["reason"] == "Deleted"


def test_a_parent_that_does_not_decode_is_named_and_stops_no_other(lab, kube):
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/value"
    loosen = [{"op": "replace", "path": field, "value": {"x-kubernetes-int-or-string": True}}]
    kube.patch("CustomResourceDefinition", f"plains.{lab.group}", loosen)

    def accepted():
        try:
            return kube.create(lab.plain, "bad", spec={"value": 7})
        except Refused:  # the new schema is not in force yet
            return None

    eventually(accepted)
    kube.create(lab.plain, "good", spec={"value": "7"})

    says = "Expected `str`, got `int` - at `$.spec.value`"
    kube.synced(lab.plain, "bad", status="False", says=says)
    kube.ready(lab.plain, "good")


def test_a_parent_may_have_a_thousand_children(lab, kube):
    kube.create(lab.kit, "kit", spec={"many": 1000})

    kit = kube.wait(lab.kit, "kit", lambda k: k["status"]["maps"] == 1000, timeout=180)
    assert len(kit["status"]["resources"]) == 1000


def test_a_parent_may_have_several_of_the_largest_config_maps(lab, kube):
    lab.make(kube, many=5, padding=900 * 1024)
    kube.wait(lab.kit, "kit", lambda k: k["status"]["maps"] == 5)

    kit = lab.edit(kube, many=10)

    assert condition(kit, "Synced")["reason"] == "TooLarge"
    assert "max_payload allows" in condition(kit, "Synced")["message"]
    assert len(kit["status"]["resources"]) == 5
    lab.make(kube, "neighbour", maps={"a": {}})
    assert condition(lab.edit(kube, many=0), "Synced")["status"] == "True"


@pytest.mark.long
def test_many_children_that_are_alike_are_served_past_the_size_of_a_message(lab, kube):
    lab.make(kube, many=1050, padding=8200)

    assert condition(lab.edit(kube, many=1049), "Synced")["status"] == "True"
    assert kube.get("ConfigMap", "kit-1049") is None
    lab.edit(kube, many=0)


def test_too_many_children_is_a_condition_and_writes_none(lab, kube):
    kube.create(lab.kit, "kit", spec={"many": 10_001})

    kube.synced(lab.kit, "kit", status="False", says="a parent may have 10000")
    assert kube.get("ConfigMap", "kit-0") is None
    kube.delete(lab.kit, "kit")
