"""function-go-templating, for templates that are inline, in files or in the environment."""

import re
from typing import Any, Literal

import msgspec

from towline.authoring.signals import Fail
from towline.crossplane.decode import Json, Mistake, Part, need, read
from towline.crossplane.functions import workers
from towline.crossplane.functions.inline import Inline, Input, duration
from towline.crossplane.functions.messages import Request, Response
from towline.crossplane.functions.output import Condition, Output, field
from towline.crossplane.functions.worker import Job
from towline.crossplane.pipeline import ENVIRONMENT
from towline.crossplane.sources.code import Code, Unrunnable
from towline.engine.fieldpath import get

_PREFIX = "gotemplating.fn.crossplane.io"
_SPECIAL = f"meta.{_PREFIX}/v1alpha1"
_REQUIRED = "apiextensions.crossplane.io/extra-resources"
_LINE = re.compile(r"line ([0-9]+) of the template")
_OPTION = re.compile(r"missingkey=(default|invalid|zero|error)")


class _Delimiters(Part):
    left: str | None = None
    right: str | None = None


class _Inline(Part):
    template: str = ""
    templates: list[str] = []


class _Environment(Part):
    key: str


class _Input(Input):
    source: Literal["Inline", "Environment", "FileSystem"] = "FileSystem"
    inline: _Inline | None = None
    environment: _Environment | None = None
    file_system: Json = {}
    delims: _Delimiters | None = None
    options: list[str] = []
    ttl: str = ""


class GoTemplate(Inline):
    language = "go"
    extra, module = "gotemplate", "gotpl"

    def __init__(self, given: Json | None, code: Code | None) -> None:
        written = read(given, _Input) if given else _Input(api_version="", kind="")
        self._ttl, self._key = duration(written.ttl), ""
        self._files = {name: f"{code.files[name]}\n---\n" for name in code.entries} if code else {}
        if self._files:
            self.source = "".join(self._files.values())
        elif written.source == "FileSystem":
            raise Unrunnable("it has neither source: Inline nor a fileSystem.dirPath that is here")
        elif written.source == "Environment":
            self._key = need(written.environment, "environment.key").key
        else:
            inline = need(written.inline, "inline.template")
            text = inline.template or "\n---\n".join(inline.templates)
            self.source = need(text or None, "inline.template")
        self.options: dict[str, Any] = {"delimiters": ["{{", "}}"], "missing_key": "default"}
        if written.delims and written.delims.left and written.delims.right:
            self.options["delimiters"] = [written.delims.left, written.delims.right]
        for option in written.options:
            if not (found := _OPTION.fullmatch(option)):
                raise Mistake(f'the option "{option}" is not missingkey=default, zero or error')
            self.options["missing_key"] = found[1].replace("invalid", "default")

    def check(self) -> None:
        try:
            super().check()
        except Mistake as mistake:
            raise Mistake(self._placed(str(mistake))) from None

    def run(self, request: Request, seconds: float) -> Response:
        try:
            return self._run(request, seconds)
        except Fail as failure:
            raise Fail(self._placed(str(failure))) from None

    def _placed(self, message: str) -> str:
        """With the file's own line, where the template is several files joined."""
        if found := _LINE.match(message):
            line = int(found[1])
            for name, text in self._files.items():
                if line <= text.count("\n"):
                    return f"line {line} of {name}{message[found.end() :]}"
                line -= text.count("\n")
        return message

    def _run(self, request: Request, seconds: float) -> Response:
        source = get(request.context, (ENVIRONMENT, self._key)) if self._key else self.source
        if not isinstance(source, str):
            raise Fail(f'the environment has no template under "{self._key}"')
        job = Job("go", "run", source, self.options, request)
        output = Output(request, _PREFIX, self._ttl)
        for line, document in workers.run(job, seconds):
            try:
                _add(output, document)
            except Fail as failure:
                locate = Job("go", "locate", source, self.options | {"line": line}, request)
                raise Fail(f"{workers.run(locate, seconds)}: {failure}") from None
        if request.required_resources:
            found = msgspec.to_builtins(request.required_resources)
            earlier = request.context.get(_REQUIRED)
            found = earlier | found if isinstance(earlier, dict) else found
            output.response.context = output.response.context | {_REQUIRED: found}
        return output.response


def _add(output: Output, document: Any) -> None:
    if not isinstance(document, dict):
        raise Fail("this document is not an object")
    name, kind = output.take_name(document), document.get("kind")
    if document.get("apiVersion") == _SPECIAL:
        _add_special(output, document)
    elif name is not None:
        output.add_child(name, document)
    elif output.is_composite(document):
        output.add_status(document)
    else:
        raise Fail(
            f"this {kind or 'document'} needs the annotation {_PREFIX}/composition-resource-name"
        )


def _add_special(output: Output, document: Json) -> None:
    match document.get("kind"):
        case "CompositeConnectionDetails":
            output.add_connection_details(document)
        case "Context":
            output.add_context(document)
        case "ExtraResources":
            output.add_requirements(document)
        case "ClaimConditions":
            for condition in field(document, "conditions", list[Condition]):
                output.add_condition(condition)
        case other:
            raise Fail(
                f"{_SPECIAL} has no kind {other}; it has CompositeConnectionDetails, Context, "
                "ExtraResources and ClaimConditions"
            )
