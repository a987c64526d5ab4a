"""Running a Go template, and reading the YAML that it writes."""

import functools
import re
from typing import Any

import gotpl

from towline.authoring.signals import Fail
from towline.crossplane.functions.languages.helpers import FUNCTIONS
from towline.crossplane.functions.worker import MAX_OUTPUT_BYTES, OUT_OF_MEMORY, Job
from towline.documents import DocumentError
from towline.documents.builder import yaml_values

_BUDGET = gotpl.ExecutionBudget(
    max_output_chars=MAX_OUTPUT_BYTES, max_iterations=200_000, max_template_depth=100
)
_MARK = re.compile("\ue000([0-9]+)\ue001")
_QUOTES_A_VALUE = re.compile(r"the (alias|tag) .*", re.DOTALL)


def check(job: Job) -> None:
    _template(job, job.source)


def run(job: Job) -> list[tuple[int, Any]]:
    """Each document, with its line in the output."""
    try:
        documents = yaml_values(_render(job, job.source), "", generated=True)
    except DocumentError as error:
        line, problem = re.fullmatch(r"(?:, line (\d+))?: (.*)", str(error), re.DOTALL).groups()  # type: ignore[union-attr]
        # What follows the * or the ! may be part of a password, which no mask would match.
        problem = _QUOTES_A_VALUE.sub("a value starts with * or !, and needs quotes", problem)
        problem = re.sub(r", from line \d+", "", problem)
        raise Fail(f"{_origin(job, int(line or 1))}: {problem}") from None
    return [(line, document) for line, document in documents if document is not None]


def locate(job: Job) -> str:
    return _origin(job, job.options["line"])


def _origin(job: Job, line: int) -> str:
    """Which line of the template wrote a line of the output. It is run again, with marks."""
    left, right = map(re.escape, job.options["delimiters"])
    tokens = re.compile(rf"({left}.*?{right})|(?:(?!{left})\S)(?:(?!{left})[^\n])*", re.DOTALL)
    number, counted = 1, 0

    def mark(found: re.Match[str]) -> str:
        nonlocal number, counted
        number, counted = number + job.source.count("\n", counted, found.start()), found.start()
        return found[0] if found[1] else f"\ue000{number}\ue001{found[0]}"

    try:
        output = _render(job, tokens.sub(mark, job.source))
    except Fail:
        output = ""
    marks = _MARK.findall("\n".join(output.split("\n")[:line]))
    return f"line {marks[-1]} of the template" if marks else f"line {line} of the output"


def _render(job: Job, source: str) -> str:
    try:
        return _template(job, source).render(job.data)
    except gotpl.TemplateExecutionError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        why = OUT_OF_MEMORY if isinstance(cause, MemoryError) else error.message
        raise Fail(f"line {error.line} of the template: {why}" if error.line else why) from None


def _template(job: Job, source: str) -> gotpl.Template:
    try:
        return _compile(source, *job.options["delimiters"], job.options["missing_key"])
    except gotpl.TemplateSyntaxError as error:
        why = str(error).partition(": ")[2]
        raise Fail(f"line {error.line} of the template: {why}") from None


@functools.lru_cache(maxsize=256)
def _compile(source: str, left: str, right: str, missing: gotpl.MissingKeyMode) -> gotpl.Template:
    return gotpl.Template(
        source, delimiters=(left, right), functions=FUNCTIONS, missing_key=missing, budget=_BUDGET
    )
