"""examples/15_postgres, on a real PostgreSQL server."""

import base64
import contextlib
import json
import secrets

import pytest

from tests.support.cluster import condition
from tests.support.installation import ROOT
from tests.support.postgres import Postgres
from tests.support.waiting import eventually
from towline.targets.python import load_python
from towline.testing import check_provider

SOURCE = ROOT / "examples" / "15_postgres" / "postgres.py"
GROUP = "postgres.example.com"
TENANT = f"{GROUP}/v1/Tenant"


def variant(folder, *edits):
    text = SOURCE.read_text().replace("every=60", "every=1").replace("example.com", GROUP)
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    path = folder / secrets.token_hex(4) / SOURCE.name
    path.parent.mkdir()
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def server():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="module")
def towline(install_for_module, tmp_path_factory):
    return install_for_module(variant(tmp_path_factory.mktemp("postgres")))


class Tenant:
    def __init__(self, kube, server):
        self.kube, self.server, self.name = kube, server, f"t{secrets.token_hex(4)}"
        kube.create("Secret", "admin", stringData={"url": server.url})

    def create(self, name="shop", metadata=None, **spec):
        given = {"server": "admin", "database": self.name, "user": self.name} | spec
        self.kube.create(TENANT, name, metadata=metadata, spec=given)
        return self

    def ready(self):
        self.kube.ready(TENANT, "shop")
        return self

    @property
    def login(self):
        data = self.kube.wait("Secret", "shop")["data"]
        return [base64.b64decode(data[key]).decode() for key in ("user", "password", "database")]

    def sql(self, statement):
        user, password, database = self.login
        return self.server.sql(statement, user=user, password=password, dbname=database)

    @property
    def things(self):
        roles = "SELECT rolname FROM pg_roles WHERE starts_with(rolname, %s)"
        databases = "SELECT 'db ' || datname FROM pg_database WHERE starts_with(datname, %s)"
        return [*self.server.sql(roles, self.name), *self.server.sql(databases, self.name)]

    @property
    def whole(self):
        return [self.name, f"db {self.name}"]


@pytest.fixture
def tenant(towline, kube, server):
    yield Tenant(kube, server)
    for name in kube.names(TENANT):
        kube.delete(TENANT, name)


@contextlib.contextmanager
def changes_to_roles_blocked(server):
    with server.connect(autocommit=False) as connection:
        connection.execute("LOCK TABLE pg_authid IN SHARE MODE")
        waiting = "SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        yield lambda words: any(words in query for query in server.sql(waiting))


def replace_renderer(towline, target=None):
    earlier = towline.all("renderer")
    towline.start("renderer", target).wait_ready()
    for each in earlier:
        each.stop()


def test_the_example_is_short():
    assert len(SOURCE.read_text().splitlines()) < 150


def test_its_providers_keep_the_contract(server, tmp_path):
    (operator,) = load_python(str(variant(tmp_path)))
    example = next(iter(operator._contents.programs[0]._nodes.values())).function.__globals__
    on = {"server": "here", "admin": server.url}
    role, database = example["Role"], example["Database"]
    one, other = (role(**on, name="checked", limit=n, password=f"p{n}") for n in (1, 2))
    check_provider(example["Roles"](), one, other)
    check_provider(example["Databases"](), database(**on, name="checked", owner="postgres"))


def test_it_is_made_stays_quiet_shows_no_password_and_goes_with_its_parent(
    tenant, towline, kube, audit
):
    tenant.create().ready()
    assert tenant.things == tenant.whole
    assert tenant.sql("SELECT current_user") == [tenant.name]

    explained = towline.cli("explain", f"tenants.{GROUP}/shop", "-n", kube.namespace).stdout
    assert f"role: External role 127-0-0-1-{tenant.server.port}-{tenant.name}  Ready" in explained
    public = [kube.get(TENANT, "shop"), kube.events("shop"), explained, towline.log]
    for secret in (tenant.login[1], tenant.server.password):
        assert secret not in json.dumps(public)

    def observed():
        return towline.metric("watcher", "towline_probes_total")

    def is_quiet():
        mark, before, reconciles = audit.mark(), observed(), towline.reconciles()
        eventually(lambda: observed() > before + 6)
        writes = [each for each in audit.writes(mark) if "towline" in each.user_agent]
        return (writes, towline.reconciles()) == ([], reconciles)

    eventually(is_quiet)
    kube.delete(TENANT, "shop")
    kube.wait_gone(TENANT, "shop")
    assert tenant.things == []
    assert [n for n in kube.names("Secret", towline.namespace) if tenant.name in n] == []


def test_drift_is_put_right_and_named(tenant, kube, server):
    tenant.create().ready()
    server.sql(f"ALTER ROLE {tenant.name} CONNECTION LIMIT 3")
    limit = "SELECT rolconnlimit FROM pg_roles WHERE rolname = %s"
    eventually(lambda: server.sql(limit, tenant.name) == [20])
    eventually(lambda: any("differs in limit" in e["message"] for e in kube.events("shop")))

    server.sql(f"DROP DATABASE {tenant.name} WITH (FORCE)")
    eventually(lambda: tenant.things == tenant.whole)
    tenant.ready()


def test_what_exists_is_left_alone_until_it_is_offered_and_then_has_one_parent(
    tenant, kube, server
):
    server.sql(f"CREATE ROLE {tenant.name} LOGIN PASSWORD 'theirs'")
    tenant.create()
    kube.wait_condition(TENANT, "shop", "Synced", "False", "towline.dev/adopt-external=role")
    kube.delete(TENANT, "shop")
    kube.wait_gone(TENANT, "shop")
    assert server.can_log_in(tenant.name, "theirs", "postgres")

    offer = {"annotations": {"towline.dev/adopt-external": "role"}}
    tenant.create(metadata=offer).ready()
    assert server.can_log_in(*tenant.login)

    tenant.create("rival", offer, database=f"{tenant.name}b")
    kube.wait_condition(
        TENANT, "rival", "Synced", "False", f"belongs to Tenant {kube.namespace}/shop"
    )
    kube.delete(TENANT, "rival")
    kube.wait_gone(TENANT, "rival")
    assert server.can_log_in(*tenant.login)


def test_a_renamed_user_keeps_the_data_and_the_old_one_goes(tenant, kube):
    tenant.create().ready().sql("CREATE TABLE orders AS SELECT 7 AS number")
    kube.edit(TENANT, "shop", user=f"{tenant.name}b")
    tenant.ready()
    assert tenant.things == [f"{tenant.name}b", f"db {tenant.name}"]
    assert tenant.sql("SELECT number FROM orders") == [7]


def test_a_password_rotates_and_is_published_only_once_it_works(tenant, kube, server):
    first = tenant.create().ready().login
    with changes_to_roles_blocked(server) as is_blocked:
        kube.edit(TENANT, "shop", rotate="*/3 * * * * *")
        eventually(lambda: is_blocked("ALTER ROLE"))
        assert tenant.login == first
        assert condition(kube.get(TENANT, "shop"), "Synced")["status"] == "False"
    seen = {first[1]}

    def has_rotated_twice():
        seen.add((login := tenant.login)[1])
        return len(seen) > 2 and server.can_log_in(*login)

    eventually(has_rotated_twice)


def test_an_outage_is_reported_and_an_edit_during_it_is_made_afterwards(tenant, kube, server):
    login = tenant.create().ready().login
    server.stop()
    try:
        kube.wait_condition(TENANT, "shop", "Synced", "False", "cannot observe")
        kube.edit(TENANT, "shop", connections=5)
        kube.wait_condition(TENANT, "shop", "Synced", "False", "cannot update Role")
        assert tenant.login == login
    finally:
        server.start()
    tenant.ready()
    assert tenant.sql("SELECT rolconnlimit FROM pg_roles WHERE rolname = current_user") == [5]


def test_a_renderer_killed_during_a_create_and_a_delete_leaks_nothing(
    tenant, towline, kube, server
):
    with changes_to_roles_blocked(server) as is_blocked:
        tenant.create()
        eventually(lambda: is_blocked("CREATE ROLE"))
        towline.one("renderer").kill()
    eventually(lambda: tenant.things == [tenant.name])
    towline.start("renderer")
    assert server.can_log_in(*tenant.ready().login)

    with changes_to_roles_blocked(server) as is_blocked:
        kube.delete(TENANT, "shop")
        eventually(lambda: is_blocked("DROP ROLE"))
        assert tenant.things == [tenant.name], "the database goes before its owner"
        towline.one("renderer").kill()
    towline.start("renderer")
    kube.wait_gone(TENANT, "shop")
    assert tenant.things == []


def test_they_go_with_a_namespace_though_its_secrets_go_first(tenant, kube):
    tenant.create().ready()
    kube.delete("Secret", "admin")
    kube.delete("Namespace", kube.namespace)
    kube.wait_gone(TENANT, "shop")
    assert tenant.things == []


def test_a_release_that_renames_the_databases_drops_none(tenant, towline, kube, tmp_path):
    tenant.create().ready().sql("CREATE TABLE orders AS SELECT 7 AS number")
    bad = variant(tmp_path, ("= tenant.spec.database", '= tenant.spec.database + "x"'))
    shown = towline.cli("diff", bad, check=False).stdout
    assert f"- DELETE Database 127.0.0.1:{tenant.server.port}/{tenant.name}" in shown
    assert "held until" in shown
    assert tenant.server.password not in shown
    assert tenant.things == tenant.whole

    replace_renderer(towline, bad)
    kube.wait_condition(TENANT, "shop", "Synced", "False", "delete the external database")
    assert towline.cli("rollout", "postgres-tenant", "--wait", check=False).returncode == 1

    replace_renderer(towline)
    eventually(lambda: tenant.login[2] == tenant.name)
    assert tenant.sql("SELECT number FROM orders") == [7]
    kube.wait_condition(TENANT, "shop", "Synced", "False", f"{tenant.name}x")
    towline.cli("approve", f"tenants.{GROUP}/shop", "-n", kube.namespace)
    assert tenant.ready().things == tenant.whole
