"""Saying in one line what an operator's function raised."""

import dis
import functools
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FrameType, TracebackType

from towline.authoring import observed
from towline.authoring.signals import Fail, Wait

_OURS = f"{Path(observed.__file__).parents[1]}/"
_NOT_THE_AUTHORS = (_OURS, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


class Explained(Exception):
    """A failure whose message says it all. No traceback is logged for it."""


class KindUnavailable(Explained):
    """A slot's kind can't be watched, as when its CRD is missing."""


class StepNotRun(Wait):
    """This render may have no outside effects."""


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(dict.fromkeys(map(describe, error.exceptions)))
    if isinstance(error, observed.Absent):
        return f"{error.source} has no {observed.format_path(_whole_path(error))} yet"
    if isinstance(error, Wait | Fail | Explained):
        return str(error)
    # A syntax error's source comes first, indented; an exception's notes come last.
    text = next(s for s in traceback.format_exception_only(error) if not s.startswith(" ")).strip()
    line = authors_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    return f"{text} ({line})" if line else text


def authors_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Of frames that are given innermost first, the first that is in the operator's own code."""
    for frame, line in frames:
        if not frame.f_code.co_filename.startswith(_NOT_THE_AUTHORS):
            return f"{Path(frame.f_code.co_filename).name}, line {line}"
    return ""


def authors_traceback(error: BaseException) -> TracebackType | None:
    """From where Towline called the operator's code; all of it, if it never got that far."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_filename.startswith(_OURS):
        entry = entry.tb_next
    return entry or error.__traceback__


def _whole_path(error: observed.Absent) -> observed.Path:
    """`bucket["status"]["arn"]` stops at a missing "status", but what it awaits is status.arn."""
    entry, reader = error.__traceback__, None
    while entry is not None:
        if entry.tb_frame.f_code.co_filename != observed.__file__:
            reader = entry
        entry = entry.tb_next
    if reader is None:
        return error.path
    return error.path + _subscripts_after(reader.tb_frame.f_code, reader.tb_lasti)


@functools.lru_cache(maxsize=1024)
def _subscripts_after(code: CodeType, offset: int) -> observed.Path:
    """The constant subscripts that directly follow the instruction at `offset`."""
    rest = (i for i in dis.get_instructions(code) if i.offset > offset)
    following = (i for i in rest if i.opname != "EXTENDED_ARG")
    steps: list[str | int] = []
    for load, use in zip(following, following, strict=False):
        constant = load.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        subscript = use.opname == "BINARY_SUBSCR" or use.argrepr == "[]"
        if not (constant and subscript and isinstance(load.argval, str | int)):
            break
        steps.append(load.argval)
    return tuple(steps)
