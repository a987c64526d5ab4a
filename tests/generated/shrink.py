"""From a story that fails to a small one that fails the same check."""

import re
from dataclasses import replace

from tests.generated.source import source
from tests.generated.stories import Code, Slot, Step, rewritten, without_loose_ends

_TERM = re.compile(r"(?:min|max)\((\w+), (\w+)\)")


def shrink(story, fails):
    """`fails` says whether a story still shows the fault."""
    tried = set()
    while True:
        for smaller in _smaller(story):
            if smaller != story and smaller not in tried and fails(smaller):
                story = smaller
                break
            tried.add(smaller)
        else:
            return story


def as_test(story):
    """Text to paste into tests/unit/test_generated.py, with the operator that it starts from."""
    steps = "".join(f"        {step!r},\n" for step in story.steps)
    return (
        f"def test_this_story(tmp_path):\n    code = {story.code!r}\n    steps = (\n{steps}    )\n"
        f"    assert not play(Story(code, steps, {story.parents!r}), tmp_path)\n\n\n"
        f"# The operator, before any release:\n{source(story.code, 'home')}"
    )


def _smaller(story):
    steps = story.steps
    yield from (replace(story, steps=steps[:end]) for end in range(len(steps)))
    for index in range(len(steps)):
        yield replace(story, steps=steps[:index] + steps[index + 1 :])
    if len(story.parents) > 1:
        yield from (replace(story, parents=(each,)) for each in story.parents)
    for index, step in enumerate(steps):
        if step.code:
            yield replace(story, code=step.code, steps=steps[:index] + steps[index + 1 :])
        for plainer in _plainer(step):
            yield replace(story, steps=(*steps[:index], plainer, *steps[index + 1 :]))
    codes = [story.code, *(step.code for step in steps if step.code)]
    for code in codes:
        for change in _changes(code):
            yield _in_every_release(story, change)
        for change in _changes(code.inner) if code.inner else ():
            yield _in_every_release(story, lambda c, f=change: replace(c, inner=f(c.inner)))
    if not any(slot.kind == "nested" for code in codes for slot in code.slots):
        yield _in_every_release(story, lambda code: replace(code, inner=None))


def _plainer(step):
    for part in ("undone", "outside", "delete", "drift", "approve"):
        yield replace(step, **{part: getattr(Step, part)})
    yield replace(step, edit=None, undone=False)
    if step.code:
        yield replace(step, frame="release")
        yield replace(step, code=None, frame="down")
    elif not step.outside or step.outside[0] != "limit":
        yield replace(step, frame=Step.frame, trouble="")


def _in_every_release(story, change):
    steps = (replace(step, code=step.code and change(step.code)) for step in story.steps)
    return replace(story, code=change(story.code), steps=tuple(steps))


def _changes(code):
    """Functions that each take one thing out of any release's code."""
    for slot in code.slots:
        yield lambda c, name=slot.name: without_loose_ends(
            replace(c, slots=tuple(each for each in c.slots if each.name != name))
        )
    for option in ("sweep", "patch", "finalizer", "on_leave", "typo", "paced", "retires_claims"):
        yield lambda c, option=option: replace(c, **{option: getattr(Code, option)})
    for name, _ in code.values:
        yield lambda c, name=name: _inlined(c, name)
    for slot in code.slots:
        for option in ("gate", "after", "precious", "keep", "max_unavailable", "count", "shape"):
            yield lambda c, name=slot.name, option=option: _reset(c, name, option)
    for term in _TERM.finditer(repr(code)):
        for part in term.groups():
            yield lambda c, whole=term[0], part=part: rewritten(c, re.escape(whole), part)


def _reset(code, name, option):
    default = {option: getattr(Slot, option)}
    slots = (replace(each, **default) if each.name == name else each for each in code.slots)
    return replace(code, slots=tuple(slots))


def _inlined(code, name):
    others = tuple(each for each in code.values if each[0] != name)
    text = dict(code.values).get(name, name)
    return rewritten(replace(code, values=others), rf"\b{name}\b", text)
