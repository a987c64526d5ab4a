"""Compositions, rendered with no cluster."""

import base64
import re

import pytest

from towline.crossplane.builtin.checks import Check, readiness
from towline.crossplane.decode import Mistake, read
from towline.crossplane.loader import load_documents
from towline.documents import Document
from towline.testing import render

GROUP = "apiextensions.crossplane.io"
THING = {"apiVersion": "cloud.example.com/v1", "kind": "Thing"}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
REQUIRED = {"policy": {"fromFieldPath": "Required"}}


def definition(api="v1", **spec):
    schema = {"openAPIV3Schema": {"properties": {"spec": ANYTHING, "status": ANYTHING}}}
    version = {"name": "v1", "served": True, "referenceable": True, "schema": schema}
    names = {"kind": "XApp", "plural": "xapps"}
    return {
        "apiVersion": f"{GROUP}/{api}",
        "kind": "CompositeResourceDefinition",
        "metadata": {"name": "xapps.example.com"},
        "spec": {"group": "example.com", "names": names, "versions": [version], **spec},
    }


def composition(*templates, name="main", labels=None, **spec):
    spec |= {"resources": list(templates)} if templates else {}
    return {
        "apiVersion": f"{GROUP}/v1",
        "kind": "Composition",
        "metadata": {"name": name, "labels": labels},
        "spec": {"compositeTypeRef": {"apiVersion": "example.com/v1", "kind": "XApp"}, **spec},
    }


def step(*templates, **more):
    given = {"apiVersion": "pt.fn.crossplane.io/v1beta1", "kind": "Resources", **more}
    return {"step": "s", "functionRef": {"name": "any"}, "input": given | {"resources": templates}}


def template(*patches, name="a", spec=None, **more):
    return {"name": name, "base": THING | {"spec": spec or {}}, "patches": list(patches), **more}


def patch(source, target=None, type_=None, **more):
    return {"type": type_, "fromFieldPath": source, "toFieldPath": target, **more}


def combine(type_, target, fmt, *sources, **more):
    variables = [{"fromFieldPath": source} for source in sources]
    settings = {"variables": variables, "strategy": "string", "string": {"fmt": fmt}}
    return {"type": type_, "toFieldPath": target, "combine": settings, **more}


def live(name="a", **fields):
    notes = {"crossplane.io/composition-resource-name": name}
    return THING | {"metadata": {"name": f"live-{name}", "annotations": notes}, **fields}


def config(name, labels=None, **data):
    metadata = {"name": name, "labels": labels or {}}
    kind = {"apiVersion": f"{GROUP}/v1beta1", "kind": "EnvironmentConfig"}
    return kind | {"metadata": metadata, "data": data}


def load(*documents, note=lambda _: None):
    return load_documents([Document(each, "file.yaml") for each in documents], note)


def run(*compositions, spec=None, status=None, observed=(), xrd=None, metadata=None):
    (operator,) = load(xrd or definition(), *compositions)
    parent = {"apiVersion": "example.com/v1", "kind": "XApp", "spec": spec or {}}
    parent |= {"metadata": {"name": "app", **(metadata or {})}, "status": status or {}}
    return render(operator, parent, observed)


@pytest.fixture(params=["resources", "pipeline"])
def compose(request):
    """Both forms have one meaning."""

    def make(*templates, **shared):
        if request.param == "resources":
            return composition(*templates, **shared)
        given = step(*templates, **shared)
        given["input"]["resources"] = list(templates)
        return composition(mode="Pipeline", pipeline=[given])

    return make


@pytest.mark.parametrize(
    ("patches", "spec"),
    [
        ([patch("spec.size")], {"size": 3}),
        ([patch("spec.size", "spec.a[1].b")], {"a": [None, {"b": 3}]}),
        ([patch("spec.absent")], {}),
        ([patch("spec.size", "spec.x"), patch("spec.zone", "spec.x")], {"x": "eu"}),
        ([patch("metadata.labels[crossplane.io/composite]", "spec.x")], {"x": "app"}),
        (
            [patch("spec.rules"), patch("spec.zone", "spec.rules[*].z")],
            {"rules": [{"z": "eu"}, {}]},
        ),
        (
            [combine("CombineFromComposite", "spec.x", "%s-%d", "spec.zone", "spec.size")],
            {"x": "eu-3"},
        ),
        ([combine("CombineFromComposite", "spec.x", "%s%s", "spec.zone", "spec.absent")], {}),
        (
            [
                patch("status.id", "id", "ToEnvironmentFieldPath"),
                combine("CombineToEnvironment", "two", "%s+%s", "status.id", "metadata.name"),
                patch("id", "spec.id", "FromEnvironmentFieldPath"),
                combine("CombineFromEnvironment", "spec.all", "%s/%s", "id", "two"),
            ],
            {"id": "7", "all": "7/7+live-a"},
        ),
    ],
)
def test_patches_to_the_child(compose, patches, spec):
    given = {"size": 3, "zone": "eu", "rules": [{"z": ""}, {}]}
    done = run(compose(template(*patches)), spec=given, observed=[live(status={"id": "7"})])
    assert done["a"]["spec"] == spec
    assert done.parent["spec"]["rules"] == [{"z": ""}, {}]


def test_patches_reach_the_composite_once_the_child_exists_but_a_functions_only_its_status(compose):
    up = "ToCompositeFieldPath"
    patches = [patch("status.id", to, up) for to in ("status.id", "spec.id", "metadata.labels.id")]
    made = compose(
        template(*patches, combine("CombineToComposite", "status.x", "<%s>", "status.id"))
    )
    assert "id" not in run(made).status
    done = run(made, observed=[live(status={"id": "7"})])
    assert (done.status["id"], done.status["x"]) == ("7", "<7>")
    written = (done.parent["spec"].get("id"), done.parent["metadata"]["labels"].get("id"))
    assert written == ((None, None) if "pipeline" in made["spec"] else ("7", "7"))
    kept = run(made, status={"id": "7", "unpatched": 1}).status
    assert kept["id"] == "7" and "unpatched" not in kept


def test_a_patch_set_is_inlined_in_place(compose):
    sets = [{"name": "common", "patches": [patch("spec.b", "spec.x"), patch("spec.b", "spec.y")]}]
    patches = [patch("spec.a", "spec.x"), {"type": "PatchSet", "patchSetName": "common"}]
    made = compose(template(*patches, patch("spec.a", "spec.y")), patchSets=sets)
    assert run(made, spec={"a": 1, "b": 2})["a"]["spec"] == {"x": 2, "y": 1}


KEPT = {"k": "base", "own": 1, "new": 2, "list": [1]}
FORCED = KEPT | {"k": "patch", "list": [2]}


@pytest.mark.parametrize(
    ("policies", "merged"),
    [
        ([{}, {"toFieldPath": "Replace"}], {"k": "patch", "new": 2, "list": [2]}),
        (["MergeObjects", "MergeObject", {"mergeOptions": {"keepMapValues": True}}], KEPT),
        (
            [
                "MergeObjectsAppendArrays",
                {"mergeOptions": {"keepMapValues": True, "appendSlice": True}},
            ],
            KEPT | {"list": [1, 2]},
        ),
        (["ForceMergeObjects", {"mergeOptions": {}}], FORCED),
        (
            [
                "ForceMergeObjectsAppendArrays",
                "AppendArray",
                {"mergeOptions": {"appendSlice": True}},
            ],
            FORCED | {"list": [1, 2]},
        ),
    ],
)
def test_merge_policies(policies, merged):
    base = {"m": {"k": "base", "own": 1, "list": [1]}}
    for policy in policies:
        policy = {"toFieldPath": policy} if isinstance(policy, str) else policy
        made = composition(template(patch("spec.m", policy=policy), spec=base))
        assert (
            run(made, spec={"m": {"k": "patch", "new": 2, "list": [2]}})["a"]["spec"]["m"] == merged
        )


def test_appending_to_the_composite_does_not_grow_it_at_every_render():
    up = patch("status.m", "spec.m", "ToCompositeFieldPath", policy={"toFieldPath": "AppendArray"})
    observed = [live(status={"m": {"list": [1]}})]
    done = run(composition(template(up)), spec={"m": {"list": [0, 1]}}, observed=observed)
    assert done.parent["spec"]["m"] == {"list": [0, 1]}


def test_a_template_that_waits_or_fails_keeps_its_place_and_blocks_no_neighbour(compose):
    made = compose(
        template(patch("status.arn", "spec.arn", **REQUIRED), name="waits"),
        template(patch("spec.size", "spec.none[*].x"), name="fails"),
        template(name="fine"),
    )
    done = run(made, spec={"size": 1})
    assert done.waiting == {"waits": "the composite has no status.arn yet"}
    assert done.failed == {"fails": "patch 1: spec.none[*].x matches no element"}
    name = done["fine"]["metadata"]["name"]
    assert re.fullmatch("app-[0-9a-f]{8}", name)
    assert done.parent["spec"]["resourceRefs"] == [THING, THING, THING | {"name": name}]
    held = run(made, observed=[live("waits")]).parent["spec"]["resourceRefs"][0]
    assert held == THING | {"name": "live-waits"}


def test_a_required_source_in_the_child_keeps_it_from_ready_but_not_from_being_written(compose):
    up = patch("status.id", type_="ToCompositeFieldPath", **REQUIRED)
    done = run(compose(template(up, readinessChecks=[{"type": "None"}])), observed=[live()])
    assert done["a"] and done.status["resources"][0]["message"] == "the child has no status.id yet"


def test_a_failed_patch_to_a_secret_does_not_quote_the_value():
    failing = patch("spec.password", "data.p", transforms=[{"type": "map", "map": {"a": "b"}}])
    secret = {"base": {"apiVersion": "v1", "kind": "Secret"}, "patches": [failing]}
    done = run(composition(secret), spec={"password": "hunter2"})
    assert "transform 1" in done.failed["resource-0"] and "hunter2" not in str(done.status)


def test_towlines_marks_are_not_copied_by_a_patch():
    up = patch("metadata.annotations", type_="ToCompositeFieldPath")
    child = live()
    child["metadata"]["annotations"] |= {"towline.dev/hash": "x", "theirs": "y"}
    notes = run(composition(template(up)), observed=[child]).parent["metadata"]["annotations"]
    assert "theirs" in notes and "towline.dev/hash" not in notes


def test_a_later_step_goes_on_from_an_earlier_one_or_replaces_it():
    def templates(*each):
        made = step()
        made["input"]["resources"] = list(each)
        return made

    first = templates(template(spec={"first": 1}), template(name="b", spec={"first": 1}))
    second = templates({"name": "a", "patches": [patch("spec.x")]}, template(name="b"))
    ready = {"step": "ready", "functionRef": {"name": "crossplane-contrib-function-auto-ready"}}
    done = run(composition(pipeline=[first, second, ready]), spec={"x": 2})
    assert (done["a"]["spec"], done["b"]["spec"]) == ({"first": 1, "x": 2}, {})


def selected(mode="Multiple", **more):
    labels = [{"key": "tier", "valueFromFieldPath": "spec.tier"}]
    return {"type": "Selector", "selector": {"mode": mode, "matchLabels": labels, **more}}


@pytest.mark.parametrize(
    ("sources", "result"),
    [
        ([], {"x": "default", "y": "default"}),
        ([{"ref": {"name": "b"}}, {"ref": {"name": "a"}}], {"x": "a", "y": "b"}),
        ([selected()], {"x": "b", "y": "b"}),
        ([selected(sortByFieldPath="data.rank")], {"x": "a", "y": "b"}),
        ([selected(maxMatch=1)], {"x": "a", "y": "default"}),
        ([selected(minMatch=3)], "it needs 3"),
        ([selected("Single")], "takes exactly one"),
        ([{"ref": {"name": "c"}}], 'EnvironmentConfig "c" does not exist yet'),
    ],
)
@pytest.mark.parametrize("form", ["resources", "pipeline"])
def test_the_environment_is_filled_in_order(form, sources, result):
    settings = {
        "defaultData": {"m": {"x": "default", "y": "default"}},
        "environmentConfigs": sources,
    }
    templates = [template(patch("m", "spec", "FromEnvironmentFieldPath")), template(name="b")]
    made = composition(*templates, environment=settings)
    if form == "pipeline":
        fill, use = step(), step()
        fill["input"] = {"apiVersion": "environmentconfigs.fn.crossplane.io/v1beta1"}
        fill["input"] |= {"kind": "Input", "spec": settings}
        use["input"]["resources"] = templates
        made = composition(pipeline=[fill, use])
    gold = {"tier": "gold"}
    configs = [
        config("b", gold, m={"x": "b", "y": "b"}, rank=1),
        config("a", gold, m={"x": "a"}, rank=2),
    ]
    done = run(made, spec=gold, observed=configs)
    assert done["b"]
    assert result in done.waiting["a"] if isinstance(result, str) else done["a"]["spec"] == result


def test_environment_patches_run_first_and_last_one_render(compose):
    patches = [patch("spec.x", "x"), patch("x", "status.x", "ToCompositeFieldPath")]
    reader = template(patch("x", "spec.x", "FromEnvironmentFieldPath"))
    (operator,) = load(definition(), compose(reader, environment={"patches": patches}))
    parent = {"apiVersion": "example.com/v1", "kind": "XApp", "metadata": {"name": "app"}}
    done = render(operator, parent | {"spec": {"x": 1}})
    assert done["a"]["spec"]["x"] == done.status["x"] == 1
    assert render(operator, parent | {"spec": {}})["a"]["spec"] == {}


@pytest.mark.parametrize(
    ("check", "passes"),
    [
        ({"type": "None"}, True),
        ({"type": "NonEmpty", "fieldPath": "status.empty"}, True),
        ({"type": "NonEmpty", "fieldPath": "status.absent"}, False),
        ({"type": "MatchString", "fieldPath": "status.text", "matchString": "up"}, True),
        ({"type": "MatchString", "fieldPath": "status.one", "matchString": "1"}, False),
        ({"type": "MatchInteger", "fieldPath": "status.one", "matchInteger": 1}, True),
        ({"type": "MatchInteger", "fieldPath": "status.yes", "matchInteger": 1}, False),
        ({"type": "MatchTrue", "fieldPath": "status.yes"}, True),
        ({"type": "MatchTrue", "fieldPath": "status.one"}, False),
        ({"type": "MatchFalse", "fieldPath": "status.no"}, True),
        ({"type": "MatchFalse", "fieldPath": "status.absent"}, False),
        ({"type": "MatchCondition", "matchCondition": {"type": "Up", "status": "True"}}, True),
        ({"type": "MatchCondition", "matchCondition": {"type": "Up", "status": "False"}}, False),
        ({"type": "MatchCondition"}, False),
    ],
)
def test_readiness_checks(check, passes):
    status = {"empty": "", "text": "up", "one": 1, "yes": True, "no": False}
    status["conditions"] = [{"type": "Up", "status": "True"}]
    checks = [read({"type": "None"}, Check), read(check, Check)]
    assert (readiness(checks, {"status": status}).state == "Ready") is passes


def test_with_no_checks_the_ready_condition_decides():
    assert readiness([], {}).state == "Progressing"
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    assert readiness([], ready).state == "Ready"


def test_connection_details_become_a_secret_filtered_by_the_xrd():
    details = [
        {"fromConnectionSecretKey": "password"},
        {"name": "renamed", "type": "FromConnectionSecretKey", "fromConnectionSecretKey": "user"},
        {"name": "ports", "fromFieldPath": "status.ports"},
        {"name": "fixed", "value": "v", "fromFieldPath": "status.ports"},
        {"name": "skipped", "fromFieldPath": "status.absent"},
        {"name": "filtered", "value": "v"},
    ]
    wanted = {"password": "p", "renamed": "u", "ports": "[80]", "fixed": "v"}
    where = {"name": "theirs", "namespace": "system"}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": where}
    done = run(
        composition(template(connectionDetails=details), writeConnectionSecretsToNamespace="ours"),
        xrd=definition(connectionSecretKeys=[*wanted, "skipped"]),
        observed=[
            live(spec={"writeConnectionSecretToRef": where}, status={"ports": [80]}),
            secret | {"stringData": {"password": "p", "user": "u"}},
        ],
    )
    made = done["connection details"]
    assert {k: base64.b64decode(v).decode() for k, v in made["data"].items()} == wanted
    assert made["metadata"] == done.parent["spec"]["writeConnectionSecretToRef"]
    assert made["metadata"]["namespace"] == "ours"


def test_a_namespaced_composite_keeps_its_children_and_its_secret_in_its_namespace(compose):
    far = patch("metadata.name", "metadata.namespace")
    made = compose(template(far, connectionDetails=[{"name": "k", "value": "v"}]))
    done = run(made, xrd=definition("v2"), metadata={"namespace": "team"}, observed=[live()])
    assert done["a"]["metadata"]["namespace"] == "team"
    assert done["connection details"]["metadata"] == {"name": "app-connection", "namespace": "team"}
    assert done.parent["spec"] == {
        "crossplane": {
            "compositionRef": {"name": "main"},
            "resourceRefs": [THING | {"name": "live-a"}],
        }
    }


BY_NAME, BY_LABEL = (
    {"compositionRef": {"name": "b"}},
    {"compositionSelector": {"matchLabels": {"n": "c"}}},
)
DEFAULT = {"defaultCompositionRef": {"name": "d"}}


@pytest.mark.parametrize(
    ("xrd", "spec", "chosen"),
    [
        (DEFAULT | {"enforcedCompositionRef": {"name": "a"}}, BY_NAME | BY_LABEL, "a"),
        (DEFAULT, BY_NAME | BY_LABEL, "b"),
        (DEFAULT, BY_LABEL, "c"),
        (DEFAULT, {}, "d"),
        ({}, {}, "choose a Composition with compositionRef; there is a, b, c, d"),
        ({}, {"compositionRef": {"name": "e"}}, 'no Composition "e"'),
        (DEFAULT, {"compositionSelector": {"matchLabels": {"n": "e"}}}, 'the labels "n=e"'),
        (DEFAULT, {"compositionUpdatePolicy": "Manual"}, "not supported"),
        (DEFAULT, {"publishConnectionDetailsTo": {"name": "x"}}, "not supported"),
    ],
)
def test_choosing_a_composition(xrd, spec, chosen):
    four = [composition(template(), name=name, labels={"n": name}) for name in "abcd"]
    done = run(*four, spec=spec, xrd=definition(**xrd))
    if len(chosen) == 1:
        assert done.parent["spec"]["compositionRef"] == {"name": chosen}
    else:
        assert chosen in done.failed["parent"] and not done.children


def test_crossplanes_pause_annotation_stops_every_write():
    paused = {"annotations": {"crossplane.io/paused": "true"}}
    assert not run(composition(template()), metadata=paused).children


def test_a_claim_can_not_forge_its_identity_or_copy_a_secret_that_is_not_its_composites():
    xrd = definition(claimNames={"kind": "App", "plural": "apps"})
    made = composition(template(connectionDetails=[{"name": "k", "value": "v"}]))
    (operator,) = load(xrd, made)
    labels = {"crossplane.io/claim-namespace": "other", "crossplane.io/composite": "other"}
    claim = {"apiVersion": "example.com/v1", "kind": "App"}
    claim["metadata"] = {"name": "app", "namespace": "team", "labels": labels}
    claim["spec"] = {
        "claimRef": {"namespace": "other"},
        "writeConnectionSecretToRef": {"name": "s"},
    }
    composite = render(operator, claim)["composite"]
    assert composite["spec"]["claimRef"]["namespace"] == "team"
    assert composite["metadata"]["labels"] == {
        "crossplane.io/claim-name": "app",
        "crossplane.io/claim-namespace": "team",
    }

    where = {"name": "admin", "namespace": "system"}
    composite["spec"]["writeConnectionSecretToRef"] = where
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": where}
    done = render(operator, claim, [composite, secret])
    assert done.failed == {"connection details": "Secret system/admin is not the composite's"}


SET = {"type": "PatchSet", "patchSetName": "s"}
SELF = {"name": "a", "base": {"apiVersion": "example.com/v1", "kind": "XApp"}}
OTHER_FUNCTION = {"step": "go", "functionRef": {"name": "function-go-templating"}, "input": THING}


@pytest.mark.parametrize(
    ("documents", "says"),
    [
        (
            [composition(template(patch("a"), {"fromFieldpath": "a"}))],
            'file.yaml: Composition "main": template "a": patch 2: the field "fromFieldpath" '
            'is not supported; did you mean "fromFieldPath"?',
        ),
        ([composition(template(patch("a..b")))], 'patch 1: "a..b" is not a field path'),
        ([composition(template({}))], "patch 1: it needs fromFieldPath"),
        (
            [composition(template(patch("a", type_="FromNowhere")))],
            '"FromNowhere" is not supported',
        ),
        ([composition(template(patch("a", "kind")))], "give it in the base"),
        (
            [composition(template(patch("a", "status.conditions", "ToCompositeFieldPath")))],
            "Towline",
        ),
        ([composition(template(patch("a", "metadata.name", "ToCompositeFieldPath")))], "labels"),
        (
            [composition(template(patch("a", transforms=[{"type": "math"}])))],
            "transform 1: it needs",
        ),
        ([composition(template(SET))], 'there is no patch set "s"'),
        (
            [composition(template(), patchSets=[{"name": "s", "patches": [SET]}])],
            'set "s": patch 1',
        ),
        ([composition(template(), template())], 'the name "a" is taken'),
        ([composition({"name": "a"})], "it needs a base"),
        ([composition({"base": {"kind": "Thing"}})], "template 1: base: it needs apiVersion"),
        ([composition(template(readinessChecks=[{"type": "NonEmpty"}]))], "check 1: it needs"),
        ([composition(template(connectionDetails=[{"value": "v"}]))], "detail 1: it needs name"),
        ([composition(pipeline=[OTHER_FUNCTION])], '"function-go-templating" is not supported'),
        ([composition(template(), mode="Pipeline")], "go in the input of a step"),
        ([composition()], "it needs spec.resources"),
        ([composition(template())] * 2, "defined more than once"),
        ([composition(SELF)], "nest for ever: XApp.example.com -> XApp.example.com"),
        ([definition(versions=[])], "exactly one version must be referenceable"),
        ([definition("v2", claimNames={"kind": "A", "plural": "as"})], "needs the scope Legacy"),
        ([definition(defaultCompositionUpdatePolicy="Manual")], '"Manual" is not supported'),
        (
            [definition(enforcedCompositionRef={"name": "x"}), composition(template())],
            'it enforces "x"',
        ),
    ],
)
def test_a_mistake_is_found_at_load_and_named(documents, says):
    with pytest.raises(Mistake, match=re.escape(says)):
        load(*documents)


def test_a_field_that_crossplane_would_ignore_is_a_warning(compose):
    given = combine("CombineFromComposite", "spec.x", "<%s>", "spec.a", comment="why")
    given["combine"]["string"]["type"] = "Format"
    notes = []
    load(composition(template(given)), definition(), note=notes.append)
    place = 'file.yaml: Composition "main": template "a": patch 1:'
    assert notes == [
        f'{place} combine.string: the field "type" is ignored, as it is by Crossplane',
        f'{place} the field "comment" is ignored, as it is by Crossplane',
    ]
    assert run(compose(template(given)), spec={"a": "b"})["a"]["spec"] == {"x": "<b>"}


@pytest.mark.parametrize(
    ("document", "says"),
    [
        (composition(template(patch("a", transform=[]))), 'did you mean "transforms"'),
        (composition(template(patch("a", tpye="PatchSet"))), 'did you mean "type"'),
        (composition(template(patch("a", to_field_path="b"))), 'did you mean "toFieldPath"'),
        (composition(template(patch("a", Policy={}))), 'did you mean "policy"'),
        (composition(template(patch("a", policy={"fromFeildPath": "x"}))), '"fromFieldPath"?'),
        (composition(template(readynessChecks=[])), 'did you mean "readinessChecks"'),
        (composition(template(condition="false")), 'the field "condition" is not supported'),
        (definition(claimName={}), 'did you mean "claimNames"'),
        (definition(defaultCompositionRevisionSelector={}), "is not supported"),
    ],
)
def test_a_near_miss_or_a_field_with_a_meaning_stays_a_mistake(document, says):
    with pytest.raises(Mistake, match=re.escape(says)):
        load(document)


def test_other_documents_are_passed_over_with_a_note():
    notes = []
    load(definition(), composition(template()), config("shared"), note=notes.append)
    assert notes == [
        'file.yaml: passing over EnvironmentConfig "shared", which is no XRD or Composition'
    ]


@pytest.mark.parametrize(("name", "prefix"), [("app", "app"), ("a" * 53 + "-long-name", "a" * 53)])
def test_names_are_those_that_the_first_release_gave(name, prefix):
    """These were printed by d50a9d6. Another name would be another cloud resource."""
    metadata = {"name": name, "uid": "6f1c2a9e-0b7d-4c35-9a41-d2e8f0a3b5c7"}
    bucket = template(name="bucket")
    prefixed = {"name": "p", "base": THING | {"metadata": {"generateName": "pre-"}}}
    expected = {"bucket": f"{prefix}-328f9365", "p": "pre-a4cc23e1"}

    def names(done):
        return {slot: done[slot]["metadata"]["name"] for slot in done.slots}

    pipeline = composition(mode="Pipeline", pipeline=[step(bucket, prefixed)])
    assert names(run(pipeline, metadata=metadata)) == expected
    done = run(composition(bucket, {"base": THING}, prefixed), metadata=metadata)
    assert names(done) == expected | {"resource-1": f"{prefix}-4ac20d0a"}
    (operator,) = load(definition(claimNames={"kind": "App", "plural": "apps"}), pipeline)
    claim = {"apiVersion": "example.com/v1", "kind": "App", "metadata": metadata, "spec": {}}
    assert names(render(operator, claim)) == {"composite": f"{prefix}-238811ef"}
