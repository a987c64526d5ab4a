"""Towline's finalizers as the commands see them: who will remove each, and removing them."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Sequence

from towline.kube.catalog import Catalog
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.protocol import marks, records
from towline.protocol.controller import ANYWHERE, ControllerResource, ControllerSpec
from towline.protocol.names import token
from towline.protocol.objects import RawObject
from towline_services.admin.terminal import count


def warnings(parent: RawObject, controllers: Sequence[ControllerResource]) -> list[str]:
    """About each of its finalizers that the controller which stored it no longer serves."""
    ours = (name for name in parent.meta.finalizers if name.startswith(marks.FINALIZER_PREFIX))
    candidates = [c for c in controllers if c.spec.parent.key == parent.identity.kind_key]
    fates = ((name, _fate(name, parent, candidates)) for name in ours)
    return [f"the finalizer {name} {fate}" for name, fate in fates if fate]


async def survey(
    client: Client, spec: ControllerSpec, controllers: Sequence[ControllerResource]
) -> list[str]:
    """The same, summed up over every object of a controller's kind."""
    found: Counter[tuple[str, str]] = Counter()
    async for _, parent in _objects(client, spec):
        found.update((why, parent.meta.namespace) for why in warnings(parent, controllers))
    return [
        f"warning: on {count(number, spec.parent.kind)}{namespace and ' in '}{namespace}, {why}"
        for (why, namespace), number in sorted(found.items())
    ]


async def remove(
    client: Client, name: str, spec: ControllerSpec | None, others: Sequence[ControllerResource]
) -> int:
    """Remove a controller's finalizer wherever it is. With no `spec`, every kind is searched.

    `others` are the Controllers that remain. Another installation's may have the same name.
    """
    finalizer, removed = marks.finalizer(name), 0
    namesakes = [each.spec for each in others if each.metadata.name == name]
    async for kind, parent in _objects(client, spec):
        meta, key = parent.meta, parent.identity.kind_key
        where = (meta.namespace, meta.name, meta.labels, meta.annotations)
        if not any(each.parent.key == key and each.serves(*where) for each in namesakes):
            removed += await _remove_one(client, kind, parent, finalizer)
    return removed


async def remove_inputs(client: Client, name: str, namespace: str) -> None:
    """The copies that were kept for a controller's finalizers, some of Secrets."""
    kind, label = await client.resolve("v1", "Secret"), f"{marks.CONTROLLER}={token(name)}"
    with tolerating(403):
        async for each in client.objects(kind, namespace, labels=label, metadata_only=True):
            if records.is_saved(each.identity, records.INPUTS):
                with tolerating(404):
                    await client.delete(kind, namespace, each.meta.name)


def _fate(finalizer: str, parent: RawObject, candidates: Sequence[ControllerResource]) -> str:
    meta, name = parent.meta, finalizer.removeprefix(marks.FINALIZER_PREFIX)
    remedy = f"`towline uninstall --controller {name}` releases it"
    makers = [each for each in candidates if marks.finalizer(each.metadata.name) == finalizer]
    if any(each.spec.covers(meta.namespace, meta.name) for each in makers):
        return ""
    for maker in makers:
        if not meta.namespace or {ANYWHERE, meta.namespace} & set(maker.former_namespaces):
            return (
                "is outside its controller's namespaces: it is removed on deletion only while "
                "the services keep their rights there"
            )
    if makers:
        return (
            "is outside its controller's namespaces, where the services have no rights, so it "
            f"holds up a deletion; serve that namespace again, or {remedy}"
        )
    for heir in candidates:
        with contextlib.suppress(ValueError):  # a bad selector, which its own status reports
            serves = heir.spec.serves(meta.namespace, meta.name, meta.labels, meta.annotations)
            if serves and heir.finalizers([finalizer], ()):
                return (
                    f'has no Controller: "{heir.metadata.name}" removes it on deletion, if its '
                    f"applier may patch the parent; otherwise {remedy}"
                )
    return f"has no Controller, so it holds up a deletion; {remedy}"


async def _objects(
    client: Client, spec: ControllerSpec | None
) -> AsyncIterator[tuple[APIResource, RawObject]]:
    """The metadata of whatever we may list."""
    kinds = []
    with tolerating(404):
        if spec is None:
            kinds = await Catalog(client).kinds()
        else:
            kinds = [await client.resolve(spec.parent.api_version, spec.parent.kind)]
    for kind in kinds:
        try:
            async for each in client.objects(kind, metadata_only=True):
                yield kind, each
        except ApiError as error:
            if spec is None and error.status >= 400:
                continue
            if spec is None or error.status != 403 or not spec.namespaces:
                raise
            for namespace in spec.namespaces:
                async for each in client.objects(kind, namespace, metadata_only=True):
                    yield kind, each


async def _remove_one(
    client: Client, kind: APIResource, parent: RawObject | None, finalizer: str
) -> bool:
    while parent is not None and finalizer in parent.meta.finalizers:
        meta = parent.meta
        rest = [each for each in meta.finalizers if each != finalizer]
        patch = {"metadata": {"resourceVersion": meta.resource_version, "finalizers": rest}}
        with tolerating(404, 409):
            await client.patch(kind, meta.namespace, meta.name, patch)
            return True
        parent = await client.get(kind, meta.namespace, meta.name)
    return False
