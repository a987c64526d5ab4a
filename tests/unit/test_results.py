"""Guarantee 15: Synced needs a result for everything, and each must say that it matches."""

import pytest

from tests.support.applier import KEY, desired, observed, slot
from towline import ObjectMeta
from towline.k8s.readiness import Readiness
from towline.protocol.controller import ControllerResource, ControllerSpec, KindRef
from towline.protocol.holds import Action, Hold
from towline.protocol.messages import Deletes, Memo, Mode, Patch, Plan, StatusInput
from towline.protocol.objects import Meta, as_parent
from towline.protocol.snapshot import local_ticket
from towline.status import conditions
from towline_services.applier import results
from towline_services.applier.executor import Executor
from towline_services.applier.report import ReportBuilder
from towline_services.applier.results import Held, InSync, Refused, Stale, Withheld, Written

PLAN = Plan(
    ticket=local_ticket("shop-app", "1"),
    parent=as_parent(Meta(name="shop", namespace="home", uid="parent")),
    memo=Memo(),
    mode=Mode.APPLY,
    status=StatusInput(),
    slots=[slot(desired())],
    live=[observed(), observed(metadata={"name": "old"})],
    patches=[Patch("label", observed("v1/Service"), b"{}")],
    deletes=[Deletes("sweep", [observed("v1/Pod")], []), Deletes("idle", None, [])],
    parent_patch=b"{}",
)
SPEC = ControllerSpec(operator="shop", parent=KindRef(api_version="a.test/v1", kind="App"))
SUBJECTS = list(results.subjects(PLAN, PLAN.live, SPEC.parent_key("home", "shop")))


def judged(given, needed=SUBJECTS):
    controller = ControllerResource(metadata=ObjectMeta(name="shop-app"), spec=SPEC)
    report = ReportBuilder(Executor(PLAN, controller, None, None))
    report.needed = needed
    for subject, result in given.items():
        report.add(subject, result)
    found = conditions.by_type(conditions.towlines(report.build()))
    return found["Synced"]["status"], found["Ready"]["status"]


def test_every_child_patch_and_delete_needs_a_result():
    assert [(each.role, each.target.name) for each in SUBJECTS] == [
        *[("slot", "web"), ("slot", "old"), ("patch", "web"), ("delete", "web")],
        ("parent", "shop"),
    ]
    assert judged(dict.fromkeys(SUBJECTS, InSync())) == ("True", "True")
    assert judged(dict.fromkeys(SUBJECTS, Written())) == ("True", "True")


@pytest.mark.parametrize("missing", SUBJECTS, ids=str)
def test_a_result_that_is_missing_can_not_give_synced(missing):
    assert judged({each: InSync() for each in SUBJECTS if each != missing}) == ("False", "False")


def test_a_plan_that_was_never_gone_through_is_not_synced():
    assert judged({}, needed=None) == ("False", "False")


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
@pytest.mark.parametrize(
    "result", [Withheld("later"), Refused("no"), Stale(), Held(Hold("1", Action.DELETE, "a", KEY))]
)
def test_any_other_result_gives_neither_synced_nor_ready(subject, result):
    assert judged(dict.fromkeys(SUBJECTS, InSync()) | {subject: result}) == ("False", "False")


def test_a_write_that_a_function_has_yet_to_see_is_synced_but_not_ready():
    unseen = {SUBJECTS[0]: Written(Readiness("Ready"), unseen=True)}

    assert judged(dict.fromkeys(SUBJECTS, InSync()) | unseen) == ("True", "False")
