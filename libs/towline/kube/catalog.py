"""Finding a kind by any name that kubectl takes: `deploy`, `webapps.example.com`."""

import asyncio
import contextlib
import difflib
from collections.abc import Collection

import msgspec

from towline.k8s.keys import group_of, kind_key
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError
from towline.protocol.errors import TowlineError


class Catalog:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._kinds: dict[str, list[APIResource]] = {}

    async def find(self, name: str, preferred: Collection[str] = ()) -> APIResource:
        """Of several kinds with that name: one whose key is `preferred`, else the core group's."""
        if name.lower() not in self._kinds:
            await self._discover()
        found = self._kinds.get(name.lower(), [])
        found = (
            [each for each in found if kind_key(each.api_version, each.kind) in preferred]
            or [each for each in found if each.api_version == "v1"]
            or found
        )
        if not found:
            close = difflib.get_close_matches(name.lower(), self._kinds, n=1, cutoff=0.75)
            hint = f'; did you mean "{close[0]}"?' if close else "; is its CRD installed?"
            raise TowlineError(f'the cluster has no kind "{name}"{hint}')
        if len(found) > 1:
            names = sorted(f"{each.plural}.{group_of(each.api_version)}" for each in found)
            raise TowlineError(f'"{name}" names several kinds; say {" or ".join(names)}')
        return found[0]

    async def kinds(self) -> list[APIResource]:
        """Each kind once, at its preferred version."""
        await self._discover()
        return list(dict.fromkeys(kind for named in self._kinds.values() for kind in named))

    async def _discover(self) -> None:
        kinds: dict[str, list[APIResource]] = {}
        groups = msgspec.json.decode(await self._client.raw("/apis"))["groups"]

        async def read(root: str, versions: list[str]) -> None:
            seen = set()
            for version in versions:  # the preferred one is first
                with contextlib.suppress(ApiError):  # an aggregated API that is down
                    answer = msgspec.json.decode(await self._client.raw(f"/{root}/{version}"))
                    for each in answer.get("resources") or ():
                        if "/" in each["name"] or each["kind"] in seen:
                            continue
                        seen.add(each["kind"])
                        kind = APIResource(version, each["kind"], each["name"], each["namespaced"])
                        names = {kind.kind.lower(), kind.plural, *each.get("shortNames", ())}
                        names |= {each.get("singularName") or kind.plural}
                        if group := group_of(version):
                            names |= {f"{name}.{group}" for name in names}
                        for name in names:
                            kinds.setdefault(name, []).append(kind)

        others = (read("apis", [v["groupVersion"] for v in g["versions"]]) for g in groups)
        await asyncio.gather(read("api", ["v1"]), *others)
        self._kinds = kinds
