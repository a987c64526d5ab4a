"""From what a `related` function returned to the objects that it names."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from towline.authoring.selector import Selector
from towline.authoring.signals import Fail
from towline.engine.errors import Explained
from towline.engine.manifest import drain
from towline.engine.render import Render
from towline.engine.snapshot import NotLookedUp
from towline.operators.nodes import Node
from towline.protocol.controller import ANYWHERE
from towline.protocol.messages import RelatedQuery


class Found(NamedTuple):
    objects: list[dict[str, Any]] = []
    absent: str = ""
    """What was named, but not found."""
    queries: list[RelatedQuery] = []


def queries(render: Render, node: Node, returned: Any) -> list[RelatedQuery]:
    if returned is None and not node.optional:
        raise Explained('it returned None; if it may, add "| None" to its return annotation')
    several = returned is not None and not isinstance(returned, str)
    if several and not node.many:
        raise Explained(
            f"it returned {type(returned).__name__}; return a name, "
            "or annotate it -> list[str] or -> Selector"
        )
    home, elsewhere = render.change.parent.namespace, render.spec.related_namespaces or ()
    asked = []
    for which in [returned] if isinstance(returned, str | Selector) else drain(returned or ()):
        namespace = which.namespace if isinstance(which, Selector) else ""
        if not isinstance(which, Selector):
            namespace, _, which = str(which).rpartition("/")
        if home and namespace not in ("", home, *elsewhere) and ANYWHERE not in elsewhere:
            raise Fail(
                f"only a cluster-scoped parent may look in the namespace {namespace!r}, "
                "unless the controller's related_namespaces has it"
            )
        asked.append(
            render.query(node.api_version, node.kind, which, namespace, node.metadata_only)
        )
    return asked


def find(render: Render, asked: Iterable[RelatedQuery]) -> Found:
    objects, absent, unknown = [], "", None
    for query in (asked := list(asked)):
        try:
            answer = render.answer(query)
        except NotLookedUp as error:
            unknown = error  # go on, so that one round trip brings them all
            continue
        objects += answer
        if not answer and query.name:
            absent = absent or f'{query.kind} "{query.name}" does not exist yet'
    if unknown is not None:
        raise unknown
    return Found(objects, absent, asked)
