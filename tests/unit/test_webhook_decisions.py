"""Patches, certificates and the choice of hooks, with no cluster."""

import copy

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from towline import Operator, Request
from towline.operators.webhooks import Webhooks, short
from towline.protocol.names import canonical
from towline.webhooks.admission import Review, chosen
from towline.webhooks.certificates import advance, expiry
from towline.webhooks.patch import json_patch, rebase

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
