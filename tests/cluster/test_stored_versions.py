"""Converters that lose fields, through releases and rollbacks of the stored version."""

import secrets

from tests.support.installation import ROOT
from tests.support.releases import variant
from tests.support.waiting import eventually

CREWS = ROOT / "tests/operators/crews.py"


def test_no_change_of_the_stored_version_erases_a_field(install, kube, tmp_path):
    build = {"group": f"g{secrets.token_hex(4)}.test", "versions": True, "hooks": False}
    old, new = (f"{build['group']}/{each}/Site" for each in ("v1alpha1", "v1"))
    sites = install(variant(CREWS, tmp_path, build), services=("run",))

    def release(**more):
        """Each object is then written, as by a write of its status."""
        sites.one("run").stop()
        sites.start("run", variant(CREWS, tmp_path, build | more)).wait_ready()
        stored = old if "stores_old" in more else new
        label = {"metadata": {"labels": {"at": secrets.token_hex(4)}}}
        eventually(lambda: kube.patch(stored, "a", label))

    spec = {"gibibytes": 1, "origin": "git:x", "title": "mine", "backup": "nightly"}

    def apply(kind, manager, **fields):
        head = {"apiVersion": kind.removesuffix("/Site"), "kind": "Site"}
        return kube.apply(head | {"metadata": {"name": "a"}, "spec": fields}, manager)

    eventually(lambda: apply(new, "one", **spec))
    kube.edit(old, "a", disk="3Gi")
    apply(old, "other", disk="2Gi")
    assert kube.get(new, "a")["spec"]["backup"] == "nightly"
    release(stores_old=True)
    release(forgets=True)
    assert "title" not in kube.get(new, "a")["spec"]
    release(stores_old=True)
    assert kube.get(old, "a")["spec"]["label"] == "mine"
    found = kube.get(new, "a")
    assert found["spec"] == spec | {"gibibytes": 2, "paint": "grey", "hosts": []}
    assert "annotations" not in found["metadata"]

    apply(new, "one", gibibytes=2, origin="git:x")
    assert kube.get(new, "a")["spec"].keys().isdisjoint({"backup", "title"})
