"""A release takes effect when its first renderer is up, and whatever changes its code is one."""

import secrets

import pytest

from tests.support.cluster import condition
from tests.support.lab import data

OPERATOR = """
import os

from towline import Fail, Manifest, Model, Operator, Resource, Rollout, resource

COLOUR, BROKEN, KIND = {colour!r}, {broken}, {kind!r}


class Spec(Model):
    text: str = ""


@resource(os.environ["GROUP"] + "/v1")
class Sign(Resource):
    spec: Spec


operator = Operator("shop")
signs = operator.controller(Sign, rollout=Rollout(batch=1, timeout=5))


@signs.child("v1", KIND)
def board(sign: Sign) -> Manifest:
    content = {{"text": sign.spec.text, "colour": os.environ.get("COLOUR", COLOUR)}}
    return {{"data" if KIND == "ConfigMap" else "stringData": content}}


@signs.step
def hang(sign: Sign) -> None:
    if BROKEN:
        raise Fail("the hook is broken")


@signs.finalizer
def take_down(sign: Sign) -> None:
    if BROKEN:
        raise Fail("the ladder is broken")
"""


class Shop:
    def __init__(self, install, kube, folder, **first):
        self._folder, self._kube = folder, kube
        group = f"shop-{secrets.token_hex(3)}.example.com"
        self.sign = f"{group}/v1/Sign"
        self.towline = install(self.build(**first), GROUP=group)

    def build(self, colour="red", broken=False, kind="ConfigMap"):
        target = self._folder / secrets.token_hex(3) / "shop.py"
        target.parent.mkdir()
        target.write_text(OPERATOR.format(colour=colour, broken=broken, kind=kind))
        return target

    def restart(self, target=None, **variables):
        earlier = self.towline.one("renderer")
        self.towline.start("renderer", target, **variables).wait_ready()
        earlier.stop()

    def released(self, status="True", says=""):
        where = self.towline.namespace
        return self._kube.wait_condition("Controller", "shop-sign", "Released", status, says, where)

    def rollout(self, seconds=60):
        return self.towline.cli("rollout", "shop", "--wait", "--timeout", seconds, check=False)


@pytest.fixture
def shop(install, kube, tmp_path):
    return lambda **first: Shop(install, kube, tmp_path, **first)


def test_the_earlier_release_serves_until_a_renderer_of_the_new_one_is_up(shop, kube):
    shop = shop()
    towline = shop.towline
    kube.create(shop.sign, "a", spec={"text": "open"})
    kube.ready(shop.sign, "a")

    newer = shop.build(kind="Secret")  # its Controller would not let the old code write
    towline.install(newer, TOWLINE_REVISION="2")
    controller = shop.released("False", 'no working renderer of revision "2"')
    assert condition(controller, "Ready")["status"] == "True"
    assert condition(controller, "Ready")["observedGeneration"] == 1

    for service in ("watcher", "applier", "status-patcher"):
        towline.one(service).stop()
        towline.start(service)
    kube.delete("ConfigMap", "a")
    data(kube, "a", {"text": "open", "colour": "red"})
    kube.edit(shop.sign, "a", text="closed")
    data(kube, "a", {"text": "closed", "colour": "red"})
    kube.ready(shop.sign, "a")
    waited = shop.rollout(1)
    assert waited.returncode == 2 and 'revision "2"' in waited.stderr

    towline.start("renderer", newer, TOWLINE_REVISION="2")
    assert shop.rollout().returncode == 0
    assert kube.get("Secret", "a") and kube.get("ConfigMap", "a") is None


@pytest.mark.long
def test_rollout_waits_for_the_installed_build_under_the_same_revision(shop, kube):
    shop = shop()
    kube.create(shop.sign, "a", spec={})
    kube.ready(shop.sign, "a")
    assert shop.rollout().returncode == 0

    blue = shop.build("blue")
    shop.towline.install(blue)
    waited = shop.rollout(1)
    assert waited.returncode == 2 and "the installed build" in waited.stderr
    shop.released("False", "the installed build")

    shop.restart(blue)
    assert shop.rollout().returncode == 0
    assert kube.get("ConfigMap", "a")["data"]["colour"] == "blue"


def test_a_fix_under_the_same_revision_runs_a_step_and_a_finalizer_that_had_failed(shop, kube):
    shop = shop(broken=True)
    for name in ("stays", "goes"):
        kube.create(shop.sign, name, spec={})
        kube.synced(shop.sign, name, status="False", says="the hook is broken")
    kube.delete(shop.sign, "goes")
    kube.wait(shop.sign, "goes", lambda sign: "the ladder is broken" in str(sign["status"]))

    shop.restart(shop.build())

    kube.ready(shop.sign, "stays")
    kube.wait_gone(shop.sign, "goes")


@pytest.mark.long
def test_a_change_of_the_renderers_pod_alone_is_paced(shop, kube):
    shop, names = shop(), "abc"
    for name in names:
        kube.create(shop.sign, name, spec={})
    for name in names:
        kube.ready(shop.sign, name)
    shop.released()

    shop.restart(COLOUR="green", TOWLINE_POD_TEMPLATE="77c4")

    where = shop.towline.namespace
    kube.wait("Controller", "shop-sign", lambda c: c["status"]["release"]["number"] == 2, where)
    assert shop.released()["status"]["release"]["batch"] == len(names)
    assert {kube.get("ConfigMap", name)["data"]["colour"] for name in names} == {"green"}
