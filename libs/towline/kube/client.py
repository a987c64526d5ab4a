"""The verbs of the Kubernetes API, on any kind."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec import Raw

from towline.kube.discovery import APIResource, Discovery
from towline.kube.errors import ApiError, NoRoute
from towline.kube.transport import JSON, Transport
from towline.protocol import marks
from towline.protocol.nesting import decode_envelope, truncate
from towline.protocol.objects import RawObject, read_object

_PAGE = 500
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class _ListMeta(msgspec.Struct):
    resource_version: str = msgspec.field(name="resourceVersion", default="")
    more: str = msgspec.field(name="continue", default="")


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[Raw] | None = None


_page = msgspec.json.Decoder(Page)


class Client:
    """One controller's view of the API. With `dry_run`, nothing that it sends is stored."""

    def __init__(
        self,
        transport: Transport,
        discovery: Discovery | None = None,
        controller: str = "",
        *,
        dry_run: bool = False,
    ) -> None:
        self.transport = transport
        self.discovery = discovery or Discovery(transport)
        self.resolve = self.discovery.resolve
        self.resolve_any = self.discovery.resolve_any
        self.dry_run = dry_run
        self._controller = controller
        self._dry = "&dryRun=All" if dry_run else ""

    def for_controller(self, controller: str, *, dry_run: bool = False) -> "Client":
        return Client(self.transport, self.discovery, controller, dry_run=dry_run)

    async def raw(self, path: str) -> bytes:
        return truncate(await self.transport.request(self._controller, "get", "GET", path))

    async def read(self, kind: APIResource, namespace: str, name: str) -> bytes | None:
        """An object whole, with its managedFields. None if it is absent."""
        try:
            return await self._send(kind, "get", "GET", kind.path(namespace, name))
        except ApiError as error:
            if error.absent and error.status == 404:
                return None
            raise

    async def get(self, kind: APIResource, namespace: str, name: str) -> RawObject | None:
        body = await self.read(kind, namespace, name)
        return None if body is None else read_object(body, kind.api_version, kind.kind)

    async def pages(
        self,
        kind: APIResource,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        size: int = _PAGE,
    ) -> AsyncGenerator[Page]:
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": size}
        accept = _METADATA.format("List") if metadata_only else JSON
        while True:
            target = f"{kind.path(namespace)}?{_encode(query)}"
            page = decode_envelope(
                _page.decode, await self._send(kind, "list", "GET", target, accept=accept)
            )
            yield page
            if not page.metadata.more:
                return
            query["continue"] = page.metadata.more

    async def objects(
        self,
        kind: APIResource,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
    ) -> AsyncIterator[RawObject]:
        pages = self.pages(
            kind, namespace, labels=labels, fields=fields, metadata_only=metadata_only
        )
        async for page in pages:
            for item in page.items or ():
                yield read_object(item, kind.api_version, kind.kind)

    def watch(
        self,
        kind: APIResource,
        namespace: str,
        since: str,
        seconds: int,
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
    ) -> contextlib.aclosing[AsyncGenerator[list[bytes]]]:
        """The server ends it after `seconds`, so one that stays silent for longer is dead."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": seconds,
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        target = f"{kind.path(namespace)}?{_encode(query)}"
        accept = _METADATA.format("") if metadata_only else JSON
        silence = seconds + min(seconds, 5)
        return contextlib.aclosing(self.transport.lines(self._controller, target, accept, silence))

    async def apply(
        self,
        kind: APIResource,
        namespace: str,
        name: str,
        manifest: Mapping[str, Any],
        *,
        manager: str = marks.MANAGER,
        subresource: str = "",
    ) -> bytes:
        """A forced server-side apply. Its preconditions are in the manifest's metadata."""
        path = kind.path(namespace, name) + (subresource and f"/{subresource}")
        # An apply refuses an unknown field at any setting. The default would only parse the body
        # again to warn of repeated keys, which is a tenth of the server's work.
        target = f"{path}?fieldManager={manager}&force=true&fieldValidation=Ignore{self._dry}"
        body = _for_yaml_reader(msgspec.json.encode(manifest))
        return await self._send(
            kind, "apply", "PATCH", target, body, "application/apply-patch+yaml"
        )

    async def patch(
        self,
        kind: APIResource,
        namespace: str,
        name: str,
        patch: Mapping[str, Any],
        *,
        subresource: str = "",
    ) -> bytes:
        """A JSON merge patch, which never creates."""
        path = kind.path(namespace, name) + (subresource and f"/{subresource}")
        target = f"{path}?fieldManager={marks.EDIT_MANAGER}{self._dry}"
        body = msgspec.json.encode(patch)
        return await self._send(
            kind, "patch", "PATCH", target, body, "application/merge-patch+json"
        )

    async def json_patch(
        self,
        kind: APIResource,
        namespace: str,
        name: str,
        changes: Sequence[Mapping[str, Any]],
        *,
        manager: str,
    ) -> bytes:
        target = f"{kind.path(namespace, name)}?fieldManager={manager}{self._dry}"
        body = msgspec.json.encode(changes)
        return await self._send(kind, "patch", "PATCH", target, body, "application/json-patch+json")

    async def create(
        self,
        kind: APIResource,
        namespace: str,
        manifest: Mapping[str, Any],
        *,
        dry_run: bool = False,
    ) -> bytes:
        dry = "&dryRun=All" if dry_run else self._dry
        target = f"{kind.path(namespace)}?fieldManager={marks.EDIT_MANAGER}{dry}"
        return await self._send(kind, "create", "POST", target, msgspec.json.encode(manifest))

    async def delete(
        self,
        kind: APIResource,
        namespace: str,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        propagation: str = "Background",
    ) -> None:
        """The propagation is always sent: a Job's default would orphan its Pods."""
        options = {
            "propagationPolicy": propagation,
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
            "dryRun": ["All"] if self.dry_run else [],
        }
        path = kind.path(namespace, name)
        await self._send(kind, "delete", "DELETE", path, msgspec.json.encode(options))

    async def _send(
        self,
        kind: APIResource,
        verb: str,
        method: str,
        target: str,
        body: bytes | None = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> bytes:
        try:
            answer = await self.transport.request(
                self._controller, verb, method, target, body, content_type, accept
            )
        except NoRoute:
            await self.discovery.confirm(kind.api_version, kind.kind)  # which may know why
            raise
        return answer if verb == "list" else truncate(answer)


def _encode(query: Mapping[str, object]) -> str:
    return urlencode({key: value for key, value in query.items() if value})


_NOT_YAML = {
    code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFFFE, 0xFFFF)
}


def _for_yaml_reader(json: bytes) -> bytes:
    """An apply is read as YAML, which refuses or folds some characters that JSON leaves bare."""
    if json.isascii() and b"\x7f" not in json:
        return json
    return json.decode().translate(_NOT_YAML).encode()
