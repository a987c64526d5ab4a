"""Patches, certificates and the choice of hooks, with no cluster."""

import contextlib
import copy
import re

import pytest
from cryptography import x509
from hypothesis import given, settings
from hypothesis import strategies as st

from towline import Model, Operator, Request, Resource, resource
from towline.engine.errors import Explained
from towline.operators.webhooks import Webhooks, short
from towline.protocol.names import canonical
from towline.webhooks.admission import Review, chosen, run
from towline.webhooks.certificates import advance, expiry
from towline.webhooks.patch import json_patch, rebase
from towline.webhooks.patterns import matching

KEYS = st.sampled_from(["a", "b", "name", "a/b", "~0", ""])
VALUES = st.recursive(
    st.booleans() | st.integers(0, 2) | st.sampled_from("xy"),
    lambda below: st.lists(below, max_size=4) | st.dictionaries(KEYS, below, max_size=3),
    max_leaves=12,
)
OBJECTS = st.dictionaries(KEYS, VALUES)


def patched(document, patch):
    document = copy.deepcopy(document)
    for change in patch:
        *steps, last = [s.replace("~1", "/").replace("~0", "~") for s in change["path"].split("/")]
        holder = document
        for step in steps[1:]:
            holder = holder[int(step) if isinstance(holder, list) else step]
        key = int(last) if isinstance(holder, list) else last
        if change["op"] != "add":
            del holder[key]
        if change["op"] != "remove":
            put = holder.insert if isinstance(holder, list) else holder.__setitem__
            put(key, change["value"])
    return document


@given(OBJECTS, OBJECTS)
def test_a_patch_turns_the_object_into_what_the_hook_returned(before, after):
    patch = json_patch(before, rebase(before, before, after))
    assert canonical(patched(before, patch)) == canonical(after)


@given(OBJECTS, OBJECTS)
def test_a_hook_that_changes_nothing_patches_nothing_whatever_it_saw(real, view):
    assert rebase(real, view, copy.deepcopy(view)) is real


def test_unknown_fields_follow_their_items_through_a_list():
    real = {"x": 1, "ports": [{"name": "a", "x": 2}, {"name": "b", "x": 3}, {"name": "c", "x": 4}]}
    view = {"ports": [{"name": name, "number": 80} for name in "abc"]}
    after = {"ports": [{"name": "new"}, {"name": "c", "number": 80}, {"name": "a", "number": 81}]}
    assert rebase(real, view, after) == {
        "x": 1,
        "ports": [{"name": "new"}, {"name": "c", "x": 4}, {"name": "a", "x": 2, "number": 81}],
    }


class Port(Model):
    number: int
    weight: int = 0


class Plan(Model):
    ports: list[Port]


@resource("plans.test/v1")
class Router(Resource):
    spec: Plan


def mutated(function, ports):
    operator = Operator("o")
    operator.mutate(Router)(function)
    head = {"apiVersion": "plans.test/v1", "kind": "Router", "metadata": {"name": "a"}}
    new = head | {"spec": {"ports": ports, "unknown": True}}
    webhooks = Webhooks([operator])
    result = run(webhooks, webhooks.admission[0], Review(Request(), new, None))
    assert result | {"spec": 0} == new | {"spec": 0} and result["spec"]["unknown"]
    return result["spec"]["ports"]


EDITS = st.tuples(
    st.sampled_from(["number", "weight", "sort", "reverse", "insert", "remove", "filter"]),
    st.integers(0, 9),
    st.integers(1, 3),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 3), max_size=5), st.lists(EDITS, max_size=6))
def test_a_mutating_hook_leaves_untouched_whatever_it_did_not_change(numbers, edits):
    """The same edits are made through a class that hides a field, and on the raw items."""
    ports = [{"number": n, "weight": 1, "hidden": index} for index, n in enumerate(numbers)]

    def edited(items, new, get, put):
        for edit, place, value in edits:
            if edit == "insert":
                items.insert(place, new(number=value, weight=value))
            elif edit == "filter":
                items = [each for each in items if get(each, "number") != value]
            elif edit == "sort":
                items = sorted(items, key=lambda each: get(each, "number"))
            elif edit == "reverse":
                items.reverse()
            elif items and edit == "remove":
                del items[place % len(items)]
            elif items:
                put(items[place % len(items)], edit, value)
        return items

    def hook(router):
        router.spec.ports = edited(router.spec.ports, Port, getattr, setattr)
        return router

    expected = edited(copy.deepcopy(ports), dict, dict.get, dict.__setitem__)
    kept = sum("hidden" in each for each in expected)
    if kept in (len(ports), len(expected)):
        assert mutated(hook, ports) == expected
    else:  # items came and went, so a new one may be an edited copy of one that went
        with contextlib.suppress(Explained):
            for item, wanted in zip(mutated(hook, ports), expected, strict=True):
                assert item.items() >= wanted.items()


def test_unknown_fields_follow_items_that_a_hook_copies_sorts_and_adds_to():
    def hook(router):
        copies = [Port(number=each.number, weight=5) for each in router.spec.ports]
        router.spec.ports = [*sorted(copies, key=lambda each: each.number), Port(number=9)]
        return router

    assert mutated(hook, [{"number": 2, "hidden": "b"}, {"number": 1, "hidden": "a"}]) == [
        {"number": 1, "hidden": "a", "weight": 5},
        {"number": 2, "hidden": "b", "weight": 5},
        {"number": 9, "weight": 0},
    ]


def test_a_hook_fails_where_its_copies_cannot_be_told_apart():
    def hook(router):
        router.spec.ports = [Port(number=each.number * 10) for each in router.spec.ports]
        return router

    with pytest.raises(Explained, match="change the list and its items in place"):
        mutated(hook, [{"number": 2, "hidden": "b"}, {"number": 1, "hidden": "a"}])


@pytest.mark.parametrize(
    "pattern", [r"^\d+(Gi|Mi)$", r"^[a-z]([-a-z0-9]*[a-z0-9])?$", r"^v\d\.\d{2,}$", r"[^/\s]+/.+"]
)
def test_a_pattern_has_two_stand_ins(pattern):
    found = {matching(pattern, choice, 6) for choice in (0, 1)}
    assert len(found) == 2 and all(re.search(pattern, each) and len(each) >= 6 for each in found)


def test_an_insertion_is_one_operation():
    old, new = {"a": [{"n": 1}, {"n": 2}]}, {"a": [{"n": 0}, {"n": 1}, {"n": 2}]}
    assert list(json_patch(old, new)) == [{"op": "add", "path": "/a/0", "value": {"n": 0}}]


DAY, START = 86400, 1_800_000_000


def step(files, day, host="a.test", trusted_for=DAY, **more):
    return advance(files, host, START + day * DAY, 90 * DAY, trusted_for=trusted_for, **more)


def test_through_two_years_what_was_served_lately_is_always_trusted():
    history = [step({}, 0)]
    for half_day in range(1, 1460):
        files = step(history[-1], half_day / 2)
        assert files["tls.crt"] in history[-1]["ca.crt"]
        assert all(each["tls.crt"] in files["ca.crt"] for each in history[-2:])
        assert expiry(files) > START + (half_day / 2 + 40) * DAY
        assert len(x509.load_pem_x509_certificates(files["ca.crt"])) <= 2
        history.append(files)
    assert len({each["tls.crt"] for each in history}) == 17


def test_a_certificate_is_not_served_until_every_ca_bundle_has_had_it():
    staged = step(step({}, 0), 46)
    assert step(staged, 60, trusted_for=59) == staged
    assert step(staged, 60, trusted_for=60)["tls.crt"] == staged["next.crt"]
    assert step(staged, 91, trusted_for=0)["tls.crt"] == staged["next.crt"]  # the other has expired


def test_a_lost_secrets_certificate_is_trusted_for_a_day_more():
    lost = step({}, 0)
    new = step({}, 1, in_use=[lost["ca.crt"], b"", b"rubbish"])
    assert lost["tls.crt"] in new["ca.crt"]
    assert step(new, 2.1)["ca.crt"] == new["tls.crt"]


@pytest.mark.parametrize("key", ["tls.crt", "tls.key", "ca.crt"])
@pytest.mark.parametrize("other", [False, True])
def test_a_damaged_secret_is_mended_in_one_step(key, other):
    mended = step(step({}, 0) | {key: step({}, 0)[key] if other else b"rubbish"}, 1)
    assert mended["tls.crt"] in mended["ca.crt"] and step(mended, 1) == mended


def test_two_hosts_come_to_share_a_certificate():
    both = step(step({}, 0), 0, "::1")
    assert step(both, 0) == step(both, 0, "::1") == both


@pytest.mark.parametrize(
    ("configured", "runs"),
    [
        (["first", "second"], ["first"]),
        (["renamed", "second"], ["first"]),
        (["added", "first", "second"], []),
    ],
)
def test_during_a_release_each_hook_runs_once(configured, runs):
    operator = Operator("o")

    @operator.mutate(("v1", "Pod"))
    def first(pod): ...

    @operator.mutate(("v1", "Pod"))
    def second(pod): ...

    path = [short(f"{name}.o.towline.dev") for name in configured]
    review = Review(Request(), {"apiVersion": "v1", "kind": "Pod"}, None)
    hooks = chosen(Webhooks([operator]), "mutate", path, review)
    assert [hook.function.__name__ for hook in hooks] == runs
