"""Putting an operator's CRDs and Controllers into a cluster, and taking the Controllers out."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

import msgspec

from towline import targets
from towline.authoring.resource import decode_resource
from towline.features.rollout.start import installed_note
from towline.generate import install
from towline.generate.install import Json
from towline.k8s.readiness import readiness
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.kube.webhooks import CRDS
from towline.operators.operator import Operator
from towline.operators.webhooks import Webhooks
from towline.protocol import marks
from towline.protocol.controller import (
    ANYWHERE,
    API_VERSION,
    ControllerResource,
    ControllerSpec,
    share_parents,
)
from towline.protocol.errors import TowlineError
from towline.protocol.objects import read_meta
from towline.protocol.rollout import EVERY_RELEASE, ReleaseStatus
from towline.protocol.settings import Settings
from towline_services.admin import data_loss, finalizers, migration
from towline_services.admin import webhook_installation as hooks
from towline_services.admin.parents import installed_controllers

_MANAGER = "towline-install"
_NAMESPACES = APIResource("v1", "Namespace", "namespaces", False)
_CONTROLLERS = APIResource(API_VERSION, "Controller", "controllers", True)
_ESTABLISH_SECONDS = 60


class Installation:
    def __init__(self, client: Client, settings: Settings, say: Callable[[str], None]) -> None:
        self._client = client
        self._settings = settings
        self._namespace = settings.namespace
        self._revision = settings.revision
        self._say = say

    async def install(
        self,
        operators: Sequence[Operator],
        *,
        take_over_crds: bool = False,
        allow_data_loss: bool = False,
        unguarded: bool = False,
        tidy: bool = False,
        serve: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`tidy` uninstalls the Controllers that these operators no longer have. If
        `unguarded`, no release of theirs is held or paced.

        `serve` starts to answer their webhooks. It is called once there is a certificate, and
        before the API server is told of them.
        """
        client, webhooks = self._client, Webhooks(operators)
        endpoint = None
        if webhooks:
            endpoint = await hooks.find_endpoint(client, self._settings, webhooks.name)
        definitions = [*install.towline_crds(), *install.operator_crds(operators, endpoint)]
        wanted = install.controllers(operators, self._namespace, self._revision)
        names = {each["metadata"]["name"] for each in wanted}
        installed = {each.metadata.name: each for each in await self.controllers()}
        others = [each for name, each in installed.items() if name not in names]
        stale = [c for c in others if c.spec.operator in {each.name for each in operators}]
        if tidy:
            await self.uninstall([each.metadata.name for each in stale])
        else:
            _refuse_rivals(wanted, others)
        if not take_over_crds:
            await asyncio.gather(*map(self._refuse_foreign, definitions))
        losses = await asyncio.gather(*(data_loss.find(client, each) for each in definitions))
        if not unguarded:
            self._weigh([said for each in losses for said in each.messages], allow_data_loss)
        builds = {program.name: program.build for program in targets.programs(list(operators))}
        for controller in wanted:
            name = controller["metadata"]["name"]
            notes = controller["metadata"].setdefault("annotations", {})
            notes[marks.INSTALLED] = installed_note(installed.get(name), builds[name])
            if unguarded:
                notes |= dict.fromkeys((marks.APPROVE, marks.ALLOW_DATA_LOSS), EVERY_RELEASE)
            elif allow_data_loss:
                release = ReleaseStatus(revision=self._revision, build=builds[name], number=1)
                notes[marks.ALLOW_DATA_LOSS] = release.name

        if endpoint:
            configured = await hooks.wanted_configurations(client, webhooks, endpoint, definitions)
            await hooks.remove_dropped_hooks(client, configured)
        else:  # an earlier release's would go on calling a renderer that no longer listens
            with tolerating(403):
                await hooks.remove_configurations(
                    client, self._namespace, webhooks.operators, self._say
                )
        if await self._client.read(_NAMESPACES, "", self._namespace) is None:
            await self._apply(_NAMESPACES, install.namespace(self._namespace))
        if endpoint and serve:
            await hooks.issue(client, self._settings, webhooks, endpoint, self._say)
            await serve()
        for definition, lost in zip(definitions, losses, strict=True):
            await self._apply(CRDS, data_loss.with_versions(definition, lost.versions))
        if any(each.versions for each in losses):
            if not await migration.migrate(client, operators, self._say):
                raise TowlineError("a version can't be dropped until every object is rewritten")
            for definition in definitions:
                await self._apply(CRDS, definition)
        if endpoint:
            for pair in configured:
                await self._apply(*pair)
            await hooks.issue(client, self._settings, webhooks, endpoint, self._say)
        await asyncio.gather(*(self._established(d["metadata"]["name"]) for d in definitions))
        for controller in wanted:
            if earlier := installed.get(controller["metadata"]["name"]):
                await self._remember_namespaces(earlier, controller)
            await self._apply(_CONTROLLERS, controller)
        await self._warn_of_finalizers(names)
        for each in () if tidy else stale:
            self._say(
                f"Controller {each.metadata.name} is no longer in the operator; remove it with "
                f"`towline uninstall --controller {each.metadata.name}`"
            )

    async def uninstall(
        self, names: Sequence[str], known: Mapping[str, ControllerSpec] | None = None
    ) -> None:
        """`known` lets an uninstall that was cut short finish, though its Controllers are gone."""
        installed = {each.metadata.name: each.spec for each in await self.controllers()}
        specs = {**(known or {}), **installed}
        for name in installed.keys() & set(names):
            with tolerating(404):
                await self._client.delete(_CONTROLLERS, self._namespace, name)
            self._say(f"Controller {name} removed")
        if installed.keys() & set(names):
            await asyncio.sleep(1)  # for a write that an applier had already begun
        others = await installed_controllers(self._client, self._namespace) or []
        for name in names:
            await finalizers.remove_inputs(self._client, name, self._namespace)
            if removed := await finalizers.remove(self._client, name, specs.get(name), others):
                self._say(f"finalizer {marks.finalizer(name)} released on {removed} parents")
            elif name not in specs:
                raise TowlineError(
                    f'there is no Controller "{name}" in {self._namespace}, '
                    "and no object has its finalizer"
                )

    async def controllers(self) -> list[ControllerResource]:
        with tolerating(404):
            listed = self._client.objects(_CONTROLLERS, self._namespace)
            return [decode_resource(each.body, ControllerResource) async for each in listed]
        return []

    def _weigh(self, losses: Sequence[str], allowed: bool) -> None:
        if losses and not allowed:
            raise TowlineError(
                f"{'; '.join(losses)}. Nothing was installed; to lose that, add --allow-data-loss"
            )
        for loss in losses:
            self._say(f"allowed: {loss}")

    async def _remember_namespaces(self, installed: ControllerResource, manifest: Json) -> None:
        """A status-patcher that is down would not record where finalizers may be."""
        known = set(installed.status.namespaces if installed.status else ())
        served = set(installed.spec.namespaces or [ANYWHERE])
        if not served <= known | set(manifest["spec"].get("namespaces") or served):
            patch = {"status": {"namespaces": sorted(known | served)}}
            with tolerating(403, 404):
                await self._client.patch(
                    _CONTROLLERS,
                    self._namespace,
                    installed.metadata.name,
                    patch,
                    subresource="status",
                )

    async def _warn_of_finalizers(self, names: Collection[str]) -> None:
        everyone = await installed_controllers(self._client, self._namespace) or []
        ours = [c for c in everyone if c.metadata.namespace == self._namespace]
        for spec in {c.spec.parent.key: c.spec for c in ours if c.metadata.name in names}.values():
            with tolerating(403):
                for warning in await finalizers.survey(self._client, spec, everyone):
                    self._say(warning)

    async def _refuse_foreign(self, definition: Json) -> None:
        name = definition["metadata"]["name"]
        found = await self._client.read(CRDS, "", name)
        if found is not None and read_meta(found).labels.get(install.MANAGED_BY) != "towline":
            raise TowlineError(
                f"the CRD {name} was not installed by Towline, so something else may be serving "
                "it; stop that, then run `towline install --take-over-crds`"
            )

    async def _apply(self, kind: APIResource, manifest: Json) -> None:
        name = manifest["metadata"]["name"]
        try:
            await self._client.apply(kind, self._namespace, name, manifest, manager=_MANAGER)
        except ApiError as error:
            raise TowlineError(f"cannot apply the {kind.kind} {name}: {error}") from None
        self._say(f"{kind.kind} {name} applied")

    async def _established(self, name: str) -> None:
        for _ in range(_ESTABLISH_SECONDS * 20):
            state = readiness(msgspec.json.decode(await self._client.raw(CRDS.path("", name))))
            if state.state != "Progressing":
                break
            await asyncio.sleep(0.05)
        if state.state != "Ready":
            raise TowlineError(f"the CRD {name} is not being served: {state.message}")


def _refuse_rivals(wanted: Sequence[Json], others: Sequence[ControllerResource]) -> None:
    for manifest in wanted:
        spec = msgspec.convert(manifest["spec"], ControllerSpec)
        for other in others:
            if share_parents(spec, other.spec):
                raise TowlineError(
                    f'the Controller "{other.metadata.name}" already serves these '
                    f"{spec.parent.kind} objects; remove it with `towline uninstall --controller "
                    f"{other.metadata.name}`, or keep the two apart with namespaces or selectors"
                )
