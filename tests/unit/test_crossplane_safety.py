"""What is harmless under Crossplane must be harmless here."""

import base64

import pytest
from crossplane.function.proto.v1 import run_function_pb2 as proto

from tests.support.compositions import (
    AUTO_READY,
    GROUP,
    NAME,
    READY,
    THING,
    composition,
    conditions,
    definition,
    go,
    kcl,
    live,
    load,
    patches,
    run,
    secret,
    states,
    step,
)
from tests.support.functions import serving
from towline.crossplane.controllers import usages
from towline.testing import render

EXTERNAL_NAME = "crossplane.io/external-name"
CLAIMS = definition(claimNames={"kind": "App", "plural": "apps"})
XAPP = {"apiVersion": "example.com/v1", "kind": "XApp", "metadata": {"name": "app"}}
PLAIN = {"name": "a", "base": THING}
DENIED = {"type": "Synced", "status": "False", "reason": "ReconcileError"}
DENIED["message"] = "AccessDenied"


def old_form(*templates, **more):
    made = composition(**more)
    del made["spec"]["mode"], made["spec"]["pipeline"]
    made["spec"]["resources"] = list(templates)
    return made


def composed(made, spec=None, observed=()):
    (operator,) = load(definition(), made)
    return render(operator, XAPP | {"spec": spec or {}}, observed)


def claimed(metadata, composite=None, spec=None, observed=()):
    details = {"connectionDetails": [{"name": "k", "value": "v"}]}
    (operator,) = load(CLAIMS, old_form(PLAIN | details))
    claim = {"apiVersion": "example.com/v1", "kind": "App", "spec": spec or {}}
    claim["metadata"] = {"name": "app", "namespace": "team", **metadata}
    if composite is not None:
        notes = {"towline.dev/slot": "composite"} | composite.pop("annotations", {})
        observed = [XAPP | {"metadata": {"name": "x", "annotations": notes}} | composite, *observed]
    return render(operator, claim, observed)


def published(**data):
    made = secret("app", **data)
    made["metadata"]["annotations"] = {"towline.dev/slot": "connection details"}
    return made


def decoded(found):
    return {key: base64.b64decode(value).decode() for key, value in found["data"].items()}


@pytest.mark.parametrize("form", [old_form, lambda each: composition(patches(each))])
def test_a_patch_names_a_new_child_and_never_renames_one(form):
    named = [{"fromFieldPath": "spec.name", "toFieldPath": "metadata.name"}]
    made = form(PLAIN | {"patches": named})
    assert composed(made, {"name": "new"})["a"]["metadata"]["name"] == "new"
    assert composed(made, {"name": "new"}, [live("a")])["a"]["metadata"]["name"] == "live-a"


def test_a_template_that_gains_a_name_keeps_its_child():
    done = composed(old_form(PLAIN), observed=[live("resource-0")])
    assert done["a"]["metadata"]["name"] == "live-resource-0"


@pytest.mark.parametrize("given", [{EXTERNAL_NAME: "other"}, {}])
def test_a_composite_keeps_its_external_name_and_the_claim_gets_it_back(given):
    done = claimed({"annotations": given}, {"annotations": {EXTERNAL_NAME: "real"}})
    for found in (done["composite"], done.parent):
        assert found["metadata"]["annotations"][EXTERNAL_NAME] == "real"


def test_kubernetes_own_keys_do_not_go_down():
    keys = ["app.kubernetes.io/instance", "kubernetes.io/a", "a.k8s.io/b", "a.io/k8s.io", "team"]
    given = dict.fromkeys(keys, "x")
    metadata = claimed({"labels": given, "annotations": given})["composite"]["metadata"]
    for section in ("labels", "annotations"):
        assert [key for key in keys if key in metadata[section]] == ["a.io/k8s.io", "team"]


def test_a_published_key_is_neither_removed_nor_emptied():
    details = """
        apiVersion: meta.gotemplating.fn.crossplane.io/v1alpha1
        kind: CompositeConnectionDetails
        data: {user: "", host: {{ b64enc "new" }}}
    """
    earlier = published(password="once", user="admin", host="old")
    done = run(go(details), observed=[earlier])
    assert decoded(done["connection details"]) == {
        "password": "once",
        "user": "admin",
        "host": "new",
    }


def test_a_claims_secret_outlasts_the_composites_and_its_own_reference():
    earlier = published(password="once")
    earlier["metadata"]["namespace"] = "team"
    for spec in ({"writeConnectionSecretToRef": {"name": "app"}}, {}):
        done = claimed({}, {"status": READY}, spec, [earlier])
        assert decoded(done["connection details"]) == {"password": "once"}


COUNT = """
    apiVersion: meta.gotemplating.fn.crossplane.io/v1alpha1
    kind: ExtraResources
    requirements:
      found: {apiVersion: v1, kind: Secret, %s}
    ---
    apiVersion: example.com/v1
    kind: XApp
    status: {count: {{ getExtraResources . "found" | len }}}
"""


@pytest.mark.parametrize(
    ("selector", "count"), [('matchName: ""', 0), ("matchName: ", 0), ("matchLabels: {}", 1)]
)
def test_an_empty_name_picks_nothing(selector, count):
    assert run(go(COUNT % selector), observed=[secret("theirs")]).status["count"] == count


def test_a_name_that_kcl_leaves_out_does_not_pick_every_secret():
    source = """
        items = [{
            apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "ExtraResources"
            requirements.s = {apiVersion = "v1", kind = "Secret", matchName = Undefined}
        }]
    """
    assert "needs matchName or matchLabels" in run(kcl(source)).failed["kcl"]


def test_an_empty_name_picks_nothing_in_a_step_or_over_grpc():
    given = []

    def function(request, response):
        asked = proto.ResourceSelector(api_version="v1", kind="Secret", match_name="")
        response.requirements.resources["asked"].CopyFrom(asked)
        given.append({name: len(each.items) for name, each in request.required_resources.items()})

    declared = {"requirementName": "declared", "apiVersion": "v1", "kind": "Secret", "name": ""}
    with serving(function) as address:
        made = step("s", "f", requirements={"requiredResources": [declared]})
        run(made, observed=[secret("theirs")], functions=[f"f={address}"])
    assert given[-1] == {"asked": 0, "declared": 0}


def test_a_whole_number_takes_the_verbs_of_a_float_too():
    def formatted(fmt):
        transform = {"type": "string", "string": {"type": "Format", "fmt": fmt}}
        patch = {"fromFieldPath": "spec.size", "transforms": [transform]}
        return run(patches(PLAIN | {"patches": [patch]}), spec={"size": 20})["a"]["spec"]["size"]

    assert [formatted(each) for each in ("%.0fGi", "%dGi", "%g")] == ["20Gi", "20Gi", "20"]


@pytest.mark.parametrize(("policy", "later"), [({}, "b"), ({"resolve": "Always"}, "c")])
def test_the_first_choice_of_environment_configs_stands(policy, later):
    def config(name):
        metadata = {"name": name, "labels": {"tier": "gold"}}
        kind = {"apiVersion": f"{GROUP}/v1beta1", "kind": "EnvironmentConfig"}
        return kind | {"metadata": metadata, "data": {"vpc": name}}

    label = {"key": "tier", "type": "Value", "value": "gold"}
    source = {"type": "Selector", "selector": {"mode": "Multiple", "matchLabels": [label]}}
    patch = {"type": "FromEnvironmentFieldPath", "fromFieldPath": "vpc", "toFieldPath": "spec.vpc"}
    environment = {"environmentConfigs": [source], "policy": policy}
    made = old_form(PLAIN | {"patches": [patch]}, environment=environment)
    first = composed(made, observed=[config("b")])
    again = composed(made, first.parent["spec"], [config("b"), config("c")])
    assert (first["a"]["spec"]["vpc"], again["a"]["spec"]["vpc"]) == ("b", later)


@pytest.mark.parametrize("more", [[], [go("{{/* nothing */}}"), AUTO_READY]])
def test_a_providers_message_is_on_the_composite_whether_or_not_the_child_is_ready(more):
    creating = {"type": "Ready", "status": "False", "reason": "Creating"}
    done = run(
        patches(PLAIN), *more, observed=[live("a", status={"conditions": [creating, DENIED]})]
    )
    assert states(done) == {"a": "Failed"}
    assert conditions(done)["Ready"]["message"] == "a: ReconcileError: AccessDenied"

    stale = {"conditions": [*READY["conditions"], DENIED]}
    said = conditions(run(patches(PLAIN), *more, observed=[live("a", status=stale)]))
    assert said["Ready"]["status"] == "True"
    assert said["ResourcesSynced"]["message"] == "a: ReconcileError: AccessDenied"


def usage(of, by):
    kind = {"apiVersion": "protection.crossplane.io/v1beta1", "kind": "ClusterUsage"}
    return kind | {"spec": {"of": of and THING | of, "by": by and THING | by}}


def named(name):
    return {"resourceRef": {"name": name}}


@pytest.mark.parametrize(
    ("of", "by", "unmet"),
    [
        (named("live-a"), named("live-b"), ""),
        ({"resourceSelector": {"matchLabels": {"role": "a"}}}, named("live-b"), ""),
        (named("far"), named("live-b"), "the Thing in its spec.of is no child of this composite"),
        (named("live-a"), None, "it has no spec.by, so only a running Crossplane"),
        (
            {"resourceSelector": {"matchControllerRef": True, "matchLabels": {"role": "c"}}},
            named("live-b"),
            "no child of this composite matches the Thing in its spec.of yet",
        ),
    ],
)
def test_a_usage_between_children_is_ready_and_any_other_says_what_it_needs(of, by, unmet):
    made = usage(of, by)
    templates = [
        {"name": name, "base": THING | {"metadata": {"labels": {"role": name}}}} for name in "ab"
    ]
    existing = made | {"metadata": {"name": "u", "annotations": {NAME: "u"}}}
    observed = [live("a", status=READY), live("b", status=READY), existing]
    ready = conditions(run(patches(*templates, {"name": "u", "base": made}), observed=observed))
    assert ready["Ready"]["status"] == str(not unmet) and unmet in ready["Ready"]["message"]


def test_children_that_use_each_other_can_still_be_deleted():
    circle = [usages.Usage("u", ["a"], ["b"], ""), usages.Usage("v", ["a", "b"], ["a"], "")]
    assert usages.order(circle) == {"b": ["a"], "u": ["a"], "v": ["a", "b"]}
