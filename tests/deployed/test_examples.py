"""The examples that run real programs, on nothing but `kubectl apply -k deploy/base`."""

import base64
import contextlib
import threading

import pytest
import yaml

from tests.deployed.site import PATIENCE, ask, execute, is_up, sample, wait
from tests.support.cluster import uid

APP, DB = "example.com/v1/DatabaseApp", "example.com/v1/Db"
TENANT = "example.com/v1/Tenant"
OLD, NEW = "9.0.3", "9.1.0"


@pytest.fixture(scope="module", autouse=True)
def installed(site):
    site.install("deploy/base")
    site.settle()


def test_the_chart_runs_a_cache_with_the_parents_settings(site, kube):
    site.add("13_helm/charts.py")
    sample(kube, "13_helm")
    kube.ready("charts.example.com/v1/Cache", "sessions")
    said = ask(site, kube, "sessions", 6379, "CONFIG GET maxmemory\r\nQUIT\r\n")
    assert str(64 * 2**20) in said


def test_postgresql_is_migrated_for_each_version_with_the_generated_password(site, kube):
    for version in ("1.0", "2.0"):
        migrate = f"psql -U postgres -c 'create table v{version[0]} ()'"
        site.derive(
            f"towline-test/ledger:{version}",
            "postgres:17",
            f'RUN echo "{migrate}" > /migrate && echo "exec sleep infinity" > /serve',
            "WORKDIR /",
            "STOPSIGNAL SIGKILL",
            'ENTRYPOINT ["sh"]',
        )
    # The stand-in for its outside service listens on loopback, so it runs beside the renderer.
    documents = list(yaml.safe_load_all(site.manifests("03_database/database.py")))
    (pod,) = (d["spec"]["template"]["spec"] for d in documents if d["kind"] == "Deployment")
    (renderer,) = pod["containers"]
    renderer["env"].append({"name": "BACKUP_URL", "value": "http://127.0.0.1:8099"})
    backups = {"name": "backups", "command": ["python", "backup_service.py", "8099"]}
    pod["containers"].append(backups | {key: renderer[key] for key in ("image", "securityContext")})
    site.apply(yaml.safe_dump_all(documents))
    site.settle()
    site.volume()

    sample(kube, "03_database", image="towline-test/ledger")
    kube.ready(APP, "ledger")
    kube.edit(APP, "ledger", version="2.0")
    assert kube.ready(APP, "ledger")["status"]["migratedTo"] == "2.0"
    tables = "psql -U postgres -Atc 'select relname from pg_stat_user_tables order by 1'"
    assert execute(site, kube.namespace, "deploy/ledger", tables).split() == ["v1", "v2"]
    kube.delete(APP, "ledger")
    kube.wait_gone(APP, "ledger")
    assert kube.names("PersistentVolumeClaim") == ["data-ledger-db-0"]


def test_a_tenant_gets_a_database_that_goes_with_its_namespace(site, kube):
    env = [{"name": "POSTGRES_PASSWORD", "value": "admin-password"}]
    ready = {"exec": {"command": ["pg_isready", "--host", "127.0.0.1"]}, "periodSeconds": 2}
    server = {"name": "postgres", "image": "postgres:17", "env": env, "readinessProbe": ready}
    kube.wait("ServiceAccount", "default")
    kube.create("Pod", "postgres", spec={"containers": [server]})
    site.add("15_postgres/postgres.py")
    address = kube.wait("Pod", "postgres", is_up)["status"]["podIP"]
    url = f"postgresql://postgres:admin-password@{address}/postgres"

    team = kube.within(kube.create("Namespace", f"{kube.namespace}-team")["metadata"]["name"])
    team.create("Secret", "admin", stringData={"url": url})
    team.create(TENANT, "shop", spec={"server": "admin", "database": "shop", "user": "shop"})
    team.ready(TENANT, "shop")

    def sql(url, statement):
        return execute(site, kube.namespace, "postgres", f"psql {url} -Atc '{statement}'").split()

    password = base64.b64decode(team.get("Secret", "shop")["data"]["password"]).decode()
    assert sql(f"postgresql://shop:{password}@{address}/shop", "select current_user") == ["shop"]
    kube.delete("Namespace", team.namespace)
    kube.wait_gone("Namespace", team.namespace, timeout=PATIENCE)
    assert "shop" not in sql(
        url, "select datname from pg_database union select rolname from pg_roles"
    )


@contextlib.contextmanager
def fewest_up(kube):
    counts, stop = [], threading.Event()

    def look():
        while not stop.wait(0.3):
            counts.append(sum(map(is_up, members(kube).values())))

    thread = threading.Thread(target=look)
    thread.start()
    try:
        yield lambda: min(counts)
    finally:
        stop.set()
        thread.join()


def members(kube):
    return {p["metadata"]["name"]: p for p in kube.list("Pod", labelSelector="db=orders")}


def test_valkey_keeps_its_data_through_an_upgrade_and_a_rollback(site, kube):
    def on(member, script):
        return execute(site, kube.namespace, f"orders-{member}", script)

    def versions():
        script = "valkey-cli info server | grep valkey_version | cut -d: -f2"
        return [on(each, script) for each in ("hot-0", "hot-1", "warm-0")]

    broken = 'RUN echo "exit 1" > /usr/local/bin/valkey-server'
    site.derive(f"valkey/valkey:{NEW}-broken", f"valkey/valkey:{NEW}", broken)
    site.add("12_clustered_database/clustered.py")
    for _ in range(3):
        site.volume("growing")
    sample(kube, "12_clustered_database")
    kube.ready(DB, "orders")
    assert versions() == [OLD] * 3
    assert "NOAUTH" in ask(site, kube, "orders-hot-0.orders", 6379, "PING\r\nQUIT\r\n")
    on("hot-0", "for n in $(seq 1000); do echo set order:$n $n; done | valkey-cli")
    on("warm-0", "valkey-cli set archived yes")

    with fewest_up(kube) as fewest:
        kube.edit(DB, "orders", version=NEW)
        kube.ready(DB, "orders")
        assert versions() == [NEW] * 3
        on("hot-0", f"test -s before-{NEW}.rdb; valkey-cli set upgraded yes")

        spared = {name: uid(pod) for name, pod in members(kube).items() if name != "orders-hot-1"}
        kube.edit(DB, "orders", version=f"{NEW}-broken")
        kube.wait("Pod", "orders-hot-1", lambda p: p["status"]["containerStatuses"][0]["lastState"])
        kube.wait(DB, "orders", lambda db: db["status"]["health"] == "red")
        on("hot-0", "valkey-cli set meanwhile yes")
        kube.edit(DB, "orders", version=NEW)
        kube.ready(DB, "orders")
    assert fewest() == 2
    assert spared.items() < {name: uid(pod) for name, pod in members(kube).items()}.items()

    assert versions() == [NEW] * 3
    keys = " ".join(f"order:{n}" for n in range(1, 1001))
    for member in ("hot-0", "hot-1"):
        found = on(member, f"valkey-cli mget upgraded meanwhile {keys}").split()
        assert found == ["yes", "yes", *map(str, range(1, 1001))]
    assert on("warm-0", "valkey-cli get archived") == "yes"

    saved = on("warm-0", "valkey-cli lastsave")
    site.run("kubectl", "create", "job", "now", "--from=cronjob/orders", "-n", kube.namespace)
    kube.wait("Job", "now", lambda job: job["status"]["succeeded"])
    wait(lambda: on("warm-0", "valkey-cli lastsave") != saved)
