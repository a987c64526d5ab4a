"""function-kcl, for programs that are inline or in the repository."""

import copy
from typing import Any, Literal

import msgspec

from towline.authoring.signals import Fail
from towline.crossplane.decode import Json, Mistake, Part, need, read
from towline.crossplane.functions import messages, workers
from towline.crossplane.functions.inline import Inline, Input, duration
from towline.crossplane.functions.kcl_strings import undedented
from towline.crossplane.functions.messages import Message, Request, Resource, Response
from towline.crossplane.functions.output import TARGETS, Condition, Output, Target, field
from towline.crossplane.functions.worker import Job
from towline.crossplane.sources.code import Code, Unrunnable
from towline.crossplane.sources.kcl import is_location
from towline.engine.fieldpath import get

_PREFIX = "krm.kcl.dev"
_SPECIAL = f"meta.{_PREFIX}/v1alpha1"
_NO_INPUT: Json = {"apiVersion": f"{_PREFIX}/v1alpha1", "kind": "KCLInput"}
_READY = {messages.READY[True]: "True", messages.READY[False]: "False"}


class _Config(Part):
    arguments: list[str] = []
    overrides: list[str] = []
    path_selectors: list[str] = []
    settings: list[str] = []
    vendor: bool = False
    sort_keys: bool = False
    show_hidden: bool = False
    disable_none: bool = False
    debug: bool = False
    strict_range_check: bool = False


class _Base(Part):
    name: str
    base: Json


class _Spec(Part):
    source: str = ""
    target: Literal["", "Default", "Resources", "PatchDesired", "PatchResources", "XR"] = ""
    params: Json = {}
    config: _Config | None = None
    resources: list[_Base] = []
    dependencies: str = ""
    credentials: Json = {}
    ttl: str = ""


class _Input(Input):
    spec: _Spec


class _TargetedCondition(Message):
    condition: Condition
    target: Target = "Composite"
    force: bool = False


class _Event(Message):
    message: str
    type: Literal["Normal", "Warning"] = "Normal"
    reason: str = ""


class _TargetedEvent(Message):
    event: _Event
    target: Target = "Composite"


class Kcl(Inline):
    language = "kcl"
    extra, module = "kcl", "kcl_lib"

    def __init__(self, given: Json | None, code: Code | None, *, dedents: bool = False) -> None:
        """`dedents` is for a function-kcl that is known to dedent triple-quoted strings."""
        if get(given, "spec.config.settings"):
            raise Unrunnable("it has settings files")
        self._given = (given or _NO_INPUT) | {"spec": get(given, "spec", {})}
        self._spec = read(self._given, _Input).spec
        self._ttl = duration(self._spec.ttl)
        self.options: dict[str, Any] = msgspec.structs.asdict(self._spec.config or _Config())
        code, prepared = code or Code("kcl", {}), str if dedents else undedented
        if not code.entries:
            if is_location(self._spec.source):
                raise Unrunnable("its source is not inline")
            self.source = prepared(need(self._spec.source or None, "spec.source"))
        files = {k: prepared(text) if k.endswith(".k") else text for k, text in code.files.items()}
        self.options |= {
            "folder": self._write(files) if files else "",
            "entries": code.entries,
            "packages": code.packages,
            "resource_list": any("resource_list" in t for t in (self.source, *files.values())),
        }
        if bad := [each for each in self.options["arguments"] if "=" not in each]:
            raise Mistake(f'the argument "{bad[0]}" is not NAME=VALUE')
        if self._spec.target == "PatchResources":
            need(self._spec.resources or None, "spec.resources")

    def run(self, request: Request, seconds: float) -> Response:
        output = Output(request, _PREFIX, self._ttl)
        data = {"input": self._given, "params": self._spec.params | _params(request, output)}
        items = workers.run(Job("kcl", "run", self.source, self.options, data), seconds)
        if self._spec.target == "PatchResources":
            for each in self._spec.resources:
                output.add_child(each.name, copy.deepcopy(each.base))
        named: set[str] = set()
        for number, item in enumerate(items, 1):
            try:
                if not isinstance(item, dict | None):
                    raise Fail("it is not an object")
                if item:
                    self._add(output, item, named)
            except Fail as failure:
                raise Fail(f"item {number}: {failure}") from None
        return output.response

    def _add(self, output: Output, item: Json, named: set[str]) -> None:
        target, children = self._spec.target or "Default", output.state.resources
        if target == "XR":
            output.take_readiness(item, output.composite)
            _set_leaves(output.body, item)
        elif target == "Default" and output.is_composite(item):
            output.add_status(item)
        elif target == "Default" and item.get("apiVersion") == _SPECIAL:
            _add_special(output, item)
        elif not isinstance(name := output.take_name(item) or get(item, "metadata.name"), str):
            raise Fail(
                f"it needs metadata.name or the annotation {_PREFIX}/composition-resource-name; "
                "is the program's result called items?"
            )
        elif target in ("PatchDesired", "PatchResources"):
            if name not in children:
                raise Fail(f'nothing called "{name}" is desired, so it can\'t be patched')
            output.take_readiness(item, children[name])
            get(item, "metadata", {}).pop("name", None)
            patch = {key: value for key, value in item.items() if key not in ("apiVersion", "kind")}
            children[name].resource = _set_leaves(children[name].resource, patch)
        elif name in named:
            raise Fail(f'an earlier item is called "{name}" too')
        else:
            named.add(name)
            earlier = children[name].resource if target == "Resources" and name in children else {}
            output.add_child(name, (earlier or {}) | item)


def _params(request: Request, output: Output) -> Json:
    required = {
        name: [{"Resource": each.resource} for each in found.items]
        for name, found in request.required_resources.items()
    }
    return {
        "oxr": (request.observed.composite or Resource()).resource,
        "dxr": output.body,
        "ocds": {
            name: {"Resource": each.resource, "ConnectionDetails": each.connection_details}
            for name, each in request.observed.resources.items()
        },
        "dcds": {
            name: {"Resource": each.resource, "Ready": _READY.get(str(each.ready), "Unspecified")}
            for name, each in request.desired.resources.items()
        },
        "ctx": request.context,
        "extraResources": required,
        "requiredResources": required,
    }


def _set_leaves(target: Any, source: Any) -> Any:
    """Each scalar of `source`, at its own path. So lists are joined by index."""
    if not isinstance(source, dict | list):
        return source
    if isinstance(source, dict):
        into = target if isinstance(target, dict) else {}
        into.update((k, _set_leaves(into.get(k), v)) for k, v in source.items() if _has_leaf(v))
        return into
    earlier = target if isinstance(target, list) else []
    joined = [_set_leaves(get(earlier, (index,)), item) for index, item in enumerate(source)]
    return joined + earlier[len(joined) :]


def _has_leaf(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_leaf, value.values() if isinstance(value, dict) else value))
    return True


def _add_special(output: Output, item: Json) -> None:
    match item.get("kind"):
        case "CompositeConnectionDetails":
            output.add_connection_details(item)
        case "Context":
            output.add_context(item)
        case "ExtraResources" | "RequiredResources":
            output.add_requirements(item)
        case "Conditions":
            for each in field(item, "conditions", list[_TargetedCondition]):
                each.condition.target = each.target
                taken = (other.type for other in output.response.conditions)
                if each.force or each.condition.type not in taken:
                    output.add_condition(each.condition)
        case "Events":
            for targeted in field(item, "events", list[_TargetedEvent]):
                event = targeted.event
                severity = messages.WARNING if event.type == "Warning" else messages.NORMAL
                output.response.results.append(
                    messages.Result(severity, event.message, event.reason, TARGETS[targeted.target])
                )
        case other:
            raise Fail(
                f"{_SPECIAL} has no kind {other}; it has CompositeConnectionDetails, Context, "
                "ExtraResources, RequiredResources, Conditions and Events"
            )
