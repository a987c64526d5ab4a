"""Scales, deletes, Towline's own controls and parts of objects, as hooks meet them.

The cluster is this module's own, since a hook on CRDs would reach other tests'. The last tests
stop the renderer that the others share.
"""

import json
import secrets
import subprocess

import pytest
import yaml

from tests.support.cluster import Refused
from tests.support.installation import ROOT, Installation, clean_env, towline
from tests.support.releases import variant
from tests.support.waiting import eventually
from towline.generate.install import towline_crds
from towline.sandbox import Sandbox, find_binary, free_port

CREWS = ROOT / "tests/operators/crews.py"
CREW, OLD_SITE, SITE = "crews.test/v1/Crew", "crews.test/v1alpha1/Site", "crews.test/v1/Site"
CRD = "CustomResourceDefinition"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(kubelet=False) as running:
        yield running


def denial(write):
    try:
        write()
    except Refused as refusal:
        return json.loads(str(refusal).partition(": ")[2])["message"]
    return ""


def scale(kube, replicas, name="a"):
    return kube.patch(CREW, name, {"spec": {"replicas": replicas}}, subresource="scale")


def site(kube, version, **spec):
    head = {"apiVersion": f"crews.test/{version}", "kind": "Site"}
    return head | {"metadata": {"name": "a", "namespace": kube.namespace}, "spec": spec}


@pytest.fixture(scope="module")
def crews(sandbox, admin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crews")
    target = variant(CREWS, folder, {"versions": True, "guards_crds": True})
    with Installation(admin, sandbox.env, target, folder) as made:
        made.up(("run",))
        eventually(lambda: "may change" in denial(lambda: touch(admin)))
        yield made


def touch(admin):
    """A write to a CRD that is not the operator's."""
    names = {"kind": "Other", "plural": "others"}
    schema = {"openAPIV3Schema": {"type": "object"}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": "a.test", "names": names, "scope": "Cluster", "versions": versions}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": CRD, "spec": spec}
    crd["metadata"] = {"name": "others.a.test"}
    admin.request("POST", f"{admin.path(CRD)}?dryRun=All", crd)


@pytest.mark.parametrize("flags", [[], pytest.param(["--server-side"], marks=pytest.mark.long)])
def test_kubectl_rolls_back_to_a_release_that_has_no_hooks(sandbox, kube, tmp_path, flags):
    group = f"{secrets.token_hex(3)}.test"
    env = clean_env(KUBECONFIG=sandbox.kubeconfig, KUBECACHEDIR=tmp_path / "kubectl")

    def release(**build):
        target = variant(CREWS, tmp_path, build | {"group": group})
        place = (f"--towline-namespace={kube.namespace}-ops", "--target-in-image=crews.py")
        text = towline("manifests", target, "--image=a:1", *place).stdout
        documents = list(yaml.safe_load_all(text.replace("port: 443", f"port: {free_port()}")))
        for each in documents:
            if each["kind"] == "Service":  # so that it leads to a closed loopback port
                each["spec"] |= {"type": "ExternalName", "externalName": "localhost"}
        command = [find_binary("kubectl"), "apply", "-f-", *flags]
        subprocess.run(command, input=yaml.dump_all(documents), env=env, text=True, check=True)

    def write():
        kube.create(f"{group}/v1/Crew", secrets.token_hex(3), spec={})

    for definition in towline_crds():
        kube.apply(definition)
    kube.path("Controller")
    release(hooks=True)
    eventually(lambda: "failed calling" in denial(write))
    release(hooks=False)
    eventually(lambda: not denial(write))


def test_a_scale_is_judged_as_the_edit_that_it_is(crews, kube):
    kube.create(CREW, "a", spec={"members": 5, "fewest": 3})
    for replicas in (2, 0):
        assert denial(lambda n=replicas: scale(kube, n)).endswith(f"5 can't become {replicas}")
    assert scale(kube, 4)["spec"]["replicas"] == 4
    kube.edit(CREW, "a", fewest=0)
    scale(kube, 0)
    assert kube.get(CREW, "a")["spec"]["members"] == 0

    kube.patch(CREW, "a", {"metadata": {"labels": {"odd": "yes"}}})
    assert scale(kube, 6)["spec"]["replicas"] == kube.get(CREW, "a")["spec"]["members"] == 7
    assert "it would change more than the replicas" in denial(lambda: scale(kube, 60))


def test_a_scale_that_cannot_be_judged_is_denied_with_the_reason(crews, kube):
    kube.create(CREW, "a", metadata={"labels": {"unserved": "yes"}}, spec={})
    said = denial(lambda: scale(kube, 1))
    assert said.endswith("no watcher has this object; edit the object instead")


def test_a_hook_knows_each_name_in_a_deletecollection(crews, kube):
    kube.create(CREW, "a", metadata={"labels": {"kept": "yes"}}, spec={})
    assert denial(lambda: kube.request("DELETE", kube.path(CREW))).endswith("request: a is kept")


@pytest.mark.parametrize("source", ["git", "image"])
@pytest.mark.parametrize("other", [{"colour": "red"}, {"disk": "7Gi"}, {"label": "theirs"}])
def test_applies_cross_versions_that_have_a_pattern_and_a_one_of_rule(crews, kube, source, other):
    kube.apply(site(kube, "v1alpha1", disk="2Gi", source={source: "x"}, label="mine"))
    kube.patch(OLD_SITE, "a", {"spec": other})
    found = kube.apply(site(kube, "v1", gibibytes=3, origin=f"{source}:y"))
    assert found["spec"] == {
        "gibibytes": 3,
        "origin": f"{source}:y",
        "paint": other.get("colour", "grey"),
        "hosts": [],
    } | ({"title": "theirs"} if "label" in other else {})


def test_finished_work_is_recorded_on_a_parent_that_a_hook_has_frozen(crews, kube):
    kube.create(CREW, "a", metadata={"labels": {"frozen": "yes"}}, spec={})
    assert "it is frozen" in denial(lambda: kube.edit(CREW, "a", note="edited"))
    kube.wait("Pod", "a")
    kube.set_status("Pod", "a", phase="Succeeded")
    kube.wait(CREW, "a", lambda crew: "towline.dev/finished" in crew["metadata"]["annotations"])


def test_a_stored_object_that_lacks_a_newly_required_field_is_not_converted(crews, kube, tmp_path):
    kube.apply(site(kube, "v1", gibibytes=1, origin="git:x"))
    strict = variant(CREWS, tmp_path, {"versions": True, "guards_crds": True, "requires_hosts": 1})
    crews.one("run").stop()

    refusal = crews.cli("install", strict, check=False)
    assert "would require spec.hosts, which 1 Site object lacks" in refusal.stderr

    crews.cli("install", strict, "--allow-data-loss")
    crews.start("run", strict).wait_ready()
    label = {"metadata": {"labels": {"a": "b"}}}
    said = "missing required field `hosts`"
    eventually(lambda: said in denial(lambda: kube.patch(OLD_SITE, "a", label)))
    assert "hosts" not in kube.get(SITE, "a")["spec"]
    kube.edit(SITE, "a", hosts=["h"])
    assert kube.patch(OLD_SITE, "a", label)["spec"]["hosts"] == ["h"]


@pytest.mark.parametrize(
    "build", [{"hooks": True}, pytest.param({"hooks": False}, marks=pytest.mark.long)]
)
def test_a_hook_on_crds_does_not_block_the_install_that_removes_it(
    sandbox, admin, crews, tmp_path, build
):
    """No renderer answers, and the release also adds a CRD that the hook has not heard of."""
    for process in crews.all("run"):
        process.stop()
    earlier = {"versions": True, "guards_crds": True, "requires_hosts": 1}
    crews.install(variant(CREWS, tmp_path, earlier))
    eventually(lambda: "failed calling" in denial(lambda: touch(admin)))
    group = f"{secrets.token_hex(3)}.test"
    crews.install(variant(CREWS, tmp_path, build | {"group": group}))
    assert admin.get(CRD, f"crews.{group}")
    touch(admin)
