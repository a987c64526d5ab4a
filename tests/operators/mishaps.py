"""An operator to which ordinary accidents happen. The environment stands in for its releases."""

import asyncio
import base64
import os
import time
import urllib.parse

from towline import (
    Context,
    Fail,
    FreeForm,
    Manifest,
    Model,
    Observed,
    Operator,
    Resource,
    Selector,
    resource,
)

GROUP = os.environ.get("MISHAPS_GROUP", "mishaps.example.com")
TENANTS = os.environ.get("MISHAPS_TENANTS", "").split()


class SiteSpec(Model):
    value: str = ""
    junk: FreeForm | None = None
    selects: str = ""
    many: int = 0
    padding: int = 0
    disk: bool = False
    service: bool = False
    widget: bool = False
    looks_at: str = ""


@resource(f"{GROUP}/v1")
class Site(Resource):
    spec: SiteSpec


class ChoreSpec(Model):
    value: str = ""
    does: str = ""


@resource(f"{GROUP}/v1")
class Chore(Resource):
    spec: ChoreSpec


class EchoStatus(Model):
    heard: str = ""


@resource(f"{GROUP}/v1")
class Echo(Resource):
    spec: ChoreSpec
    status: EchoStatus | None = None


operator = Operator("mishaps")
sites = operator.controller(Site)
chores = operator.controller(
    Chore,
    name=os.environ.get("MISHAPS_NAME", "chore"),
    namespaces=os.environ.get("MISHAPS_NAMESPACES", "").split(),
)
echoes = operator.controller(Echo)


@sites.related("v1", "ConfigMap")
def selected(site: Site) -> Selector | None:
    return Selector(site.spec.selects) if site.spec.selects else None


@sites.related(f"{GROUP}/v1", "Widget")
def neighbour(site: Site) -> str | None:
    return site.spec.looks_at or None


@sites.child("v1", "ConfigMap")
def page(site: Site, selected: list[Observed], neighbour: Observed | None) -> Manifest:
    return {"data": {"value": site.spec.value, "selected": str(len(selected))}}


@sites.child("v1", "ConfigMap")
def bulk(site: Site) -> list[Manifest]:
    names = (f"{site.metadata.name}-{index}" for index in range(site.spec.many))
    return [{"metadata": {"name": n}, "data": {"x": "x" * site.spec.padding}} for n in names]


@sites.child("v1", "PersistentVolumeClaim")
def disk(site: Site) -> Manifest | None:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"spec": spec} if site.spec.disk else None


@sites.child("v1", "Service")
def service(site: Site) -> Manifest | None:
    spec = {"type": "NodePort", "ports": [{"port": 80}]}
    return {"spec": spec} if site.spec.service else None


@sites.child(f"{GROUP}/v1", "Widget")
def widget(site: Site) -> Manifest | None:
    return {"spec": {"value": site.spec.value}} if site.spec.widget else None


@sites.finalizer
async def close(site: Site, selected: list[Observed]) -> None:
    pass


@chores.related("v1", "Secret")
def login(chore: Chore) -> str:
    return "login"


async def _connect(password: str) -> None:
    raise ConnectionError(f"the author's task: {password} was refused")


@chores.step(timeout=600)
async def call(chore: Chore, ctx: Context) -> None:
    if chore.spec.does == "wait":
        ctx.log.info("waiting for the service")
        await asyncio.Event().wait()


@chores.step(timeout=5)
async def work(chore: Chore, ctx: Context, login: Observed | None) -> None:
    password = base64.b64decode(login["data"]["password"]).decode() if login else ""
    match chore.spec.does:
        case "sleep":
            time.sleep(3600)  # noqa: ASYNC251
        case "spin":
            while True:
                pass
        case "stop-the-loop":
            asyncio.get_running_loop().stop()
            await asyncio.Event().wait()
        case "url":
            raise ConnectionError(f"no db://app:{urllib.parse.quote(password, safe='')}@db/app")
        case "int":
            int(password)
        case "executor":
            say = lambda: ctx.log.warning("executor: %s", password)  # noqa: E731
            await asyncio.get_running_loop().run_in_executor(None, say)
        case "task":
            asyncio.create_task(_connect(password))  # noqa: RUF006
        case "words":
            raise RuntimeError(f"unable to create new content for {password!r}")


@chores.child("v1", "ConfigMap", after=[call, work])
def receipt(chore: Chore) -> Manifest:
    return {"data": {"value": chore.spec.value}}


@chores.finalizer
async def tidy(chore: Chore, ctx: Context) -> None:
    ctx.log.info("tidied %s", chore.metadata.name)


@echoes.status
def hear(echo: Echo) -> EchoStatus:
    return EchoStatus(heard=echo.spec.value)


@echoes.child("v1", "ConfigMap")
def repeat(echo: Echo) -> Manifest:
    return {"data": {"heard": echo.status.heard if echo.status else ""}}


if TENANTS:
    tenants = operator.controller(("v1", "Namespace"), namespaces=TENANTS)

    @tenants.child("v1", "ConfigMap")
    def welcome(namespace: Observed) -> Manifest:
        if why := namespace["metadata"].get("annotations", {}).get("fail"):
            raise Fail(why)
        return {"metadata": {"name": "welcome", "namespace": namespace["metadata"]["name"]}}
