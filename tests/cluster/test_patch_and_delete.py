"""Patching and deleting objects that are not children, and a parent that stops matching."""

import base64
import json
import random

import pytest

from tests.support.cluster import condition, uid
from tests.support.installation import ROOT
from tests.support.lab import at_rest, data, ours
from tests.support.proxy import ApiProxy
from tests.support.releases import variant
from tests.support.running import TARGET, Running
from tests.support.waiting import eventually

TUNED = {"labels": {"tuned": "yes"}}
POD = {"containers": [{"name": "app", "image": "app:1", "env": [{"name": "A", "value": "1"}]}]}


@pytest.fixture(scope="module")
def lab(install_for_module, admin, tmp_path_factory):
    return Running(install_for_module, admin, tmp_path_factory.mktemp("world"), ("run",))


def tuned(kube, name="a", **content):
    return kube.create("ConfigMap", name, metadata=TUNED, data=content)


def sets(kube, lab, name="t", **content):
    """Replaces what the Tuner's patch returns."""
    patch = [{"op": "add", "path": "/spec/maps", "value": {"data": content}}]
    kube.patch(lab.tuner, name, patch)


def marks(found):
    metadata = found["metadata"]
    managers = [each["manager"] for each in metadata["managedFields"]]
    keys = [*metadata.get("labels", ()), *metadata.get("annotations", ()), *managers]
    return [each for each in keys if "patch" in each]


def test_a_patch_is_repaired_and_undone_but_what_it_overwrote_stays(lab, kube, audit):
    tuned(kube, old="theirs", other="theirs")
    kube.create(lab.tuner, "t", spec={"maps": {"data": {"old": "1", "new": "1", "more": "1"}}})
    patched = {"old": "1", "new": "1", "more": "1", "other": "theirs"}
    assert "ownerReferences" not in data(kube, "a", patched)["metadata"]

    kube.patch("ConfigMap", "a", {"data": {"old": None, "new": "by hand"}})
    data(kube, "a", patched)
    kube.ready(lab.tuner, "t")
    at_rest(lab.towline)
    mark = audit.mark()
    lab.restart("run")
    eventually(lambda: lab.towline.reconciles(controller="running-tuner", outcome="settled"))
    at_rest(lab.towline)
    assert ours(audit.writes(mark), kube.namespace) == []

    sets(kube, lab, more="2")
    data(kube, "a", {"old": "1", "more": "2", "other": "theirs"})
    sets(kube, lab, more="2", other="ours")
    data(kube, "a", {"old": "1", "more": "2", "other": "ours"})
    kube.delete(lab.tuner, "t")
    kube.wait_gone(lab.tuner, "t")
    assert marks(data(kube, "a", {"old": "1", "other": "ours"})) == []


def test_a_patch_leaves_an_object_that_left_its_lookup_while_towline_was_down(lab, kube):
    tuned(kube)
    kube.create(lab.tuner, "t", spec={"maps": {"data": {"new": "1"}}})
    data(kube, "a", {"new": "1"})

    lab.towline.one("run").kill()
    kube.patch("ConfigMap", "a", {"metadata": {"labels": {"tuned": None}}})
    lab.restart("run")

    assert marks(data(kube, "a", {})) == []


def test_a_patch_merges_lists_by_key_never_creates_and_takes_the_servers_spelling(lab, kube, audit):
    container = {"name": "app", "image": "app:2", "env": [{"name": "B", "value": "2"}]}
    container["resources"] = {"limits": {"cpu": 0.5}}
    pod = {"containers": [container, {"name": "sidecar", "image": "proxy"}]}
    kube.create(lab.tuner, "t", spec={"app": {"spec": {"template": {"spec": pod}}}})
    kube.ready(lab.tuner, "t", status="False", says='Deployment "app" does not exist yet')

    template = {"metadata": {"labels": {"a": "b"}}, "spec": POD}
    spec = {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    kube.create("Deployment", "app", spec=spec)
    kube.ready(lab.tuner, "t")

    def containers():
        return kube.get("Deployment", "app")["spec"]["template"]["spec"]["containers"]

    main, sidecar = containers()
    assert {each["name"] for each in main["env"]} == {"A", "B"} and sidecar["image"] == "proxy"
    at_rest(lab.towline)
    mark = audit.mark()
    kube.edit("Deployment", "app", minReadySeconds=1)
    at_rest(lab.towline)
    assert ours(audit.writes(mark), kube.namespace) == []

    kube.edit(lab.tuner, "t", app=None)
    (main,) = eventually(lambda: len(containers()) == 1 and containers())
    assert (main["image"], main["env"]) == ("app:2", POD["containers"][0]["env"])
    assert not main["resources"]


def named(*names):
    return [{"name": each} for each in names]


def pulls(kube, *names):
    wanted = named(*names)
    return kube.wait("ServiceAccount", "a", lambda a: a.get("imagePullSecrets", []) == wanted)


def test_in_an_atomic_list_others_items_stay_and_ours_go_with_the_patch(lab, kube, audit):
    kube.create("ServiceAccount", "a", metadata=TUNED, imagePullSecrets=named("theirs"))
    kube.create(lab.tuner, "t", spec={"accounts": {"imagePullSecrets": named("ours")}})
    pulls(kube, "theirs", "ours")
    kube.create(lab.tuner, "u", spec={"accounts": {"imagePullSecrets": named("ours", "u")}})
    pulls(kube, "theirs", "ours", "u")
    kube.ready(lab.tuner, "t"), kube.ready(lab.tuner, "u")

    at_rest(lab.towline)
    mark = audit.mark()
    kube.patch("ServiceAccount", "a", {"imagePullSecrets": named("theirs", "ours", "u", "late")})
    at_rest(lab.towline)
    assert ours(audit.writes(mark), kube.namespace) == []

    kube.edit(lab.tuner, "t", accounts={"imagePullSecrets": named("theirs", "next")})
    pulls(kube, "theirs", "ours", "u", "late", "next")
    kube.delete(lab.tuner, "u")
    pulls(kube, "theirs", "late", "next")
    kube.patch("ServiceAccount", "a", {"imagePullSecrets": named("late", "theirs")})
    pulls(kube, "late", "theirs", "next")
    kube.delete(lab.tuner, "t")
    kube.wait_gone(lab.tuner, "t")
    assert marks(pulls(kube, "late", "theirs")) == []


def test_atomic_maps_options_and_defaulted_items_merge_but_a_command_is_overwritten(lab, kube):
    def field(path):
        return {"path": path, "fieldRef": {"fieldPath": "metadata.name"}}

    def pod(selector, toleration, items, **container):
        return {
            "nodeSelector": selector,
            "tolerations": [{"key": toleration, "operator": "Exists"}],
            "volumes": [{"name": "v", "downwardAPI": {"items": list(map(field, items))}}],
            "containers": [{"name": "app", "image": "app:1", **container}],
        }

    def live():
        return kube.get("Deployment", "app")["spec"]["template"]["spec"]

    theirs = pod({"os": "linux"}, "a", "x", command=["old"], args=["--wait", "80"])
    template = {"metadata": {"labels": {"a": "b"}}, "spec": theirs}
    spec = {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    before = kube.create("Deployment", "app", spec=spec)["spec"]["template"]["spec"]
    patch = pod({"disk": "ssd"}, "b", "xy", command=["new"], args=["--port", "80"])
    kube.create(lab.tuner, "t", spec={"app": {"spec": {"template": {"spec": patch}}}})
    kube.ready(lab.tuner, "t")

    assert live()["nodeSelector"] == {"os": "linux", "disk": "ssd"}
    assert [each["key"] for each in live()["tolerations"]] == ["a", "b"]
    assert [each["path"] for each in live()["volumes"][0]["downwardAPI"]["items"]] == ["x", "y"]
    assert live()["containers"][0]["args"] == ["--wait", "80", "--port", "80"]
    other = {"spec": {"template": {"spec": {"nodeSelector": {"disk": "hdd"}}}}}
    kube.create(lab.tuner, "u", spec={"app": other})
    kube.synced(lab.tuner, "u", status="False", says="has set spec.template.spec.nodeSelector")

    for name in "ut":
        kube.delete(lab.tuner, name)
        kube.wait_gone(lab.tuner, name)
    before["containers"][0]["command"] = ["new"]
    assert live() == before


def test_a_list_that_may_only_grow_is_patched_and_does_not_hold_the_parent(lab, kube):
    theirs, added = ({"key": key, "operator": "Exists"} for key in "ab")
    pod = kube.create("Pod", "p", metadata=TUNED, spec=POD | {"tolerations": [theirs]})
    kube.create(lab.tuner, "t", spec={"pods": {"spec": {"tolerations": [added]}}})
    kube.ready(lab.tuner, "t")
    kube.delete(lab.tuner, "t")
    kube.wait_gone(lab.tuner, "t")
    assert kube.get("Pod", "p")["spec"]["tolerations"] == [*pod["spec"]["tolerations"], added]


def test_whatever_an_object_holds_patches_leave_it_and_then_leave_no_trace(lab, kube):
    rng = random.Random(1)

    def content():
        lists = {"imagePullSecrets": rng.randrange(4), "secrets": rng.randrange(3)}
        return {key: named(*rng.sample("abcdef", count)) for key, count in lists.items()}

    def read():
        found = kube.list("ServiceAccount", labelSelector="tuned")
        return [{key: each.get(key, []) for key in content()} for each in found]

    for name in "abcdefgh":
        kube.create("ServiceAccount", name, metadata=TUNED, **content())
    before, wanted = read(), {}
    for name in "tu":
        kube.create(lab.tuner, name, spec={})
    for name in rng.choices("tu", k=8):
        wanted[name] = content()
        kube.edit(lab.tuner, name, accounts=wanted[name])
        kube.ready(lab.tuner, name)
        for was, now in zip(before, read(), strict=True):
            added = [item for each in wanted.values() for item in each["imagePullSecrets"]]
            held = was["imagePullSecrets"]
            assert [each for each in now["imagePullSecrets"] if each in held] == held
            assert {*map(str, now["imagePullSecrets"])} == {*map(str, held + added)}
            assert all(each in now["secrets"] for each in was["secrets"])
    for name in "tu":
        kube.delete(lab.tuner, name)
        kube.wait_gone(lab.tuner, name)
    for was, now in zip(before, read(), strict=True):
        assert now["imagePullSecrets"] == was["imagePullSecrets"]
        assert sorted(map(str, now["secrets"])) == sorted(map(str, was["secrets"]))


def test_of_two_parents_that_disagree_the_later_fails_and_names_the_first(lab, kube):
    tuned(kube)
    kube.create(lab.tuner, "first", spec={"maps": {"data": {"k": "1"}}})
    kube.ready(lab.tuner, "first")
    kube.create(lab.tuner, "later", spec={"maps": {"data": {"k": "2"}}})
    kube.synced(
        lab.tuner, "later", status="False", says=f"Tuner {kube.namespace}/first has set data.k"
    )
    assert kube.get("ConfigMap", "a")["data"] == {"k": "1"}

    # They agree, and then both move on.
    sets(kube, lab, "later", k="1")
    kube.ready(lab.tuner, "later")
    sets(kube, lab, "later", k="3")
    kube.synced(lab.tuner, "later", status="False")
    sets(kube, lab, "first", k="3")
    kube.ready(lab.tuner, "later")

    kube.delete(lab.tuner, "first")
    kube.wait_gone(lab.tuner, "first")
    assert kube.get("ConfigMap", "a")["data"] == {"k": "3"}
    kube.delete(lab.tuner, "later")
    data(kube, "a", {})


def test_a_failure_on_one_object_keeps_its_fields_and_holds_up_no_other(lab, kube):
    tuned(kube), tuned(kube, "b")
    kube.create(lab.tuner, "t", spec={"maps": {"data": {"k": "1"}}})
    kube.ready(lab.tuner, "t")

    kube.edit(lab.tuner, "t", mishap=True, maps={"data": {"k": "2"}})

    kube.synced(lab.tuner, "t", status="False", says='patch "tune": a mishap')
    assert [kube.get("ConfigMap", name)["data"]["k"] for name in "ab"] == ["1", "2"]


def test_a_field_that_cannot_be_removed_does_not_hold_the_parent(lab, kube):
    tuned(kube)
    kube.create(lab.tuner, "t", spec={"maps": {"data": {"k": "1"}, "immutable": True}})
    kube.ready(lab.tuner, "t")

    kube.delete(lab.tuner, "t")

    kube.wait_gone(lab.tuner, "t")
    assert marks(data(kube, "a", {"k": "1"})) == []
    eventually(lambda: "FieldsLeft" in [each["reason"] for each in kube.events("t")])


def test_a_patch_does_not_fight_over_another_parents_child(lab, kube):
    child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": TUNED, "data": {"k": "slot"}}
    kube.create(lab.bundle, "a", spec={"bundle": [child]})
    data(kube, "a", {"k": "slot"})

    kube.create(lab.tuner, "t", spec={"maps": {"data": {"k": "patch"}}})

    kube.synced(lab.tuner, "t", status="False", says="whose slot renders data.k")
    sets(kube, lab, other="patch")
    data(kube, "a", {"k": "slot", "other": "patch"})


def test_a_patch_that_something_keeps_undoing_is_slowed_and_named(lab, kube):
    tuned(kube)
    kube.create(lab.tuner, "t", spec={"maps": {"data": {"k": "1"}}})

    def fight():
        kube.patch("ConfigMap", "a", {"data": {"k": "other"}})
        return condition(kube.get(lab.tuner, "t"), "Stable")

    assert 'patch "tune" writes to ConfigMap' in eventually(fight)["message"]
    data(kube, "a", {"k": "1"})
    kube.ready(lab.tuner, "t")


def test_a_parent_patches_its_own_labels_but_not_its_spec(lab, kube):
    kube.create(lab.tuner, "t", spec={"own": {"metadata": {"labels": {"phase": "up"}}}})
    assert kube.ready(lab.tuner, "t")["metadata"]["labels"] == {"phase": "up"}

    kube.edit(lab.tuner, "t", own={"spec": {"evict": True}})
    failed = kube.synced(lab.tuner, "t", status="False", says="it sets the parent's spec")
    assert failed["metadata"]["labels"] == {"phase": "up"} and not failed["spec"]["evict"]

    kube.edit(lab.tuner, "t", own=None)
    released = kube.ready(lab.tuner, "t")
    assert "labels" not in released["metadata"] and marks(released) == []


def test_related_namespaces_may_be_read_but_not_written(lab, kube, admin):
    far = admin.within(admin.create("Namespace", f"{kube.namespace}-far")["metadata"]["name"])
    kube.create(lab.tuner, "t", spec={"far": far.namespace})
    kube.ready(lab.tuner, "t")
    before = tuned(far)
    kube.wait("Secret", "t", lambda found: base64.b64decode(found["data"]["maps"]) == b"a")

    kube.edit(lab.tuner, "t", maps={"data": {"k": "1"}}, doomed=["a"])

    failed = kube.synced(lab.tuner, "t", status="False")
    assert condition(failed, "Synced")["message"].count("child_namespaces") == 2
    assert far.get("ConfigMap", "a") == before


def test_a_delete_takes_only_what_the_lookup_gave_and_posts_an_event(lab, kube):
    tuned(kube), tuned(kube, "b")
    kube.create("ConfigMap", "unlabelled")

    kube.create(lab.tuner, "t", spec={"doomed": ["a", "unlabelled"]})

    kube.ready(lab.tuner, "t")
    assert {"a", "b", "unlabelled"} & set(kube.names("ConfigMap")) == {"b", "unlabelled"}
    said = [each["message"] for each in kube.events("t")]
    assert said == [f"Deleted ConfigMap {kube.namespace}/a"]


def test_a_pod_waits_for_its_disruption_budget_and_holds_up_nothing_else(lab, kube):
    budget = "policy/v1/PodDisruptionBudget"
    pod = kube.create("Pod", "p", metadata=TUNED, spec=POD)
    kube.create(
        budget, "b", spec={"minAvailable": 1, "selector": {"matchLabels": {"tuned": "yes"}}}
    )
    kube.wait(budget, "b", lambda found: found["status"]["currentHealthy"] == 1)

    kube.create(lab.tuner, "t", spec={"evict": True})

    waiting = kube.ready(lab.tuner, "t", status="False", says="can't be evicted yet")
    assert condition(waiting, "Synced")["reason"] == "Waiting"
    assert uid(kube.get("Pod", "p")) == uid(pod)
    kube.edit(budget, "b", minAvailable=0)
    kube.wait_gone("Pod", "p")
    kube.ready(lab.tuner, "t")


def test_a_parent_that_leaves_loses_its_children_and_patches_and_can_come_back(lab, kube):
    tuned(kube)
    own = {"metadata": {"labels": {"phase": "up"}}}
    kube.create(lab.tuner, "t", spec={"maps": {"data": {"k": "1"}}, "own": own})
    kube.ready(lab.tuner, "t")

    kube.patch(lab.tuner, "t", {"metadata": {"labels": {"off": "yes"}}})

    left = kube.wait(lab.tuner, "t", lambda found: "finalizers" not in found["metadata"])
    assert condition(left, "Ready")["reason"] == "NotServed" and "resources" not in left["status"]
    assert left["metadata"]["labels"] == {"off": "yes"}
    assert kube.get("Secret", "t") is None and "data" not in kube.get("ConfigMap", "a")
    kube.patch(lab.tuner, "t", {"metadata": {"labels": {"off": None}}})
    kube.ready(lab.tuner, "t")
    assert kube.get("Secret", "t") and kube.get("ConfigMap", "a")["data"] == {"k": "1"}


def test_diff_shows_patches_and_deletes_and_makes_none(lab, kube):
    tuned(kube, old="theirs"), tuned(kube, "b")
    kube.create(lab.tuner, "t", spec={"maps": {"data": {"old": "1", "new": "1"}}})
    kube.ready(lab.tuner, "t")
    lab.towline.one("run").kill()
    sets(kube, lab, next="2")
    kube.edit(lab.tuner, "t", doomed=["b"])
    before = kube.list("ConfigMap")

    done = lab.towline.cli("diff", TARGET, "-n", kube.namespace, "-o", "json", check=False)

    found = {(each["verb"], each["name"]): each for each in json.loads(done.stdout)["changes"]}
    assert ("delete", "b") in found and kube.list("ConfigMap") == before
    assert found["patch", "a"]["fields"] == [
        {"path": "data.new", "before": '"1"'},
        {"path": "data.next", "after": '"2"'},
    ]
    lab.restart("run")


def test_nothing_is_deleted_while_its_kinds_watch_is_broken_and_each_act_has_a_span(
    lab, kube, sandbox, tmp_path
):
    def of_pods(request):
        return request.path.endswith("/pods") and "/namespaces/" not in request.path

    lab.towline.one("run").stop()
    with ApiProxy(sandbox.cluster) as proxy:
        traced = {"OTEL_TRACES_EXPORTER": "console", "OTEL_BSP_SCHEDULE_DELAY": 100}
        process = lab.towline.start(
            "run", KUBECONFIG=proxy.kubeconfig(tmp_path / "config"), **traced
        )
        tuned(kube)
        kube.create("Pod", "p", metadata=TUNED, spec=POD)
        kube.create(lab.tuner, "t", spec={"maps": {"data": {"k": "1"}}})
        kube.create(lab.patient, "p", spec={})
        kube.ready(lab.tuner, "t")

        with proxy.answer(500, of_pods) as broken:
            proxy.expire_watches(of_pods).remove()
            broken.wait(2)
            kube.edit(lab.tuner, "t", evict=True)
            kube.ready(lab.tuner, "t", status="False", says="the watch of Pod has been interrupted")
            assert "deletionTimestamp" not in kube.get("Pod", "p")["metadata"]
        kube.wait_gone("Pod", "p")

        for span in ("patch ConfigMap", "delete Pod", "probe health"):
            eventually(lambda name=span: f'"name": "{name}"' in process.log)
        kube.delete(lab.patient, "p")
        lab.restart("run")


def test_a_rollback_of_the_first_patch_functions_undoes_them(install, kube, tmp_path):
    source, group = ROOT / "tests/operators/stickers.py", f"{kube.namespace}.example.com"
    towline = install(variant(source, tmp_path, {"group": group, "patches": True}), ("run",))
    kube.create("ServiceAccount", "a", imagePullSecrets=named("theirs"))
    kube.create(f"{group}/v1/Sticker", "s", spec={})
    pulls(kube, "theirs", "ours")
    assert kube.ready(f"{group}/v1/Sticker", "s")["metadata"]["labels"] == {"stuck": "yes"}

    towline.one("run").stop()
    towline.start("run", variant(source, tmp_path, {"group": group}))

    kube.wait("ServiceAccount", "a", lambda found: not marks(found))
    pulls(kube, "theirs")
    kube.wait(f"{group}/v1/Sticker", "s", lambda found: "labels" not in found["metadata"])
    where = {"namespace": towline.namespace}
    kube.wait("Controller", "stickers-sticker", lambda c: "patchKinds" not in c["status"], **where)
    kube.synced(f"{group}/v1/Sticker", "s")
