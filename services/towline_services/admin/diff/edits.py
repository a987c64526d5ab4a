"""`diff -f`: what edited parents would change, down through the parents that are their children."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from towline.documents import Document
from towline.documents.compare import merged
from towline.documents.schema import defaulted, object_schema
from towline.engine.fieldpath import get
from towline.engine.program import Program
from towline.k8s.builtin import GROUPS
from towline.k8s.keys import ObjectKey, group_of, kind_key
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, UnknownKind
from towline.protocol.errors import TowlineError
from towline.protocol.names import is_path_segment
from towline.protocol.objects import RawObject, content_of, read_object
from towline_services.admin.diff.edited import MARKS, Json, as_edited
from towline_services.admin.diff.result import Diff, ObjectDiff, Remark, changed_fields
from towline_services.admin.diff.snapshots import Snapshots
from towline_services.admin.takeover.preview import Preview, object_key
from towline_services.applier.executor import Act

_MAX_DEPTH = 10


@dataclass
class Edits:
    client: Preview
    programs: Sequence[Program]
    snapshots: Callable[[Program], Snapshots]
    dry_run: Callable[[Program, Snapshots, RawObject], Awaitable[list[Act]]]
    """It adds one parent's changes to `found`, and gives the writes behind them."""
    new_crds: Mapping[str, Json]
    """By the key of their kind, those that TARGET changes or adds."""
    found: Diff

    async def compare(self, documents: Sequence[Document], namespace: str | None) -> None:
        """Raises TowlineError unless some are parents, and each of those is well named."""
        parents = [each for each in documents if self._programs_of(_kind_of(each.data))]
        if not parents:
            kinds = ", ".join(sorted({each.spec.parent.key for each in self.programs}))
            raise TowlineError(f"-f was given no parent; this operator serves {kinds}")
        for each in (each for each in documents if each not in parents):
            what = each.data.get("kind", "document")
            self.found.notes.append(Remark("", f"{each.source}: this {what} is left out"))
        located = [await self._locate(each, namespace) for each in parents]
        keys = [key for _, key in located]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise TowlineError(f"-f has {twice} twice")
        for document, (kind, key) in zip(parents, located, strict=True):
            try:
                await self._follow(await self._edit(kind, key, document.data), 0)
            except _Refused as refusal:
                self.found.failures.append(Remark(str(key), f"the edit is refused: {refusal}"))
        # What Towline would then write on a parent that is new is part of its creation.
        changes = self.found.changes
        new = {_name(each) for each in changes if each.verb == "create"}
        changes[:] = [each for each in changes if each.verb != "update" or _name(each) not in new]

    def _programs_of(self, key: str) -> list[Program]:
        return [each for each in self.programs if each.spec.parent.key == key]

    async def _locate(self, document: Document, given: str | None) -> tuple[APIResource, ObjectKey]:
        data, where = document.data, document.source
        served = self._programs_of(_kind_of(data))[0].spec.parent
        if data["apiVersion"] != served.api_version:
            raise TowlineError(f"{where}: write it in {served.api_version}, which TARGET reads")
        name, own = get(data, "metadata.name"), get(data, "metadata.namespace", "")
        if not (isinstance(name, str) and is_path_segment(name)):
            raise TowlineError(f"{where}: it needs a valid metadata.name")
        if not isinstance(own, str) or (own and not is_path_segment(own)):
            raise TowlineError(f"{where}: its metadata.namespace is not valid")
        if not all(isinstance(get(data, ("metadata", each), {}), dict) for each in MARKS):
            raise TowlineError(f"{where}: its labels and its annotations must be maps")
        if own and given and own != given:
            raise TowlineError(f"{where}: it is in the namespace {own}, but -n says {given}")
        try:
            kind = await self.client.resolve(served.api_version, served.kind)
        except UnknownKind:
            raise TowlineError(
                f"{where}: the cluster has no {served.key} yet; `towline render` needs none"
            ) from None
        home = own or given or self.client.transport.default_namespace
        return kind, object_key(kind, home if kind.namespaced else "", name)

    async def _edit(self, kind: APIResource, key: ObjectKey, written: Json) -> RawObject:
        """The API server checks the edit, and adds its defaults and its webhooks' changes."""
        stored = await self.client.read(kind, key.namespace, key.name)
        live: Json = msgspec.json.decode(stored or b"{}")
        bare = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": key.name}}
        edited = as_edited(live or bare, written)
        try:
            if stored is None:
                answer = await self.client.create(kind, key.namespace, edited)
            else:
                changes = _replacing(live, edited)
                answer = await self.client.json_patch(kind, *key[2:], changes, manager="kubectl")
        except ApiError as error:
            if error.passing:
                raise
            # The server may quote a value that it refuses.
            raise _Refused(
                f"status {error.status}" if key.kind_key == "Secret" else error
            ) from None
        after: Json = msgspec.json.decode(answer)
        if crd := self.new_crds.get(key.kind_key):
            after = _under_new_crd(live, merged(content_of(edited), after), crd)
        if group_of(kind.api_version) not in GROUPS:  # a built-in kind drops empty values too
            lost = (each for each in changed_fields(edited, after) if each.after is None)
            unknown = (f"the API server does not know {each.path}, and drops it" for each in lost)
            self.found.notes += [Remark(str(key), each) for each in unknown]
        fields = changed_fields(live, after if stored else edited)
        if fields or stored is None:
            verb = "update" if stored else "create"
            self.found.changes.append(ObjectDiff(verb, *key[1:], fields, str(key)))
        return self._suppose(msgspec.json.encode(after))

    def _suppose(self, body: bytes) -> RawObject:
        head = msgspec.json.decode(body)
        parent = read_object(body, head["apiVersion"], head["kind"])
        self.client.edited[parent.identity] = body
        return parent

    async def _follow(self, parent: RawObject, depth: int) -> None:
        served = False
        for program in self._programs_of(parent.identity.kind_key):
            snapshots = self.snapshots(program)
            await snapshots.load_one(parent)
            for each in snapshots.parents:
                served = True
                for act in await self.dry_run(program, snapshots, each):
                    await self._follow_child(act, depth + 1)
        if not served:
            unserved = "no controller of TARGET would serve it, so its children stay as they are"
            self.found.notes.append(Remark(str(parent.identity), unserved))

    async def _follow_child(self, act: Act, depth: int) -> None:
        if not self._programs_of(act.identity.kind_key):
            return
        if depth > _MAX_DEPTH:
            deep = f"what it does in turn, more than {_MAX_DEPTH} parents deep"
            self.found.unknown.append(Remark(str(act.identity), deep))
            return
        if act.verb in ("delete", "recreate"):
            await self._collect(act.identity)
        if act.after is not None and act.verb != "recreate":
            await self._follow(self._suppose(act.after), depth)

    async def _collect(self, key: ObjectKey) -> None:
        """A parent that is deleted takes its children with it, and they take theirs."""
        held = any(c.held for c in self.found.changes if _name(c) == key[1:])
        for program in self._programs_of(key.kind_key):
            kind = await self.client.resolve(program.spec.parent.api_version, key.kind)
            if (parent := await self.client.get(kind, *key[2:])) is None:
                return
            snapshots = self.snapshots(program)
            await snapshots.load_one(parent)
            for child in snapshots.children(parent).values():
                gone = ObjectDiff("delete", *child.identity[1:], [], str(key), child.slot, held)
                if not child.keep and gone not in self.found.changes:
                    self.found.changes.append(gone)
                    await self._collect(child.identity)


class _Refused(Exception):
    """The API server would not take an edit."""


def _name(change: ObjectDiff) -> tuple[str, str, str]:
    return change.kind, change.namespace, change.name


def _kind_of(data: Json) -> str:
    return kind_key(str(data.get("apiVersion", "")), str(data.get("kind", "")))


def _replacing(live: Json, edited: Json) -> list[Json]:
    """A JSON patch from one to the other."""

    def path(key: str) -> str:
        return "/" + key.replace("~", "~0").replace("/", "~1")

    values = {path(key): value for key, value in content_of(edited).items()}
    values |= {f"/metadata/{key}": edited["metadata"].get(key, {}) for key in MARKS}
    gone = [{"op": "remove", "path": path(key)} for key in content_of(live) if key not in edited]
    return [*gone, *({"op": "add", "path": at, "value": value} for at, value in values.items())]


def _under_new_crd(live: Json, after: Json, crd: Json) -> Json:
    """`after` has the fields that the installed CRD drops. Those that TARGET's knows count too."""
    if schema := object_schema(crd, after["apiVersion"]):
        after = defaulted(after, schema, prune=True)
        if live and content_of(after) != content_of(defaulted(live, schema, prune=True)):
            after["metadata"]["generation"] = live["metadata"].get("generation", 0) + 1
    return after
