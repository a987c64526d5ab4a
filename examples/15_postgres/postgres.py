"""Databases and their owners on PostgreSQL, with passwords that rotate on a schedule."""

import base64
import secrets
from datetime import datetime
from typing import Annotated, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Identifier

from towline import (
    Fail,
    Immutable,
    Manifest,
    Model,
    Observed,
    Operator,
    Provider,
    Resource,
    Sensitive,
    resource,
)


class TenantSpec(Model):
    server: Annotated[str, Immutable()]  # a Secret, whose `url` logs in as an administrator
    database: Annotated[str, Immutable()]
    user: str
    connections: int = 20
    rotate: str | None = "@monthly"


@resource("example.com/v1")
class Tenant(Resource):
    spec: TenantSpec


class OnServer(Model):
    server: str
    admin: Annotated[str | None, Sensitive()] = None  # in the record, so a delete needs no input
    name: str


class Role(OnServer):
    limit: int
    password: Annotated[str | None, Sensitive()] = None  # can't be read back


class Database(OnServer):
    owner: str


def run(on: OnServer, statement: str, *parts: Any, inside: bool = False) -> Any:
    where: dict[str, Any] = {"dbname": on.name} if inside else {}
    with psycopg.connect(on.admin or "", autocommit=True, connect_timeout=5, **where) as server:
        cursor = server.execute(SQL(statement).format(*parts))
        return cursor.fetchone() if cursor.description else None


def names(*given: str) -> list[Identifier]:
    if too_long := [each for each in given if len(each.encode()) > 63]:
        raise Fail(f'PostgreSQL would cut "{too_long[0]}" to 63 bytes; use a shorter name')
    return [Identifier(each) for each in given]


class Roles(Provider[Role]):
    identity = ("server", "name")

    def observe(self, role: Role) -> Role | None:
        row = run(role, "SELECT rolconnlimit FROM pg_roles WHERE rolname = {}", role.name)
        return row and Role(server=role.server, name=role.name, limit=row[0])

    def create(self, role: Role, verb: str = "CREATE") -> Role:
        settings = " ROLE {} LOGIN CONNECTION LIMIT {} PASSWORD {}"
        run(role, verb + settings, *names(role.name), role.limit, role.password)
        return role

    def update(self, role: Role, old: Role) -> Role:
        return self.create(role, "ALTER")

    def delete(self, role: Role) -> None:
        run(role, "DROP ROLE {}", *names(role.name))


class Databases(Provider[Database]):
    identity = ("server", "name")

    def observe(self, db: Database) -> Database | None:
        row = run(db, "SELECT pg_get_userbyid(datdba) FROM pg_database WHERE datname = {}", db.name)
        return row and Database(server=db.server, name=db.name, owner=row[0])

    def create(self, db: Database) -> Database:
        run(db, "CREATE DATABASE {} OWNER {}", *names(db.name, db.owner))
        return db

    def update(self, db: Database, old: Database) -> Database:
        others = "SELECT 1 FROM pg_database WHERE datdba = {}::regrole AND datname <> {}"
        if not run(db, others, Identifier(old.owner).as_string(), db.name):  # or they would go too
            run(db, "REASSIGN OWNED BY {} TO {}", *names(old.owner, db.owner), inside=True)
        run(db, "ALTER DATABASE {} OWNER TO {}", *names(db.name, db.owner))
        return db

    def delete(self, db: Database) -> None:
        run(db, "DROP DATABASE {} WITH (FORCE)", *names(db.name))


operator = Operator("postgres")
tenants = operator.controller(Tenant)


@tenants.related("v1", "Secret")
def server(tenant: Tenant) -> str:
    return tenant.spec.server


@tenants.schedule
def rotation(tenant: Tenant) -> str | None:
    return tenant.spec.rotate


def each_rotation(tenant: Tenant, rotation: datetime | None) -> datetime | None:
    return rotation


@tenants.step(once_per=each_rotation)
def password(tenant: Tenant) -> str:
    return secrets.token_urlsafe()


@tenants.external(Roles(), every=60)
def role(tenant: Tenant, server: Observed, password: str) -> Role:
    url, spec = base64.b64decode(server["data"]["url"]).decode(), tenant.spec
    at = "{host}:{port}".format_map({"port": 5432} | conninfo_to_dict(url))
    return Role(server=at, admin=url, name=spec.user, limit=spec.connections, password=password)


@tenants.external(Databases(), every=60)
def database(tenant: Tenant, role: Role) -> Database:
    name = tenant.spec.database
    return Database(server=role.server, admin=role.admin, name=name, owner=role.name)


@tenants.child("v1", "Secret", precious=False)  # it takes the role, so only a password that works
def credentials(tenant: Tenant, role: Role, database: Database) -> Manifest:
    login = {"user": role.name, "password": role.password, "database": database.name}
    return {"stringData": {"server": role.server, **login}}
