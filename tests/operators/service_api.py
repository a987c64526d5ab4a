"""An operator that uses each part of the API. Its outside world is the folder API_WORLD."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from opentelemetry import trace

from towline import (
    Condition,
    Context,
    Fail,
    FreeForm,
    Manifest,
    Model,
    Observed,
    Operator,
    Resource,
    Selector,
    Wait,
    resource,
)

GROUP = os.environ["API_GROUP"]
WORLD = Path(os.environ["API_WORLD"])


class Spec(Model):
    nonce: int = 0
    value: str = ""
    secret: str | None = None
    tier: str | None = None
    mode: str = ""
    content: FreeForm | None = None


class Status(Model):
    account: str | None = None
    conditions: list[Condition] = []


def kind(name, **options):
    body = {"__annotations__": {"spec": Spec, "status": Status | None}, "status": None}
    return resource(f"{GROUP}/v1", **options)(type(Resource)(name, (Resource,), body))


operator = Operator("api")


def note(parent, what):
    with (WORLD / parent.metadata.namespace).open("a") as journal:
        journal.write(f"{what}\n")


def pod(image, **more):
    return {
        "metadata": {"labels": {"app": "x"}},
        "spec": {"containers": [{"name": "c", "image": image}], **more},
    }


readers = operator.controller(kind("Reader"))


@readers.related("v1", "Secret")
def credentials(parent) -> str | None:
    return parent.spec.secret


@readers.related("v1", "ConfigMap")
def peers(parent) -> Selector | None:
    return parent.spec.tier and Selector({"tier": parent.spec.tier})


@readers.child("v1", "Secret")
def copy(parent, credentials: Observed | None, peers: list[Observed]) -> Manifest:
    names = ",".join(each["metadata"]["name"] for each in peers)
    metadata = {"name": f"{parent.metadata.name}-copy", "annotations": {"peers": names}}
    return {"metadata": metadata, "data": credentials["data"] if credentials else {}}


accounts = operator.controller(kind("Account"))


@operator.lifespan
async def client() -> AsyncIterator[str]:
    (WORLD / "lifespan").write_text("started")
    yield "client"
    (WORLD / "lifespan").write_text("stopped")


@accounts.related("v1", "Secret")
def login(parent) -> str | None:
    return parent.spec.secret


@accounts.step(timeout=2)
async def account(parent, ctx: Context, client: str, login: Observed | None) -> str:
    note(parent, f"step {parent.spec.mode} {parent.metadata.finalizers}")
    match parent.spec.mode:
        case "wait":
            raise Wait("the provider is busy", retry_after=0.2)
        case "fail":
            raise Fail("no such plan")
        case "hang":
            await asyncio.Event().wait()
        case "requeue":
            ctx.requeue(0.2)
        case "leak":
            value = login["data"]["password"]
            ctx.log.warning("logging in with %s", value)
            ctx.event("Login", f"with {value}")
            with trace.get_tracer("author").start_as_current_span("log in"):
                raise PermissionError(f"{value} was refused")
    with trace.get_tracer("author").start_as_current_span("open account"):
        ctx.event("Opened", "the account is open")
    return f"{client}-{parent.metadata.name}"


@accounts.child("v1", "ConfigMap")
def address(parent, account: str) -> Manifest:
    return {"data": {"account": account}}


@accounts.child("v1", "Secret")
def password(parent, password: Observed | None) -> Manifest:
    if password is not None:
        return {"data": password["data"]}
    return {"stringData": {"password": secrets.token_hex(8)}}


@accounts.status
def account_status(parent, account: str | None) -> Status:
    opened = Condition(type="Opened", status=str(account is not None), reason="Provider")
    return Status(account=account, conditions=[opened])


@accounts.finalizer
async def close(parent, client: str, login: Observed | None) -> None:
    if (WORLD / f"{parent.metadata.namespace}.busy").exists():
        raise Wait("the account is in use", retry_after=0.2)
    note(parent, f"closed with {'a' if login else 'no'} login")


releases = operator.controller(kind("Release"))


@releases.child("batch/v1", "Job", strategy="recreate")
def migration(parent) -> Manifest:
    template = pod(parent.spec.value, restartPolicy="Never")
    template["metadata"] = {"annotations": {f"sandbox.towline.dev/{parent.spec.mode or 'go'}": ""}}
    return {"spec": {"template": template} | (parent.spec.content or {})}


@releases.child("v1", "ConfigMap", after=[migration], ready=lambda live: live["data"]["approved"])
def rollout(parent) -> Manifest:
    return {"data": {"version": parent.spec.value}}


shapes = operator.controller(kind("Shape"))


@shapes.child("v1", "ConfigMap", strategy="replace")
def exact(parent) -> Manifest:
    return {"metadata": {"name": f"{parent.metadata.name}-exact"}, "data": {"ours": "1"}}


@shapes.child("apps/v1", "Deployment")
def workload(parent) -> Manifest | None:
    if parent.spec.content is None:
        return None
    spec = {"selector": {"matchLabels": {"app": "x"}}, "template": pod("nginx")}
    return {"spec": spec | parent.spec.content}


@shapes.trait(exact)
def stamp(parent, child: Manifest) -> Manifest:
    if parent.spec.mode == "bad-trait":
        raise ValueError("the trait broke")
    child["metadata"]["labels"] = {"kind": child["kind"]}
    return child


tenants = operator.controller(("v1", "Namespace"), selector={"tenant": GROUP})


@tenants.child("v1", "ResourceQuota")
def quota(namespace: Observed) -> Manifest:
    return {"spec": {"hard": {"pods": namespace["metadata"]["labels"]["pods"]}}}


tickers = operator.controller(kind("Ticker"), resync=0.3, namespaces=[os.environ["API_ONLY"]])


@tickers.child(f"{GROUP}/v1", "Shape")
def inner(parent) -> Manifest:
    return {"spec": {"value": parent.spec.value}}


mirrors = operator.controller(kind("Mirror", scope="Cluster"))


@mirrors.related("v1", "Secret")
def source(parent) -> str:
    return parent.spec.secret


@mirrors.child("v1", "Secret")
def mirror(parent, source: Observed) -> Manifest:
    return {"metadata": {"namespace": parent.spec.value}, "data": source["data"]}
