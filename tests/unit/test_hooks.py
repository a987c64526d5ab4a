"""Hooks as an author declares, renders, tests and ships them."""

import subprocess
import sys
from datetime import datetime
from typing import Annotated, Literal

import pytest
import yaml
from lightkube.models.core_v1 import Container
from lightkube.resources.core_v1 import Pod
from msgspec import Meta

from tests.support.installation import ROOT, clean_env, towline
from towline import (
    DefinitionError,
    Fail,
    FreeForm,
    Model,
    ObjectMeta,
    Operator,
    Quantity,
    Request,
    Resource,
    resource,
)
from towline.engine.errors import Explained
from towline.generate.install import operator_crds
from towline.operators.webhooks import Webhooks
from towline.testing import Denied, InvalidObject, admit, check_round_trips, convert
from towline.webhooks import conversion

EXAMPLE = ROOT / "examples/11_webhooks/caches.py"
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": []}}


class Sundry(Model):
    when: datetime
    disk: Quantity
    tier: Literal["a", "b"]
    tags: set[str] = set()
    code: Annotated[str, Meta(pattern=r"^\d+Gi$")] = "1Gi"
    ratio: Annotated[float, Meta(gt=0, lt=1)] | None = None
    more: FreeForm | None = None


class OldSpec(Model):
    size: Annotated[int, Meta(ge=0)]
    name: str = "x"
    sundry: Sundry | None = None


class OldStatus(Model):
    phase: str = ""
    count: int = 0


@resource("hooks.test/v1alpha1", kind="Box")
class OldBox(Resource):
    spec: OldSpec
    status: OldStatus | None = None


class Spec(Model):
    bytes: Annotated[int, Meta(ge=0)]
    title: str = "x"
    sundry: Sundry | None = None


class Status(Model):
    phase: str = ""
    count: str = ""


@resource("hooks.test/v1", also_served=[OldBox, "v1beta1"])
class Box(Resource):
    spec: Spec
    status: Status | None = None


def up(old: OldBox) -> Box:
    spec = Spec(bytes=old.spec.size * 2, title=old.spec.name, sundry=old.spec.sundry)
    return Box(metadata=ObjectMeta(name="other", annotations={"from": "old"}), spec=spec)


def down(box: Box) -> OldBox:
    box.metadata.annotations.pop("from", None)
    spec = OldSpec(size=box.spec.bytes // 2, name=box.spec.title, sundry=box.spec.sundry)
    return OldBox(spec=spec)


def boxes(*converters):
    operator = Operator("boxes")
    for each in converters or (up, down):
        operator.convert(each)
    return operator


def box(**spec):
    return Box(metadata=ObjectMeta(name="a"), spec=Spec(**{"bytes": 2} | spec))


def as_version(version, data):
    return conversion.convert(Webhooks([boxes()]), data, f"hooks.test/{version}", for_server=True)


def test_metadata_and_towlines_status_pass_through_and_so_does_what_fits():
    metadata = {"name": "a", "labels": {"a": "b"}, "managedFields": [{}], "generateName": "a-"}
    ours = {"observedGeneration": 3, "conditions": [{"type": "Ready"}], "resources": []}
    head = {"apiVersion": "hooks.test/v1alpha1", "kind": "Box", "metadata": metadata}
    old = head | {"spec": {"size": 1, "name": "n"}, "status": ours | {"phase": "Up", "count": 1}}

    new = as_version("v1beta1", old)
    assert (new["apiVersion"], new["spec"]["bytes"]) == ("hooks.test/v1beta1", 2)
    assert new["metadata"] == metadata | {"annotations": {"from": "old"}}
    assert new["status"] == ours | {"phase": "Up"}
    assert as_version("v1alpha1", new)["metadata"] == metadata


@pytest.mark.parametrize(
    ("fields", "spec"),
    [
        ({}, None),
        ({"spec": None}, None),
        ({"spec": {"name": "n"}}, {"title": "n"}),
        ({"spec": {"size": 1}}, {"bytes": 2}),
    ],
)
def test_part_of_an_object_converts_to_a_part_with_nothing_made_up(fields, spec):
    part = {"apiVersion": "hooks.test/v1alpha1", "kind": "Box", "metadata": {}, **fields}
    assert as_version("v1", part).get("spec") == spec


def manager(version, *fields, operation="Apply"):
    owned = {"f:spec": {f"f:{each}": {} for each in fields}}
    return {"apiVersion": f"hooks.test/{version}", "operation": operation, "fieldsV1": owned}


@pytest.mark.parametrize(
    ("managers", "is_part"),
    [
        ([], False),
        ([manager("v1", "bytes", "title", operation="Update")], False),  # only an apply cuts
        ([manager("v1", "title")], False),
        ([manager("v1", "title", "renamed", "sundry")], False),  # pruned, and applied as null
        ([manager("v1alpha1", "name")], False),
        ([manager("v1", "bytes")], True),
        ([manager("v1", "title"), manager("v1alpha1", "size", operation="Update")], True),
    ],
)
def test_a_stored_object_is_a_part_only_if_a_manager_owns_what_it_lacks(managers, is_part):
    metadata = {"name": "a", "uid": "1", "managedFields": managers}
    data = {"apiVersion": "hooks.test/v1", "kind": "Box", "metadata": metadata}
    data["spec"] = {"title": "t"}
    if is_part:
        assert as_version("v1alpha1", data)["spec"]["name"] == "t"
    else:
        with pytest.raises(Explained, match="missing required field `bytes`"):
            as_version("v1alpha1", data)


def test_a_kind_with_hooks_alone_gets_one_crd_with_every_version():
    operator = boxes()

    @operator.validate(OldBox)
    def check(old: OldBox) -> None:
        raise Fail(f"size {old.spec.size}")

    (crd,) = operator_crds([operator])
    assert [each["name"] for each in crd["spec"]["versions"]] == ["v1", "v1alpha1", "v1beta1"]
    with pytest.raises(Denied, match="size 4"):
        admit(operator, box(bytes=8))
    assert convert(operator, box(bytes=8), OldBox).spec.size == 4


def test_a_round_trip_that_loses_something_is_shown_at_its_smallest():
    check_round_trips(EXAMPLE)

    def exact_up(old: OldBox) -> Box:
        status = old.status and Status(phase=old.status.phase, count=str(old.status.count))
        return Box(spec=up(old).spec, status=status)

    def exact_down(new: Box) -> OldBox:
        count = int(new.status.count or 0) if new.status else 0
        status = new.status and OldStatus(phase=new.status.phase, count=count)
        return OldBox(spec=down(new).spec, status=status)

    with pytest.raises(AssertionError, match=r"Box to OldBox and back: spec.bytes was 1, and came"):
        check_round_trips(boxes(exact_up, exact_down), examples=30)


def unannotated(old): ...
def sideways(old: OldBox) -> OldBox: ...
def needs_old(new: Box, old: Box) -> None: ...
def needs_more(new: Box, previous) -> None: ...
def takes_another(old: OldBox) -> None: ...


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda o: o.convert(up), "takes a Box and returns a OldBox"),
        (lambda o: o.convert(unannotated), "which version it takes"),
        (lambda o: o.convert(sideways), "one must be the stored version"),
        (lambda o: [o.convert(up), o.convert(down), o.controller(OldBox)], "the stored version"),
        (lambda o: o.validate(needs_old), "validate takes a kind"),
        (lambda o: o.validate(Box)(needs_old), 'a new object has no "old"'),
        (lambda o: o.validate(Box)(needs_more), 'takes "previous"'),
        (lambda o: o.validate(Box)(takes_another), r"validate\(OldBox\)"),
        (lambda o: o.validate(Box, operations="CREATE")(up), "operations takes a list"),
        (lambda o: o.mutate(Box, operations=["DELETE"])(up), "no object to change"),
        (lambda o: o.mutate(Box, on_error="Ignore")(up), '"deny" or "allow"'),
        (lambda o: o.mutate(Box, timeout=60)(up), "at most 25"),
        (lambda o: o.mutate(Box, selector="a b"), "not a label selector"),
        (lambda o: [o.mutate(Box)(down), o.mutate(Box)(down)], "declared twice"),
    ],
)
def test_a_mistake_is_named_at_load(declare, message):
    operator = Operator("o")
    with pytest.raises(DefinitionError, match=message):
        declare(operator)
        Webhooks([operator])


@pytest.mark.parametrize(
    ("role", "returns", "message"),
    [
        ("validate", False, "to deny, raise Fail"),
        ("mutate", None, "must return the object"),
        ("mutate", {"spec": {}}, "the whole object"),
        ("mutate", POD | {"spec": float("nan")}, "JSON cannot hold"),
    ],
)
def test_a_wrong_return_is_an_error_and_follows_on_error(role, returns, message):
    def hook(pod):
        return returns

    lenient, strict = Operator("o"), Operator("o")
    getattr(lenient, role)(("v1", "Pod"))(hook)
    getattr(strict, role)(("v1", "Pod"), on_error="deny")(hook)
    assert message in admit(lenient, POD).warnings[0]
    with pytest.raises(Denied, match=message):
        admit(strict, POD)


def test_admit_mutates_then_checks_the_schema_and_can_delete():
    operator = boxes()

    @operator.mutate(Box)
    def shrink(new: Box, request: Request) -> Box:
        new.spec.bytes -= 2
        new.spec.title = request.user
        return new

    @operator.validate(Box, operations=["DELETE"])
    def keep(old: Box) -> None:
        raise Fail("kept")

    stored = admit(operator, box(), request=Request(user="ann")).object
    assert stored["spec"] == {"bytes": 0, "title": "ann"}
    with pytest.raises(InvalidObject, match="must be at least 0"):
        admit(operator, box(bytes=1))
    with pytest.raises(Denied, match="kept"):
        admit(operator, None, box())


def test_render_converts_mutates_and_denies(tmp_path):
    sample = EXAMPLE.with_name("sample.yaml")
    pod = POD | {"metadata": {"name": "a", "labels": {"cache.example.com/name": "s"}}}
    both = f"{sample.read_text()}---\n{yaml.dump(pod)}"
    cache, child, pod = yaml.safe_load_all(towline("render", EXAMPLE, "-", input=both).stdout)
    assert (cache["spec"]["memory"]["megabytes"], child["data"]["maxmemory"]) == (256, "256mb")
    assert pod["spec"]["containers"][0]["name"] == "cache-proxy"

    (tmp_path / "live.yaml").write_text(f"{sample.read_text()}  version: 8\n")
    done = towline("render", EXAMPLE, sample, "--observed", tmp_path / "live.yaml", check=False)
    assert done.returncode == 2 and "version can't go down from 8" in done.stderr


def test_guarantee_12_manifests_with_hooks_are_the_same_bytes_and_hold_no_key():
    first, second = (
        towline("manifests", EXAMPLE, "--image=a:1", env=clean_env(PYTHONHASHSEED=seed)).stdout
        for seed in (1, 2)
    )
    assert first == second and "caBundle" not in first and "kind: Secret" not in first
    documents = list(yaml.safe_load_all(first))
    roles = [each for each in documents if each["metadata"]["name"].endswith(":issuer")]
    assert all(rule["resourceNames"] for role in roles for rule in role.get("rules", ()))
    renderer = [each for each in documents if each["kind"] == "Deployment"][-1]["spec"]
    assert renderer["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert renderer["template"]["spec"]["automountServiceAccountToken"] is False


def test_cert_manager_takes_the_issuers_place():
    text = towline("manifests", EXAMPLE, "--image=a:1", "--cert-manager=Issuer/ca").stdout
    assert "towline-issuer" not in text and "kind: Certificate" in text
    assert text.count("inject-ca-from: towline-system/towline-webhook-caches") == 3


def test_a_hook_may_take_a_lightkube_class_and_what_that_lacks_survives():
    operator = Operator("o")

    @operator.mutate(Pod, on_error="deny")
    def sidecar(pod: Pod) -> Pod:
        pod.spec.containers.insert(0, Container(name="first"))
        return pod

    theirs = {"name": "app", "fromTheFuture": True}
    given = POD | {"metadata": POD["metadata"] | {"creationTimestamp": "2020-01-01T00:00:00Z"}}
    stored = admit(operator, given | {"spec": {"containers": [theirs]}}).object
    assert stored["spec"] == {"containers": [{"name": "first"}, theirs]}


def test_hooks_and_their_issuer_need_nothing_that_the_service_image_leaves_out():
    script = (
        "import sys; sys.modules |= dict.fromkeys(['filelock', 'rattler', 'watchfiles']);"
        "import towline_services.renderer.webhook_main, towline_services.issuer.service"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
