"""An app with a database of its own, and an account in a backup service outside the cluster.

It shows a value generated once, `after`, `strategy="recreate"`, `related`, a step, a finalizer,
and a lifespan hook for the client that those two share. BACKUP_URL names the backup service.
"""

import hashlib
import json
import os
import secrets
from collections.abc import AsyncIterator
from typing import Annotated, Any

import aiohttp

from towline import (
    Column,
    Context,
    Fail,
    Immutable,
    Manifest,
    Model,
    Observed,
    Operator,
    Resource,
    Wait,
    resource,
)


class DatabaseAppSpec(Model):
    image: str
    """The app's image, without a tag. It runs the migrations too."""
    version: str
    api_keys: str
    """The name of a Secret for the app's environment. A change to it restarts the Pods."""
    storage: Annotated[str, Immutable()] = "1Gi"
    backup_plan: str = "daily"


class DatabaseAppStatus(Model):
    migrated_to: Annotated[str | None, Column("Schema")] = None
    backup_account: str | None = None


@resource("example.com/v1")
class DatabaseApp(Resource):
    spec: DatabaseAppSpec
    status: DatabaseAppStatus | None = None


class Account(Model):
    id: str


operator = Operator("database")
apps = operator.controller(DatabaseApp)


def db_name(app: DatabaseApp) -> str:
    return f"{app.metadata.name}-db"


def password_from(app: DatabaseApp, variable: str) -> dict[str, Any]:
    reference = {"name": db_name(app), "key": "password"}
    return {"name": variable, "valueFrom": {"secretKeyRef": reference}}


def app_container(app: DatabaseApp, *args: str) -> dict[str, Any]:
    return {
        "name": "app",
        "image": f"{app.spec.image}:{app.spec.version}",
        "args": args,
        "env": [{"name": "PGHOST", "value": db_name(app)}, password_from(app, "PGPASSWORD")],
    }


@apps.child("v1", "Secret")
def password(app: DatabaseApp, password: Observed | None) -> Manifest:
    """A slot that takes its own name gets its live object, and so can keep what it generated."""
    named = {"metadata": {"name": db_name(app)}}
    if password and (kept := password.at("data", "password", default=None)):
        return named | {"data": {"password": kept}}
    return named | {"stringData": {"password": secrets.token_urlsafe(24)}}


@apps.child("v1", "Service")
def address(app: DatabaseApp) -> Manifest:
    spec = {"clusterIP": "None", "selector": {"db": app.metadata.name}, "ports": [{"port": 5432}]}
    return {"metadata": {"name": db_name(app)}, "spec": spec}


@apps.child("apps/v1", "StatefulSet", after=[password])
def postgres(app: DatabaseApp) -> Manifest:
    labels = {"db": app.metadata.name}
    container = {
        "name": "postgres",
        "image": "postgres:17",
        "env": [password_from(app, "POSTGRES_PASSWORD")],
        "volumeMounts": [
            {"name": "data", "mountPath": "/var/lib/postgresql/data", "subPath": "pgdata"}
        ],
        "readinessProbe": {"exec": {"command": ["pg_isready"]}},
    }
    size = {"requests": {"storage": app.spec.storage}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": size}
    return {
        "metadata": {"name": db_name(app)},
        "spec": {
            "serviceName": db_name(app),
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        },
    }


@apps.child("batch/v1", "Job", after=[postgres], strategy="recreate")
def migration(app: DatabaseApp) -> Manifest:
    """A Job's Pod can't be changed, so each version deletes the Job and makes it again."""
    pod = {"restartPolicy": "Never", "containers": [app_container(app, "migrate")]}
    return {
        "metadata": {"name": f"{app.metadata.name}-migrate", "labels": {"to": app.spec.version}},
        "spec": {"backoffLimit": 2, "template": {"spec": pod}},
    }


@apps.related("v1", "Secret")
def api_keys(app: DatabaseApp) -> str:
    return app.spec.api_keys


@apps.child("apps/v1", "Deployment", after=[migration])
def server(app: DatabaseApp, api_keys: Observed) -> Manifest:
    """Until this version's migration has finished, the Deployment stays as it was."""
    labels = {"app": app.metadata.name}
    # The uid is a salt: the hash of a short secret alone could be looked up.
    content = json.dumps([app.metadata.uid, api_keys.get("data")], sort_keys=True)
    notes = {"example.com/api-keys": hashlib.sha256(content.encode()).hexdigest()}
    container = app_container(app, "serve")
    container["envFrom"] = [{"secretRef": {"name": app.spec.api_keys}}]
    return {
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels, "annotations": notes},
                "spec": {"containers": [container]},
            },
        }
    }


@operator.lifespan
async def backups() -> AsyncIterator[aiohttp.ClientSession]:
    async with aiohttp.ClientSession(os.environ["BACKUP_URL"]) as session:
        yield session


@apps.step(timeout=10)
async def account(app: DatabaseApp, ctx: Context, backups: aiohttp.ClientSession) -> Account:
    """A step runs in every reconcile, so it must be safe to repeat: this is a PUT by uid."""
    wanted = {"plan": app.spec.backup_plan}
    async with backups.put(f"/accounts/{app.metadata.uid}", json=wanted) as response:
        if response.status == 422:
            raise Fail(f'the backup service has no plan "{app.spec.backup_plan}"')
        if response.status == 503:
            raise Wait("the backup service is down", retry_after=2)
        response.raise_for_status()
        if response.status == 201:
            ctx.event("AccountOpened", "opened an account in the backup service")
        return Account(id=(await response.json())["id"])


@apps.child("v1", "ConfigMap")
def backup_settings(app: DatabaseApp, account: Account) -> Manifest:
    return {"metadata": {"name": f"{app.metadata.name}-backup"}, "data": {"account": account.id}}


@apps.finalizer(timeout=10)
async def close_account(app: DatabaseApp, ctx: Context, backups: aiohttp.ClientSession) -> None:
    async with backups.delete(f"/accounts/{app.metadata.uid}") as response:
        if response.status == 503:
            raise Wait("the backup service is down", retry_after=2)
        if response.status != 404:
            response.raise_for_status()
    ctx.log.info("closed the backup account")


@apps.status
def status(
    app: DatabaseApp, migration: Observed | None, account: Account | None
) -> DatabaseAppStatus:
    earlier = app.status or DatabaseAppStatus()
    migrated_to = earlier.migrated_to
    if migration and migration.at("status", "succeeded", default=0):
        migrated_to = migration["metadata"]["labels"]["to"]
    backup_account = account.id if account else earlier.backup_account
    return DatabaseAppStatus(migrated_to=migrated_to, backup_account=backup_account)
