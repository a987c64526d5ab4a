"""A paced rollout paces what a release does to a copy, and never what its source does."""

import secrets

import pytest

from tests.support.cluster import condition
from tests.support.lab import at_rest
from tests.support.waiting import eventually
from towline.protocol.marks import COPIED

OPERATOR = """
from towline import Manifest, Model, Observed, Operator, Resource, Rollout, resource


class Spec(Model):
    pass


@resource("{group}/v1")
class Door(Resource):
    spec: Spec


operator = Operator("house")
doors = operator.controller(Door, rollout=Rollout(batch=1, timeout=1))


@doors.related("v1", "Secret")
def source(door: Door) -> str:
    return door.metadata.name + "-{source}"


@doors.child("v1", "Secret")
def copy(door: Door, source: Observed | None) -> Manifest | None:
    return source and {{"data": {{"one": source["data"]["one"], "{colour}": "c2hhcmVk"}}}}


@doors.child("v1", "ConfigMap", ready=lambda live: live["data"]["colour"] == "red")
def paint(door: Door) -> Manifest:
    return {{"data": {{"colour": "{colour}"}}}}
"""
NAMES = ["a", "b", "c", "d"]


class House:
    def __init__(self, install, kube, folder):
        self._folder, self._kube = folder, kube
        self._group = f"house-{secrets.token_hex(3)}.example.com"
        self.door = f"{self._group}/v1/Door"
        self.towline = install(self._build())
        for name in NAMES:
            kube.create("Secret", f"{name}-key", stringData={"one": name, "two": "shared"})
            kube.create(self.door, name, spec={})
            kube.ready(self.door, name)

    def _build(self, source="key", colour="red"):
        target = self._folder / secrets.token_hex(3) / "house.py"
        target.parent.mkdir()
        target.write_text(OPERATOR.format(group=self._group, source=source, colour=colour))
        return target

    def halt(self, **build):
        """Release a colour that is never ready. Returns the parents that it does not reach."""
        self.towline.install(target := self._build(colour="blue", **build))
        self.towline.one("renderer").stop()
        self.towline.start("renderer", target)
        where = self.towline.namespace
        self._kube.wait_condition("Controller", "house-door", "Released", "False", "halted", where)
        return self.pending()

    def pending(self):
        doors = {name: self._kube.get(self.door, name) for name in NAMES}
        return [n for n, d in doors.items() if condition(d, "Synced")["reason"] == "RolloutPending"]


@pytest.fixture
def house(install, kube, tmp_path):
    return House(install, kube, tmp_path)


def test_a_source_that_is_revoked_or_rotated_unseen_does_not_wait_its_turn(house, kube):
    revoked, rotated, relabelled = house.halt()

    house.towline.one("watcher").stop()
    kube.delete("Secret", f"{revoked}-key")
    kube.patch("Secret", f"{rotated}-key", {"data": {"one": "bmV3"}})
    kube.patch("Secret", f"{relabelled}-key", {"metadata": {"labels": {"a": "b"}}})
    house.towline.start("watcher").wait_ready()

    kube.wait_gone("Secret", revoked)
    kube.wait("Secret", rotated, lambda copy: copy["data"]["one"] == "bmV3")
    at_rest(house.towline)
    eventually(lambda: house.pending() == [relabelled])


def test_a_release_that_mistypes_the_source_revokes_only_its_batch(house, kube):
    pending = house.halt(source="kye")

    assert len(pending) == 3
    assert [name for name in NAMES if kube.get("Secret", name)] == pending


@pytest.mark.parametrize("when", ["before the release", "after it has halted"])
def test_a_value_that_only_equalled_the_sources_lets_no_release_ahead(house, kube, when):
    if when == "after it has halted":
        house.halt()
    for name in NAMES:
        kube.patch("Secret", f"{name}-key", {"stringData": {"two": "another"}})
    for name in set(NAMES) - set(house.pending()):
        kube.wait("Secret", name, lambda c: c["metadata"]["annotations"][COPIED].endswith("=1"))
    if when == "before the release":
        house.halt()

    at_rest(house.towline)
    assert len(house.pending()) == 3
