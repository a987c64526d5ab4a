"""Builds, the rollout's record, and what a CRD would lose: all with no cluster."""

import itertools
import json
import random

import pytest

from tests.support.installation import towline
from towline import DefinitionError, ObjectMeta, Operator, Rollout
from towline.features.rollout import approvals
from towline.features.rollout import record as release
from towline.features.rollout.tracker import Tracker
from towline.protocol import absent, marks
from towline.protocol.controller import (
    ControllerResource,
    ControllerSpec,
    ControllerStatus,
    KindRef,
)
from towline.protocol.messages import Done, Memo, Outcome
from towline.protocol.objects import read_object
from towline.protocol.rollout import Candidate, HeldLoss, ReleaseStatus, RolloutSpec, RolloutSummary
from towline.protocol.snapshot import local_ticket, observe_parent
from towline_services.admin import data_loss
from towline_services.watcher.caching.cache import CacheEntry


def controller(record=None, approval="", batch="10%", revision="1"):
    spec = ControllerSpec(
        operator="shop",
        parent=KindRef(api_version="v1", kind="Namespace"),
        revision=revision,
        rollout=RolloutSpec(batch=batch, timeout_seconds=10),
    )
    metadata = ObjectMeta(name="shop", annotations={marks.APPROVE: approval})
    return ControllerResource(metadata=metadata, spec=spec, status=ControllerStatus(release=record))


def release_of(before, revision, build, approval=""):
    return release.record_of(controller(before, approval, revision=revision), build, now=1)


@pytest.mark.parametrize("seed", range(30))
def test_a_rollout_never_runs_ahead_of_a_parent_that_is_not_ready_again(seed):
    rng, parents = random.Random(seed), [f"p{index}" for index in range(47)]
    bad = set(rng.sample(parents, seed % 3))
    record, reached, ready, approved = release_of(None, "1", "b"), set(), set(parents), 0

    def summary(share, current):
        members = [each for each in share if each in record.members]
        waiting = [each for each in share if each not in reached]
        return RolloutSummary(
            record.stamp,
            known=rng.random() < 0.9,
            acts_on=release.acts_on(current, record),
            parents=len(share),
            pending=len(waiting),
            candidates=[Candidate(2, each) for each in waiting],
            unreached=sum(each not in reached for each in members),
            unready={e: e for e in share if e not in ready and e not in record.excused},
        )

    for now in range(1, 2000):
        for each in record.members:
            if each not in reached and rng.random() < 0.5:
                reached.add(each)
                ready.remove(each)
            elif each in reached - bad:
                ready.add(each)
        approved += record.phase == "Halted" and rng.random() < 0.2
        current = controller(record, f"1/b@{approved}" if approved else "")
        summaries = [summary(parents[:20], current), summary(parents[20:], current)]
        before, record = record, release.next_record(current, "b", summaries, now)
        assert len(record.members) <= 5
        if record.members != before.members:
            assert set(before.members) <= reached
            resumed = record.spent != before.spent
            assert set(before.members) <= ready | set(before.excused) or resumed
        if record.phase == "Halted":
            assert bad.intersection(record.members)
    assert (record.phase, reached, record.batch) == ("Complete", set(parents), 10)


def test_an_approval_names_one_release():
    record = release_of(None, "1.5", "abc")
    assert all(map(record.is_named_by, ["1.5/abc", "1.5/abc@2", "1.5", "1.5@2", "*"]))
    assert not any(map(record.is_named_by, ["", "1.5/abd", "1.4", "true", "abc", "@"]))
    assert not release_of(None, "dev", "abc").is_named_by("dev")


def advance(record, approval, *held, pending=0):
    current = controller(record, approval)
    holds = [HeldLoss(id=each, parent="a", slot="data", object=each, loss="") for each in held]
    record = release.record_of(current, record.build)
    summary = RolloutSummary(record.stamp, True, release.acts_on(current, record), len(held), holds)
    summary.pending = pending
    return release.next_record(current, record.build, [summary], 0)


def test_an_approval_covers_what_is_held_when_it_is_given_and_is_then_spent():
    record = advance(release_of(None, "1", "b"), "1", "p.first", pending=3)
    assert (record.approved, record.approved_slots) == (["p.first"], ["data"])

    record = advance(record, "1", "p.later")
    assert (record.approved, record.approved_slots) == ([], [])

    back = release_of(release_of(record, "2", "c", "1"), "1", "b", "1")
    assert advance(back, "1", "p.again").approved == back.approved_slots == []
    assert advance(back, "1@2", "p.again").approved == ["p.again"]


def test_an_approval_that_names_a_release_beforehand_covers_its_first_pass():
    record = release_of(release_of(None, "1", "a"), "2", "b", "2")

    assert record.approved_slots == ["*"]
    assert not approvals.by_name(controller(record, "2", revision="2"), record)


@pytest.mark.parametrize(("held", "carried"), [(3, ["*"]), (0, [])])
def test_an_approval_stored_in_format_2_covers_only_what_it_had_yet_to_let_go(held, carried):
    stored = ReleaseStatus(revision="1", build="b", number=2, held=held, phase="Complete")

    record = release_of(stored, "1", "b", "1/b@7")

    assert record.approved_slots == carried
    assert not approvals.by_name(controller(record, "1/b@7"), record)
    upgraded = release_of(record, "1", "c", "1/b@7")
    assert upgraded.approved_slots == carried
    assert release_of(upgraded, "1", "d", "1/b@7").approved_slots == []


def test_a_rollback_is_a_release_of_its_own():
    first = release_of(None, "dev", "a")
    back = release_of(release_of(first, "dev", "b"), "dev", "a")
    assert back.stamp != first.stamp and back.follows(first.stamp) and not back.examined


def test_guarantee_10_the_build_on_record_renders_while_it_runs():
    on_record = controller(release_of(None, "1", "m"))
    assert release.choose(on_record, {"a", "m"}, wait=False) == "m"
    assert release.choose(on_record, {"a"}, wait=True) == "m"
    assert release.choose(on_record, {"a"}, wait=False) == "a"
    assert release.choose(controller(on_record.release, revision="2"), {"a"}, wait=True) == "a"


@pytest.mark.parametrize(
    "given", [{"batch": 0}, {"batch": "0%"}, {"batch": "101%"}, {"batch": 0.1}, {"timeout": 0}]
)
def test_a_rollout_that_makes_no_sense_is_refused(given):
    with pytest.raises(DefinitionError, match="a rollout's"):
        Rollout(**given)


def test_a_misused_option_is_refused_with_the_remedy():
    with pytest.raises(DefinitionError, match=r"rollout=Rollout\(batch"):
        Operator("a").controller(("v1", "Namespace"), rollout="10%")
    with pytest.raises(DefinitionError, match="True or False"):
        Operator("a").controller(("v1", "Namespace")).child("v1", "Secret", precious="yes")


def raw(kind="Thing", api_version="example.com/v1", metadata=None, **content):
    body = json.dumps({"metadata": {"name": "a", **(metadata or {})}, **content})
    return read_object(body.encode(), api_version, kind)


def schema(**fields):
    return {"type": "object", "properties": fields}


TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


@pytest.mark.parametrize(
    ("before", "after", "value", "lost"),
    [
        (schema(a=TEXT), schema(b=TEXT), {"a": "x"}, ["drop spec.a"]),
        (schema(a=TEXT, b=TEXT), schema(b=TEXT), {"b": "x"}, []),
        (schema(a=TEXT | {"default": "x"}), schema(), {"a": "x"}, []),
        (schema(a=TEXT | {"default": "x"}), schema(), {"a": "y"}, ["drop spec.a"]),
        (schema(a=NUMBER), schema(a=TEXT), {"a": 1}, ["change spec.a from integer to string"]),
        (schema(a=NUMBER), schema(a={"type": "number"}), {"a": 1}, []),
        (schema(a=NUMBER), schema(a={"x-kubernetes-int-or-string": True}), {"a": 1}, []),
        (schema(a=TEXT), schema() | {"x-kubernetes-preserve-unknown-fields": True}, {"a": ""}, []),
        (
            schema(a={"type": "array", "items": schema(b=TEXT)}),
            schema(a={"type": "array", "items": schema(c=TEXT)}),
            {"a": [{"b": "x"}]},
            ["drop spec.a[].b"],
        ),
        (
            schema(a={"type": "object", "additionalProperties": TEXT}),
            schema(a={"type": "object", "additionalProperties": NUMBER}),
            {"a": {"key": "x"}},
            ["change spec.a.* from string to integer"],
        ),
    ],
)
def test_what_a_new_schema_would_lose(before, after, value, lost):
    found = data_loss.losses(raw(spec=value), schema(spec=before), schema(spec=after))
    assert list(found) == lost


def test_a_field_is_absent_only_by_an_entry_of_the_same_version():
    def entry(version, name):
        return {"apiVersion": version, "fieldsV1": {"f:spec": {"f:a": {f"f:{name}": {}}}}}

    entries = [entry("example.com/v1", "gone"), entry("example.com/v2", "other")]
    found = raw(metadata={"managedFields": entries}, spec={"a": {}})
    assert absent.absent(found) == (("spec", "a", "gone"),)


def test_a_field_inside_a_list_is_missed_by_its_history_and_looked_up_in_the_items():
    before = {"hosts": [{"name": "a", "tls": {"key": "k"}}, {"name": "b"}], "size": 1}
    gone = absent.missing(before, {"hosts": [{"name": "a"}], "size": 2})
    hosts = schema(spec=schema(hosts={"type": "array", "items": schema(name=TEXT)}))

    assert list(map(absent.spell, gone)) == ["spec.hosts[].tls"]
    assert not absent.declares(hosts, gone[0])
    assert absent.declares(hosts, (*gone[0][:-1], "name"))


def test_a_field_that_held_only_its_default_is_not_missed():
    hosts = {"type": "array", "items": schema(name=TEXT, port=NUMBER | {"default": 80})}
    declared, bare = schema(spec=schema(hosts=hosts)), {"hosts": [{"name": "a"}]}

    def missed(*specs, edited=True):
        known = []
        for before, now in itertools.pairwise([bare, *specs]):
            known = absent.defaulted(before, known, now, declared, edited=edited)
            edited = True
        return list(map(absent.spell, absent.missing(specs[-1], bare, known)))

    def ports(*numbers):
        return {"hosts": [{"name": "a", "port": number} for number in numbers]}

    assert missed(ports(80, 80)) == []
    assert missed(ports(80, 443)) == missed(ports(80), ports(443)) == ["spec.hosts[].port"]
    # A CRD that is newer than the code fills in a field that the code knows nothing of.
    newer = bare | {"tls": False}
    assert missed(newer, edited=False) == missed(newer, newer | ports(80), edited=False) == []
    assert missed(newer) == missed(newer, bare | {"tls": True}, edited=False) == ["spec.tls"]


def test_the_rollout_flag_paces_a_target_that_is_data():
    flags = ("--image", "towline:1", "--rollout", "10%", "--rollout-timeout", "60")
    printed = towline("manifests", "examples/08_crossplane/platform", *flags).stdout
    assert printed.count("batch: 10%") == printed.count("\nkind: Controller\n") == 2
    refused = towline("manifests", "towline.oam", "--image", "a", "--rollout", "0", check=False)
    assert (refused.returncode, "a count like 5" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    "outcome",
    [Outcome.BLOCKED, Outcome.WAITING],
    ids=["a request failed", "the new code finds it unready"],
)
def test_a_parent_that_was_ready_counts_as_ready_whatever_befalls_it_while_it_is_pending(outcome):
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    observed, entry = observe_parent(raw(status=ready)), CacheEntry()
    entry.observed, uid = observed, observed.parent.uid
    tracker = Tracker(controller(), {uid: entry})
    tracker.parent_changed(uid, is_first_list=True)
    tracker.follow(controller(release_of(release_of(None, "1", "a"), "1", "b")), "b")
    work = {"ticket": local_ticket("shop", "1"), "parent": observed.parent, "memo": Memo()}
    assert tracker.release_for(uid).paced

    tracker.answered(Done(**work, outcome=outcome, stamp=tracker.record.stamp, pending=True))
    assert tracker.summary(0, synced=True).pending == 1

    tracker.answered(
        Done(**work, outcome=Outcome.FAILED, stamp=tracker.record.stamp, is_final=True)
    )
    assert list(tracker.summary(10, synced=True).unready.values()) == ["a"]
