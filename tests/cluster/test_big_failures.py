"""A parent that fails on a large scale says why, and what is large does not pile up."""

import re
import secrets
from pathlib import Path

import pytest

from tests.support.cluster import condition
from tests.support.lab import Lab

VAULT = "big.example.com/v1/Vault"

OPERATOR = """
import itertools

from towline import Manifest, Model, Operator, Resource, resource


class Spec(Model):
    count: int = 0
    fail: bool = False
    endless: int = 0


@resource("big.example.com/v1")
class Vault(Resource):
    spec: Spec


operator = Operator("big")
vaults = operator.controller(Vault, render_timeout=60)


@vaults.child("v1", "Secret")
def keys(vault: Vault) -> list[Manifest]:
    if vault.spec.fail:
        raise RuntimeError("cannot rotate password-7-of-many: " + "and so on " * 200)
    if vault.spec.endless:
        return (key(index, "x" * vault.spec.endless) for index in itertools.count())
    return [key(index, f"password-{index}-of-many") for index in range(vault.spec.count)]


def key(index, value):
    return {"metadata": {"name": f"key-{index}"}, "stringData": {"password": value}}
"""


@pytest.fixture(scope="module")
def big(install_for_module, tmp_path_factory):
    target = tmp_path_factory.mktemp("big") / "big.py"
    target.write_text(OPERATOR)
    return install_for_module(target)


@pytest.mark.parametrize(("size", "limit"), [(1, "10000 objects"), (500_000, "128 MiB")])
def test_a_slot_that_yields_without_end_is_stopped_at_the_limit(big, kube, size, limit):
    kube.create(VAULT, "endless", spec={"endless": size})

    kube.synced(VAULT, "endless", status="False", says=f"it yields more than {limit}", timeout=30)

    assert kube.names("Secret") == []
    kube.delete(VAULT, "endless")


@pytest.mark.long
def test_a_failed_slot_of_thousands_of_children_is_reported_and_masked(big, kube):
    kube.create(VAULT, "wide", spec={"count": 8500})
    kube.ready(VAULT, "wide", timeout=600)

    kube.edit(VAULT, "wide", fail=True)

    vault = kube.synced(VAULT, "wide", status="False", says="cannot rotate ***", timeout=60)
    assert "password-7" not in str(vault["status"])
    assert condition(vault, "Ready")["status"] == "False"
    assert kube.get("Secret", "key-8499")


@pytest.mark.long
@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it reads Linux's /proc")
def test_the_watcher_keeps_no_copy_of_its_cache_from_an_earlier_release(install, admin, kube):
    lab = Lab(install, admin)
    for index in range(16):
        lab.make(kube, f"kit-{index}", maps={"a": {"v": secrets.token_urlsafe(500_000)}})
    status, megabytes = Path(f"/proc/{lab.towline.one('watcher').popen.pid}/status"), []

    for release in range(8):
        lab.towline.install(LAB_TIMEOUT=20 + release).wait_controllers()
        megabytes.append(int(re.findall(r"VmRSS:\s+(\d+)", status.read_text())[0]) // 1000)

    one_copy = 20
    assert min(megabytes[-3:]) - max(megabytes[:2]) < 2 * one_copy, megabytes
