"""Watches one Secret and each caBundle by name, and takes the step that is due. It needs no bus.

Every write carries the resourceVersion that it was decided on, so any number may run at once.
"""

import asyncio
import base64
import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from towline.generate.install import OPERATOR
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.kube.informer import Informers, Stream
from towline.kube.webhooks import CONFIGURATION_KINDS, CRDS, disown, edit
from towline.protocol.objects import RawObject
from towline.protocol.settings import Settings
from towline.protocol.webhooks import Endpoint
from towline.telemetry import metrics
from towline.telemetry.logs import ThrottledLog
from towline.webhooks import certificates
from towline_services.issuer.storage import SECRETS, read_secret, write_files, write_secret

Json = dict[str, Any]

_log = logging.getLogger("towline.issuer")

_RACES = 5


class Issuer:
    controller = ""

    def __init__(
        self,
        client: Client,
        settings: Settings,
        endpoint: Endpoint,
        crds: Sequence[str],
        say: Callable[[str], None] = _log.info,
    ) -> None:
        self._say = say
        self._client = client
        self._endpoint = endpoint
        self._lifetime = settings.webhook_cert_seconds
        self._folder = Path(settings.webhook_certs) if settings.webhook_certs else None
        self._trusting = [(kind, endpoint.configuration) for kind in CONFIGURATION_KINDS]
        self._trusting += [(CRDS, name) for name in crds]
        self._trusted = (b"", 0.0)
        """The ca.crt that every caBundle was last seen to be, and since when."""
        self._wake = asyncio.Event()
        self._pause = 0.0
        self._error_log = ThrottledLog(_log)
        self.problem = "it has not read its certificate yet"

    async def run(self, informers: Informers) -> None:
        for kind, name in [(SECRETS, self._endpoint.service), *self._trusting]:
            where = self._endpoint.namespace if kind.namespaced else ""
            informers.listen(Stream(kind.api_version, kind.kind, where, name=name), self)
        while True:
            self._wake.clear()
            try:
                await self.sync()
            except (ApiError, OSError) as error:
                self.problem = f"cannot keep the webhook certificate current: {error}"
                self._error_log.set(self.problem)
            else:
                self.problem = ""
                self._error_log.clear("the webhook certificate is current")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2 if self.problem else self._pause):
                    await self._wake.wait()
            await asyncio.sleep(0.05)  # whoever undoes a caBundle in a loop is not raced

    async def sync(self) -> None:
        for _ in range(_RACES):
            with tolerating(409):
                return await self._sync()
        return await self._sync()

    async def _sync(self) -> None:
        endpoint = self._endpoint
        files, version = await read_secret(self._client, endpoint.namespace, endpoint.service)
        found = [(kind, await self._read(kind, name)) for kind, name in self._trusting]
        holders = [(kind, each) for kind, each in found if each is not None]
        bundles = [bundle for _, each in holders for _, bundle in _bundles(each, endpoint)]

        known, since = self._trusted
        everywhere = known == files.get("ca.crt") and all(each == known for each in bundles)
        wanted = certificates.advance(
            files,
            endpoint.host,
            time.time(),
            self._lifetime,
            trusted_for=time.monotonic() - since if everywhere else 0,
            in_use=bundles,
        )
        if wanted != files:
            name, labels = endpoint.service, {OPERATOR: endpoint.name}
            await write_secret(self._client, endpoint.namespace, name, wanted, version, labels)
            if wanted["tls.crt"] != files.get("tls.crt"):
                self._say(f"issued a certificate for {endpoint.host}")
        for kind, each in holders:
            await self._trust(kind, each, wanted["ca.crt"])
        if not everywhere or known != wanted["ca.crt"]:
            self._trusted = (wanted["ca.crt"], time.monotonic())
        # No watch says when the next certificate has been trusted for long enough.
        self._pause = min(self._lifetime / 20, 10 if "next.crt" in wanted else 600)
        if self._folder is not None:
            # Outside a cluster, in place of the kubelet.
            write_files(self._folder, {name: wanted[name] for name in ("tls.key", "tls.crt")})
        metrics.CERTIFICATE_EXPIRY.labels(endpoint.name).set(certificates.expiry(wanted))

    async def _read(self, kind: APIResource, name: str) -> Json | None:
        body = await self._client.read(kind, self._endpoint.namespace, name)
        return None if body is None else msgspec.json.decode(body, type=Json)

    async def _trust(self, kind: APIResource, holder: Json, bundle: bytes) -> None:
        value = base64.b64encode(bundle).decode()
        stale = [path for path, held in _bundles(holder, self._endpoint) if held != bundle]
        if stale:
            changes = [{"op": "add", "path": f"{path}/caBundle", "value": value} for path in stale]
            holder = await edit(self._client, kind, holder, changes)
        if kind is CRDS:
            await disown(self._client, holder)

    # As an informer's listener, it only wakes: `sync` reads for itself.

    def put(self, stored: RawObject) -> None:
        self._wake.set()

    def listed(self) -> None:
        self._wake.set()

    remove = put

    def listing(self, kind: APIResource) -> None: ...
    def watching(self) -> None: ...
    def outside(self, stored: RawObject) -> None: ...
    def failed(self, error: ApiError) -> None: ...


def _bundles(holder: Json, endpoint: Endpoint) -> Iterator[tuple[str, bytes]]:
    """Each clientConfig that leads to this endpoint: its path, and its caBundle."""
    configs = {
        f"/webhooks/{index}/clientConfig": each["clientConfig"]
        for index, each in enumerate(holder.get("webhooks") or ())
    }
    if webhook := holder.get("spec", {}).get("conversion", {}).get("webhook"):
        configs["/spec/conversion/webhook/clientConfig"] = webhook["clientConfig"]
    for path, config in configs.items():
        if endpoint.is_behind(config):
            yield path, base64.b64decode(config.get("caBundle", ""))
