"""The kinds that a Composition's functions use are worked out, so that nobody has to list them."""

import pytest
import yaml

from tests.support.compositions import (
    AUTO_READY,
    composition,
    definition,
    go,
    kcl,
    load,
    python,
    run,
    step,
)
from tests.support.functions import serving
from tests.support.installation import towline
from towline import targets

GROUP = "cloud.example.com/v1"
ALWAYS = {"Secret", "CustomResourceDefinition"}
CLAIMS = definition(claimNames={"kind": "App", "plural": "apps"})


def kinds(operators):
    """Those that are made, and those that are only read."""
    spec = targets.programs(operators)[0].spec
    made = {each.kind for each in spec.children}
    return made - ALWAYS, {each.kind for each in spec.related} - made - ALWAYS


def child(kind, name):
    return (
        f"\n---\napiVersion: {GROUP}\nkind: {kind}\nmetadata:\n  annotations:\n"
        f'    {{{{ setResourceNameAnnotation "{name}" }}}}\n'
    )


# No example takes any of these branches.
IN_THE_SOURCE = {
    "go": go("""
        {{- $version := "cloud.example.com/v1" }}
        {{- define "inner" }}
        apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRoleBinding
        {{- end }}
        {{- if .never }}
        ---
        apiVersion: {{ $version }}
        kind: {{ if .a }}Queue{{ else }}"Topic"{{ end }} # either
        spec:
          of: {apiVersion: v1, kind: Pod}
          manifest:
            apiVersion: apps/v1
            kind: Deployment
        ---
        {{/* apiVersion: v1
        kind: Service */}}
        apiVersion: meta.gotemplating.fn.crossplane.io/v1alpha1
        kind: ExtraResources
        requirements:
          peer:
            apiVersion: cloud.example.com/v1
            kind: Peer
        ---
        apiVersion: example.com/v1
        kind: XApp
        {{- end }}
    """),
    "kcl": kcl("""
        schema Topic:
            apiVersion: "cloud.example.com/v1" = "cloud.example.com/v1"
            kind: "Topic" = "Topic"
        schema Unused:
            apiVersion = "v1"
            kind = "Service"
        _version = "cloud.example.com/v1"
        _owner = {apiVersion = "v1", kind = "Pod", name = "p"}
        _queue = lambda name: str -> {str:} {
            spec = {}
            {apiVersion = _version, kind = "Queue", spec.manifest = {
                apiVersion = "apps/v1", kind = "Deployment"
            }}
        }
        _needs = {
            apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "ExtraResources"
            requirements.peer = {apiVersion = _version, kind = "Peer", matchName = "p"}
        }
        # {apiVersion = "v1", kind = "Service"}
        items = [_queue("q"), Topic {}, _needs] if option("never") else []
    """),
    "python": python("""
        from crossplane.function import response
        VERSION = "cloud.example.com/v1"
        def compose(req, rsp):
            if "never" in req.context:
                response.require_resources(rsp, "peer", api_version=VERSION, kind="Peer")
                inner = {"spec": {"manifest": {"apiVersion": "apps/v1", "kind": "Deployment"}}}
                rsp.desired.resources["q"].resource.update({"apiVersion": VERSION, "kind": "Queue"})
                rsp.desired.resources["t"].resource.update(dict(apiVersion=VERSION, kind="Topic"))
    """),
}


@pytest.mark.parametrize("language", IN_THE_SOURCE)
def test_each_branch_counts_and_a_kind_that_is_only_mentioned_does_not(language):
    found = kinds(load(definition(), composition(IN_THE_SOURCE[language])))
    assert found == ({"Queue", "Topic"}, {"Peer"})


def test_a_manifest_on_its_way_into_an_object_gets_no_rights():
    source = """
        _wrap = lambda inner {
            _kind = {apiVersion = "kubernetes.crossplane.io/v1alpha2", kind = "Object"}
            _kind | {metadata.name = "o", spec.forProvider.manifest = inner}
        }
        items = [_wrap({apiVersion = "rbac.authorization.k8s.io/v1", kind = "ClusterRole"})]
    """
    assert kinds(load(definition(), composition(kcl(source)))) == ({"Object"}, set())


# Each kind is worked out in the template, and all but the first come only once another is ready.
STAGES = go(
    "{{ $spec := .observed.composite.resource.spec }}"
    + child("{{ title $spec.first }}", "first")
    + '{{ if eq (getResourceCondition "Ready" (getComposedResource . "first")).Status "True" }}'
    + child('{{ print "Second" }}', "second")
    + '{{ end }}{{ if (getComposedResource . "second").status.atProvider.endpoint.host }}'
    + "\n---\napiVersion: example.com/v1\nkind: XApp\nstatus: {up: true}\n"
    + "{{ end }}{{ if .observed.composite.resource.status.up }}"
    + child('{{ print "Third" }}', "third")
    + "{{ end }}"
)


def example(kind, first):
    metadata = {"name": "app"}
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": metadata} | {
        "spec": {"first": first}
    }


def test_the_repositorys_examples_are_run_until_all_is_ready(tmp_path):
    files = {
        "apis/all.yaml": [CLAIMS, composition(STAGES, AUTO_READY)],
        "apis/xr.yaml": [example("XApp", "queue"), example("XApp", 7) | {"spec": 7}],
        "examples/odd.yaml": [example("Odd", 7) | {"metadata": {"name": "o", "finalizers": 7}}],
        "examples/app/claim.yaml": [example("App", "topic")],
    }
    for name, documents in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(yaml.safe_dump_all(documents))
    made, _ = kinds(targets.load(str(tmp_path / "apis")))
    assert made == {"Queue", "Topic", "Second", "Third"}
    done = towline("render", tmp_path / "apis", tmp_path / "apis/../examples/app/claim.yaml")
    assert "towline.dev/kinds" not in done.stderr


@pytest.mark.parametrize(
    ("first", "made"), [({"enum": ["queue"]}, {"Queue"}), ({"default": "q"}, {"Q"}), ({}, set())]
)
def test_with_no_example_one_is_made_from_the_xrd(first, made):
    xrd = definition()
    spec = {"type": "object", "properties": {"first": {"type": "string"} | first}}
    xrd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = spec
    assert kinds(load(xrd, composition(STAGES), rehearse=True))[0] == made | {"Second", "Third"}


def test_a_list_that_is_written_is_all_there_is_and_what_it_lacks_is_noted():
    notes = []
    made = composition(IN_THE_SOURCE["go"], kinds=f"{GROUP}/Queue")
    assert kinds(load(definition(), made, note=notes.append)) == ({"Queue"}, set())
    assert "may make Topic.cloud.example.com, which towline.dev/kinds leaves out" in notes[0]


def test_the_line_that_render_prints_covers_what_comes_once_children_are_ready():
    def function(request, response):
        for name in ("First", "Later")[: 1 + len(request.observed.resources)]:
            response.desired.resources[name].resource.update({"apiVersion": GROUP, "kind": name})

    with serving(function) as address:
        done = run(step("s", "f"), functions=[f"f={address}"])
    assert list(done.slots)[:1] == ["First"] and "Later" not in done.slots
    assert done.warnings[0].endswith(f"towline.dev/kinds: {GROUP}/First, {GROUP}/Later")


@pytest.mark.parametrize(
    ("documents", "code", "says"),
    [
        ([composition(go(child("{{ .unknown }}", "a")))], 2, 'Composition "main" could make no'),
        ([], 2, "has no Composition, so it could make no child"),
        ([composition(go("{{/* status only */}}"), kinds="none")], 0, ""),
    ],
)
def test_manifests_refuses_an_operator_that_could_make_no_child(tmp_path, documents, code, says):
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all([definition(), *documents]))
    done = towline("manifests", tmp_path, "--image", "example/towline:1", check=False)
    assert (done.returncode, bool(done.stdout)) == (code, not code) and says in done.stderr
