"""Declaring functions: what is refused at load, and what each function is given."""

import copy
import re

import pytest

from towline import (
    Context,
    DefinitionError,
    Manifest,
    Model,
    Observed,
    Operator,
    Resource,
    Wait,
    resource,
)
from towline.engine.offline import plan_offline
from towline.operators.operator import contents
from towline.protocol.messages import Verdict


class Spec(Model):
    names: list[str] = []


@resource("example.com/v1")
class Thing(Resource):
    spec: Spec


THING = {
    "apiVersion": "example.com/v1",
    "kind": "Thing",
    "metadata": {"name": "t", "namespace": "n", "uid": "u"},
    "spec": {"names": ["b", "a"]},
}


def config_map(name, **data):
    metadata = {"name": name, "namespace": "n"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


@pytest.fixture
def operator():
    return Operator("test")


@pytest.fixture
def things(operator):
    return operator.controller(Thing)


@pytest.fixture
def child(things):
    return things.child("v1", "ConfigMap")


@pytest.fixture
def refused(operator):
    def check(words):
        with pytest.raises(DefinitionError, match=re.escape(words)):
            contents(operator).programs[0].check()

    return check


@pytest.fixture
def render(operator):
    def run(*observed):
        plan = plan_offline(contents(operator).programs[0], THING, observed)
        return {slot.name: slot for slot in plan.slots}

    return run


def test_a_misspelt_parameter_is_named_with_the_likely_slot(child, refused):
    @child
    def bucket(thing: Thing) -> Manifest: ...

    @child
    def policy(thing: Thing, bukcet: Observed) -> Manifest: ...

    refused('slot "policy" takes "bukcet", which is no slot; did you mean "bucket"?')


def test_a_cycle_is_printed(child, refused):
    @child
    def hen(thing: Thing, egg: Observed) -> Manifest: ...

    @child
    def egg(thing: Thing, hen: Observed) -> Manifest: ...

    refused("hen -> egg -> hen")


def test_an_async_slot_is_refused(child, refused):
    @child
    async def slow(thing: Thing) -> Manifest: ...

    refused("move its I/O to a step")


def test_a_slot_that_may_be_unwanted_can_not_be_required(child, refused):
    @child
    def maybe(thing: Thing) -> "Manifest | None": ...

    @child
    def user(thing: Thing, maybe: Observed) -> Manifest: ...

    refused("which may be unwanted; write maybe: Observed | None")


def test_a_list_slot_is_taken_as_a_list(child, refused):
    @child
    def several(thing: Thing) -> list[Manifest]: ...

    @child
    def user(thing: Thing, several: Observed) -> Manifest: ...

    refused("write several: list[Observed]")


def test_the_status_function_can_not_wait(things, child, refused):
    @child
    def one(thing: Thing) -> Manifest: ...

    @things.status
    def status(thing: Thing, one: Observed) -> None: ...

    refused("it never waits")


def test_a_slot_gets_no_context(child, refused):
    @child
    def one(thing: Thing, ctx: Context) -> Manifest: ...

    refused("only a step or a finalizer may")


def test_two_controllers_may_not_share_parents(operator, things):
    with pytest.raises(DefinitionError, match="already serves these Thing objects"):
        operator.controller(Thing, name="other")


def test_a_decorated_function_stays_plain_and_callable(child):
    @child
    def one(thing: Thing) -> Manifest:
        return {"data": {"count": str(len(thing.spec.names))}}

    assert one(Thing(spec=Spec(names=["x"]))) == {"data": {"count": "1"}}


def test_a_list_slots_objects_come_in_render_order_once_all_exist(child, render):
    @child
    def several(thing: Thing) -> list[Manifest]:
        return [{"metadata": {"name": name}} for name in thing.spec.names]

    @child
    def index(thing: Thing, several: list[Observed]) -> Manifest:
        return {"data": {"all": "".join(each["metadata"]["name"] for each in several)}}

    assert render(config_map("a"))["index"].message == "several does not exist yet"
    assert b'"all":"ba"' in render(config_map("a"), config_map("b"))["index"].wanted[0].manifest


def test_one_function_can_not_change_what_another_sees(child, render):
    @child
    def vandal(thing: Thing) -> Manifest:
        thing.spec.names.clear()
        return {"metadata": {"name": "v"}}

    @child
    def reader(thing: Thing) -> Manifest:
        return {"data": {"first": thing.spec.names[0]}}

    assert render()["reader"].verdict is Verdict.RENDERED


def loop():
    manifest = {}
    manifest["data"] = manifest
    return manifest


@pytest.mark.parametrize(
    ("returned", "says"),
    [
        ("text", "a manifest is a dict, not str"),
        ([{}], "annotate it -> list[Manifest]"),
        ({"kind": "Secret"}, 'its kind is "Secret"'),
        ({"metadata": {"name": "../secrets/x"}}, "is not a valid name"),
        ({"metadata": {"generateName": "x-"}}, "give it a name"),
        ({"metadata": {"namespace": "other"}}, "child_namespaces"),
        ({"data": {"x": object()}}, "a value that JSON cannot"),
        ({"data": {"x": float("nan")}}, "a value that JSON cannot"),
        (loop(), "nested more than 100 deep"),
    ],
    ids=range(9),
)
def test_what_can_not_be_a_child_fails_its_slot_with_the_cause(child, render, returned, says):
    @child
    def one(thing: Thing) -> Manifest:
        return returned

    assert render()["one"].verdict is Verdict.FAILED and says in render()["one"].message


def test_the_hash_ignores_the_order_of_keys(child, render):
    orders = iter([{"a": "1", "b": "2"}, {"b": "2", "a": "1"}])

    @child
    def one(thing: Thing) -> Manifest:
        return {"data": next(orders)}

    assert render()["one"].wanted[0].hash == render()["one"].wanted[0].hash


def test_an_observed_is_a_dict_whose_gaps_wait():
    live = Observed({"status": {"ips": [{"ip": "1"}], "a.b": {}}}, "service")

    assert live.get("spec") is None and copy.deepcopy(live) == live
    assert live.at("status", "ips", 0, "ip") == "1"
    assert live.at("status", "ips", 0, "ip", 0, default=None) is None
    for read, path in [
        (lambda: live["status"]["ips"][1], "status.ips[1]"),
        (lambda: live["status"]["a.b"]["c"], "status[a.b].c"),
        (lambda: live["status"].at("x", "y"), "status.x.y"),
    ]:
        with pytest.raises(Wait, match=re.escape(f"service has no {path} yet")):
            read()
