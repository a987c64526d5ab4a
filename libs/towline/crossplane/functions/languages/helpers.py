"""The functions that a Go template may call: Sprig's, and function-go-templating's own."""

import base64
import random
from collections.abc import Callable
from typing import Any

import gotpl
from gotpl.funcs import sprig
from gotpl.funcs.sprig._values import NilSlice

from towline.crossplane.functions.languages import goyaml
from towline.crossplane.functions.languages.conformance import NilMap, mended
from towline.engine.fieldpath import get
from towline.k8s.readiness import condition

_SPRIG = sprig.text_func_map()
_IN_CONTEXT = "apiextensions.crossplane.io/extra-resources"
_WITHHELD = ("env", "expandenv", "getHostByName")
"""The real function lacks the first two. The third would make a render wait on the network."""


class _Condition(dict[str, Any]):
    """A Go struct: its fields start with capitals, and are "" if they are not set."""

    def __gotemplate_lookup__(self, name: str) -> Any:
        return self.get(name[0].lower() + name[1:], 0 if name == "ObservedGeneration" else "")


def _condition(type_: str, resource: object) -> _Condition:
    status = get(resource, "resource.status") or get(resource, "status")
    found = condition(status if isinstance(status, dict) else {}, type_)
    return _Condition(found or {"type": type_, "status": "Unknown"})


def _credential_data(request: object, name: str) -> dict[str, bytes]:
    data = get(request, ("credentials", name, "credentialData", "data"), {})
    return {key: base64.b64decode(value) for key, value in data.items()} or NilMap()


def _include(context: gotpl.RenderContext, name: str, data: object) -> str:
    return context.render_template(name, data)


def _as_int64(name_of: Callable[..., object]) -> Callable[[object], object]:
    """Python has one integer, where Go has int for a literal and int64 for the request's."""
    return lambda value: "int64" if type(value) is int else name_of(value)


def _any_integer(check: Callable[..., object]) -> Callable[[str, object], object]:
    return lambda name, value: check("int" if name == "int64" else name, value)


_FUNCTIONS: dict[str, Callable[..., object]] = {
    **{name: function for name, function in _SPRIG.items() if name not in _WITHHELD},
    **{name: _as_int64(_SPRIG[name]) for name in ("kindOf", "typeOf")},
    **{name: _any_integer(_SPRIG[name]) for name in ("kindIs", "typeIs", "typeIsLike")},
    "include": gotpl.ContextFunction(_include),
    "toYaml": goyaml.dump,
    "fromYaml": goyaml.load,
    "randomChoice": lambda *choices: random.choice(choices),
    "setResourceNameAnnotation": lambda name: (
        f"gotemplating.fn.crossplane.io/composition-resource-name: {name}"
    ),
    "getResourceCondition": _condition,
    "getCredentialData": _credential_data,
    "getCompositeResource": lambda request: get(request, "observed.composite.resource", NilMap()),
    "getComposedResource": lambda request, name: get(
        request, ("observed", "resources", name, "resource"), NilMap()
    ),
    "getComposedConnectionDetails": lambda request, name: get(
        request, ("observed", "resources", name, "connectionDetails"), NilMap()
    ),
    "getExtraResources": lambda request, name: get(
        request, ("requiredResources", name, "items"), NilSlice()
    ),
    "getExtraResourcesFromContext": lambda request, name: get(
        request,
        ("context", _IN_CONTEXT, name, "items"),
        NilSlice(),
    ),
}
FUNCTIONS = mended(_FUNCTIONS)
