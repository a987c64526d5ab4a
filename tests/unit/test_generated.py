"""Generated operators with no server: a quick run, and proof that the model can find a fault."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from tests.generated import model, seeds, stories
from tests.generated.pure import play
from tests.generated.shrink import as_test, shrink
from tests.generated.stories import Code, Slot, Step, Story
from towline.features.holds import decide
from towline.protocol.holds import Evidence
from towline.status import conditions

CLAIMS = Slot("claim", "claim", "claim", count="min(a, peers)")
ACCOUNTS = Slot("account", "account", "account", count="a")
LEAVING = Code((CLAIMS,), finalizer=True, on_leave="delete")
EDIT_AND_ABSENCE = Story(Code((CLAIMS,)), (Step(edit=("p", "a", 2)), Step(outside=("peers", 0))))


@pytest.mark.parametrize("seed", range(0, 15 * seeds.BATCH, seeds.BATCH))
def test_guarantee_16_holds_for_a_generated_operator(seed, tmp_path):
    assert not play(seeds.story(seed), tmp_path)


DUE, SETS = Slot("claim", "claim", "claim", shape="due"), Slot("set", "set", "set", shape="a")
ONE, PASSWORD = replace(ACCOUNTS, count="1"), Slot("password", "password", "password")
IN_ORDER = Code(
    (ACCOUNTS, Slot("later", "account", "later", count="3", after=ACCOUNTS.name)), on_leave="delete"
)
FOUND = {
    "an edit spreads through a child whose slot waits for a probe after a restart": Story(
        Code(values=(("note", "min(health, a)"),), sweep="note"),
        (Step("down", edit=("q", "a", 1)),),
    ),
    "a snapshot that is delivered again makes no external for a parent that has gone": Story(
        Code((ACCOUNTS,)),
        (Step("blackout", drift=("p", "remove"), delete="p", trouble="stall"), Step(), Step()),
        ("p",),
    ),
    "a snapshot that is delivered again deletes no external that is wanted again": Story(
        Code((ACCOUNTS,)),
        (Step("blackout", edit=("p", "a", 1), undone=True, trouble="hang"), Step(), Step()),
        ("p",),
    ),
    "an external that is made again, with the answer lost, gives its new values": Story(
        Code(values=(("ledger", "a"),)),
        (Step("outage", drift=("p", "remove"), trouble="lose"),),
        ("p",),
    ),
    "a moment whose recreate was held does not excuse a later release": Story(
        Code((DUE,)),
        (Step(ring=2), Step(ring=1), Step("release", Code((replace(DUE, shape="min(due, 2)"),)))),
        ("p",),
    ),
    "a kind that is dropped while its parent is left out is still known afterwards": Story(
        Code((Slot("nested", "nested", "nested"),), inner=Code()),
        (Step("release", Code(typo=True, inner=Code())), Step("release", Code(inner=Code()))),
        ("p",),
    ),
    "a release that leaves out a parent with a hold still comes to rest": Story(
        Code((CLAIMS,), finalizer=True),
        (
            Step("release", Code(finalizer=True)),
            Step("release", Code(finalizer=True, typo=True)),
            Step(delete="p"),
        ),
        ("p",),
    ),
    "an approval of a parent that was left out lasts through a provider's outage": Story(
        IN_ORDER,
        (
            Step("release", replace(IN_ORDER, typo=True)),
            Step("outage", approve="outer", trouble="refuse"),
        ),
        ("p",),
    ),
    "an edit reaches a child that a release moves to another slot": Story(
        Code((SETS,)),
        (Step("release", Code((replace(SETS, name="heir"),)), edit=("p", "a", 0)),),
        ("p",),
    ),
    "the build before serves a kind that the installed one drops": Story(
        Code((ONE, PASSWORD), paced=True),
        (
            Step("release", Code((replace(ONE, prefix="other"), PASSWORD), paced=True)),
            Step("release", Code((replace(ONE, prefix="other"),), paced=True)),
        ),
    ),
    "one approval covers the finalizer and the children of a parent that was left out": Story(
        LEAVING, (Step("release", replace(LEAVING, typo=True)), Step(approve="p")), ("p",)
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_a_story_that_once_showed_a_fault(name, tmp_path):
    assert not play(FOUND[name], tmp_path)


def test_the_model_shares_no_code_with_towline():
    for module in (model, stories):
        nodes = ast.walk(ast.parse(Path(module.__file__).read_text()))
        imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
        assert imports and not [each for each in imports if "towline" in each]


def checks(story, directory):
    return {check for _, check, _ in play(story, directory)}


def test_the_model_finds_a_loss_that_nobody_asked_for(monkeypatch, tmp_path):
    monkeypatch.setattr(decide, "hold", lambda *_: None)
    assert checks(EDIT_AND_ABSENCE, tmp_path) == {"lost"}


def test_the_model_finds_a_hold_of_what_someone_asked_for(monkeypatch, tmp_path):
    hold = decide.hold
    monkeypatch.setattr(decide, "hold", lambda action, target, _: hold(action, target, Evidence()))
    assert checks(EDIT_AND_ABSENCE, tmp_path) == {"held"}


def test_the_model_finds_a_false_ready(monkeypatch, tmp_path):
    def always_ready(report):
        found = towlines(report)
        return [each | {"status": "True"} if each["type"] == "Ready" else each for each in found]

    towlines = conditions.towlines
    monkeypatch.setattr(conditions, "towlines", always_ready)
    assert "ready" in checks(EDIT_AND_ABSENCE, tmp_path)


def test_a_failure_shrinks_to_a_test_that_can_be_pasted(monkeypatch, tmp_path):
    monkeypatch.setattr(decide, "hold", lambda *_: None)
    extra = Slot("config", "config", "config", count="note")
    code = Code((extra, CLAIMS), (("note", "b"),), finalizer=True)
    small = shrink(Story(code, EDIT_AND_ABSENCE.steps), lambda s: "lost" in checks(s, tmp_path))
    only = Slot("claim", "claim", "claim", count="peers")
    assert small == Story(Code((only,)), (Step(outside=("peers", 0)),), ("p",))

    pasted = dict(globals())
    exec(as_test(small).partition("# The operator")[0], pasted)
    with pytest.raises(AssertionError):
        pasted["test_this_story"](tmp_path)
    monkeypatch.undo()
    pasted["test_this_story"](tmp_path)
