"""The pure rules that the services share."""

import asyncio
import base64
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from towline import Selector
from towline.authoring.resource import decode_resource
from towline.bus import subjects
from towline.k8s.fields import lost_path, project
from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import readiness
from towline.k8s.secrets import Scrubber, secret_values
from towline.kube.errors import ApiError, Cause
from towline.kube.limiter import FairLimiter
from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.names import DNS_LABEL, token
from towline.protocol.objects import as_child, read_object
from towline.telemetry.logs import printable
from towline.telemetry.tracing import exporter_names
from towline_services.applier.gates.refusals import is_immutable


@given(st.text(max_size=300), st.text(max_size=300))
def test_any_two_names_give_valid_and_distinct_labels_and_subjects(one, other):
    assert DNS_LABEL.fullmatch(token(one))
    assert (token(one) == token(other)) == (one == other)
    subject = subjects.queue(subjects.Hop.RENDER, "ns", one, other).subject
    assert re.fullmatch(r"towline\.render\.ns\.[-a-z0-9]+\.[-a-z0-9]+", subject)


def test_what_is_stored_in_clusters_keeps_its_form():
    assert token("a" * 64) == "a" * 52 + "-c555dbaba9"
    assert marks.finalizer("shop-webapp") == "towline.dev/shop-webapp"
    assert (
        marks.binding("uid", ObjectKey("apps", "Deployment", "ns", "x"))
        == "uid/fe6adc6e17308ef12b7a55af"
    )


def stored(name="x", **metadata):
    body = json.dumps({"metadata": {"name": name, "namespace": "n", **metadata}}).encode()
    return read_object(body, "v1", "Secret")


def test_ownership_is_a_controller_reference_or_else_an_annotation_made_for_that_object():
    bound = {marks.OWNER: marks.binding("p", ObjectKey("", "Secret", "n", "x"))}
    controller, mere_owner = {"uid": "q", "controller": True}, {"uid": "q"}

    assert as_child(stored(annotations=bound)).owner == "p"
    assert as_child(stored(annotations=bound, ownerReferences=[mere_owner])).owner == "p"
    assert as_child(stored(annotations=bound, ownerReferences=[controller])).owner == "q"
    assert as_child(stored("copy", annotations=bound)).owner == ""
    assert as_child(stored(labels={marks.PARENT_UID: "p"})).owner == ""


@pytest.mark.parametrize("own_kind", [True, False])
@pytest.mark.parametrize(
    ("operator", "name", "inherited"),
    [
        pytest.param("net", "net-old", True, id="renamed"),
        pytest.param("net-policy", "net-policy-old", True, id="renamed, in a longer operator"),
        pytest.param("net", "net-peer", False, id="still installed"),
        pytest.param("net", "net-policy-app", False, id="an operator whose name begins alike"),
        pytest.param("net-policy", "net-app", False, id="and the reverse"),
        pytest.param("net", "backup-app", False, id="another operator"),
    ],
)
def test_only_a_finalizer_of_the_same_operator_is_inherited(operator, name, inherited, own_kind):
    spec = {"operator": operator, "parent": {"apiVersion": "a.io/v1", "kind": "App"}}
    stored = {"metadata": {"name": f"{operator}-app"}, "spec": spec | {"status": own_kind}}
    controller = decode_resource(json.dumps(stored).encode(), ControllerResource)
    own, other = marks.finalizer(f"{operator}-app"), marks.finalizer(name)

    found = controller.finalizers([own, other, "example.com/net-old"], ["net-peer"])

    assert found == [own, other][: 1 + inherited]


def test_a_body_never_holds_managed_fields():
    entry = {"manager": "towline", "operation": "Apply", "fieldsV1": {"f:data": {}}}

    live = as_child(stored(managedFields=[entry]))

    assert b"managedFields" not in live.body and json.loads(live.applied) == {"f:data": {}}


PORT = 'k:{"port":53,"protocol":"TCP"}'


@pytest.mark.parametrize(
    ("spec", "owned", "live", "lost"),
    [
        pytest.param(
            {"cpu": 0.5}, {"f:cpu": {}}, {"cpu": "500m"}, "", id="values are not compared"
        ),
        pytest.param({"a": 1, "b": 2}, {"f:a": {}}, {}, "spec.b", id="a field was taken"),
        pytest.param({"a": 1, "e": []}, {"f:a": {}}, {}, "", id="an empty list is never recorded"),
        pytest.param({"s": {"a": 1}}, {"f:s": {}}, {"s": {"a": 1}}, "", id="an atomic map"),
        pytest.param(
            {"s": {"a": 1}}, {"f:s": {}}, {"s": {"a": 2}}, "spec.s", id="its last key went"
        ),
        pytest.param(
            {"p": [{"port": 53}]},
            {"f:p": {PORT: {".": {}, "f:port": {}}}},
            {},
            "",
            id="default key",
        ),
        pytest.param(
            {"p": [{"port": 54}]}, {"f:p": {PORT: {"f:port": {}}}}, {}, "spec.p[0]", id="item went"
        ),
        pytest.param({"f": ["x", "y"]}, {"f:f": {'v:"x"': {}}}, {}, "spec.f[1]", id="a set member"),
    ],
)
def test_drift_is_a_rendered_path_that_has_left_our_field_set(spec, owned, live, lost):
    assert lost_path({"spec": spec}, {"f:spec": owned}, {"spec": live}) == lost


def test_projection_keeps_only_what_we_applied():
    live = {"mine": 1, "theirs": 2, "conditions": [{"type": "A", "x": 1}, {"type": "B"}]}
    owned = {"f:mine": {}, "f:conditions": {'k:{"type":"A"}': {".": {}, "f:type": {}}}}

    assert project(live, owned) == {"mine": 1, "conditions": [{"type": "A"}]}


def conditions(**statuses):
    return {"conditions": [{"type": key, "status": value} for key, value in statuses.items()]}


ROLLED = {"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "state"),
    [
        ("apps/v1/Deployment", {}, ROLLED, "Ready"),
        ("apps/v1/Deployment", {}, ROLLED | {"observedGeneration": 1}, "Progressing"),
        ("apps/v1/Deployment", {}, ROLLED | {"replicas": 2}, "Progressing"),
        ("apps/v1/Deployment", {"replicas": 0}, {}, "Progressing"),
        ("apps/v1/StatefulSet", {}, ROLLED | {"readyReplicas": 1}, "Ready"),
        (
            "apps/v1/StatefulSet",
            {},
            ROLLED | {"readyReplicas": 1, "updatedReplicas": 0},
            "Progressing",
        ),
        (
            "apps/v1/DaemonSet",
            {},
            {"observedGeneration": 2, "desiredNumberScheduled": 1},
            "Progressing",
        ),
        ("batch/v1/Job", {}, {}, "Progressing"),
        ("batch/v1/Job", {}, conditions(Complete="True"), "Ready"),
        ("batch/v1/Job", {}, conditions(Failed="True"), "Failed"),
        ("v1/PersistentVolumeClaim", {}, {"phase": "Pending"}, "Progressing"),
        ("v1/Service", {"type": "LoadBalancer"}, {}, "Progressing"),
        (
            "apps/v1/StatefulSet",
            {},
            ROLLED | {"readyReplicas": 1, "availableReplicas": 0},
            "Progressing",
        ),
        (
            "a.io/v1/Thing",
            {},
            {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]},
            "Progressing",
        ),
        ("a.io/v1/Job", {}, {}, "Ready"),
        ("a.io/v1/Thing", {}, conditions(Ready="False"), "Progressing"),
        ("a.io/v1/Thing", {}, conditions(Ready="True", Stalled="True"), "Failed"),
        ("a.io/v1/Thing", 7, {"conditions": "odd", "observedGeneration": "abc"}, "Ready"),
    ],
)
def test_readiness_follows_kstatus(kind, spec, status, state):
    api_version, _, name = kind.rpartition("/")
    live = {"apiVersion": api_version, "kind": name, "metadata": {"generation": 2}}

    assert readiness(live | {"spec": spec, "status": status}).state == state


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="*"), min_size=6))
def test_a_secret_is_masked_however_it_is_quoted(value):
    value = f"<{value}>"
    encoded = base64.b64encode(value.encode()).decode()
    scrub = Scrubber(secret_values({"data": {"key": encoded}}))

    for quoted in (value, encoded, repr(value)[1:-1], json.dumps(value)[1:-1]):
        assert quoted not in scrub(f"refused: {quoted}!")


@pytest.mark.parametrize(
    ("selector", "labels", "matches"),
    [
        ("a=1,b", {"a": "1", "b": ""}, True),
        ("a in (1, 2), !b", {"a": "2"}, True),
        ("a!=1", {}, True),
        ("a notin (1)", {"a": "1"}, False),
        ("a=", {"a": ""}, True),
        ("", {}, True),
    ],
)
def test_selectors_match_as_kubernetes_does(selector, labels, matches):
    assert Selector(selector).matches(labels) is matches
    assert Selector(str(Selector(selector))).matches(labels) is matches


@pytest.mark.parametrize("bad", ["a=1,", "a b", "a in 1", {"a": "1,b=2"}, {"a": 1}, {"": "1"}])
def test_text_can_not_smuggle_a_term_into_a_selector(bad):
    with pytest.raises(ValueError, match=r"is not a"):
        Selector(bad)


def test_selectors_overlap_unless_some_key_keeps_them_apart():
    assert Selector("a=1").overlaps(Selector("b=2"))
    assert Selector("a!=1").overlaps(Selector("a"))
    assert not Selector("a=1").overlaps(Selector("a=2"))
    assert not Selector("a").overlaps(Selector("!a"))


@pytest.mark.parametrize(
    ("message", "immutable"),
    [
        ('Invalid value: {"a":"b"}: field is immutable', True),
        (
            "Forbidden: updates to statefulset spec for fields other than 'replicas' are forbidden",
            True,
        ),
        ('Invalid value: "immutable": must be a number', False),
    ],
)
def test_only_a_refusal_for_immutability_may_recreate(message, immutable):
    assert is_immutable(ApiError(422, "", causes=[Cause(message=message)])) is immutable


def test_lanes_that_wait_for_the_request_limit_take_turns():
    order = []

    async def run():
        limiter = FairLimiter(500)

        async def request(controller):
            await limiter.acquire(controller)
            order.append(controller)

        limiter._tokens = -50  # in debt, so that everyone is queued before anyone is served
        await asyncio.gather(*map(request, ["flood"] * 30 + ["quiet"] * 2))

    asyncio.run(run())
    assert order[:4] == ["flood", "quiet", "flood", "quiet"]


@pytest.mark.parametrize(
    ("environ", "names"),
    [
        ({}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x"}, ["otlp"]),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "x", "OTEL_TRACES_EXPORTER": "none"}, []),
        ({"OTEL_TRACES_EXPORTER": "zipkin", "OTEL_SDK_DISABLED": "true"}, []),
    ],
)
def test_tracing_is_off_unless_a_standard_variable_asks_for_it(environ, names):
    assert exporter_names(environ) == names


def test_text_can_not_drive_a_terminal():
    assert printable("a\x1b[2J\rb") == "a\\x1b[2J\\rb"
