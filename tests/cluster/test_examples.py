"""The numbered examples, each from its own sample file. The web app has test_web_app.py."""

import base64
import json
import runpy
import threading
import urllib.parse
import urllib.request

import pytest

from tests.support.cluster import condition, resources, uid, version
from tests.support.installation import ROOT
from tests.support.waiting import eventually
from towline.documents import read_documents
from towline.sandbox import Jaeger

EXAMPLES = ROOT / "examples"
OPERATORS = {
    "02_storage": "storage",
    "03_database": "database",
    "04_tenants": "tenants",
    "05_workers": "workers",
    "06_adoption": "adoption",
    "07_tracing": "releases",
}
APP = "example.com/v1/DatabaseApp"
POOL = "example.com/v1/Pool"
SITE = "example.com/v1/Site"


@pytest.fixture(scope="module")
def backups():
    service = runpy.run_path(str(EXAMPLES / "03_database/backup_service.py"))["BackupService"]
    with service() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def jaeger():
    with Jaeger() as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def examples(install_for_module, tmp_path_factory, backups, jaeger):
    """All the operators in one process, which starts sooner than six."""
    target = tmp_path_factory.mktemp("examples") / "all_examples.py"
    lines = ["import sys"]
    for folder, module in OPERATORS.items():
        lines.append(f"sys.path.append({str(EXAMPLES / folder)!r})")
        lines.append(f"from {module} import operator as {module}")
    target.write_text("\n".join(lines))
    return install_for_module(
        target,
        ("run",),
        BACKUP_URL=f"http://127.0.0.1:{backups.server_port}",
        POOL_NAMESPACES="pools",
        OTEL_BSP_SCHEDULE_DELAY=100,
        **jaeger.env,
    )


def apply(kube, file, manager="kubectl"):
    for document in read_documents(EXAMPLES / file):
        if document.data["metadata"].get("namespace") == "default":
            del document.data["metadata"]["namespace"]
        applied = kube.apply(document.data, manager)
    return applied


def containers(workload):
    return workload["spec"]["template"]["spec"]["containers"]


def test_a_stores_policy_gets_the_arn_of_its_bucket(kube):
    apply(kube, "02_storage/sample.yaml")

    kube.ready("storage.example.com/v1/Store", "logs")
    assert "arn:aws:s3:::logs/*" in kube.get("ConfigMap", "logs-policy")["data"]["policy.json"]


def test_the_password_is_generated_once_and_is_never_shown(kube, examples):
    apply(kube, "03_database/sample.yaml")
    kube.ready(APP, "ledger")
    secret = kube.get("Secret", "ledger-db")

    kube.edit(APP, "ledger", backupPlan="hourly")
    ready = kube.ready(APP, "ledger")

    assert version(kube.get("Secret", "ledger-db")) == version(secret)
    assert kube.get("StatefulSet", "ledger-db")["status"]["readyReplicas"] == 1
    password = base64.b64decode(secret["data"]["password"]).decode()
    assert len(password) == 32
    assert password not in examples.log + json.dumps([ready, kube.events("ledger")])


def test_each_version_gets_a_new_migration_which_must_finish_before_the_app_rolls(kube):
    apply(kube, "03_database/sample.yaml")
    assert kube.ready(APP, "ledger")["status"]["migratedTo"] == "1.0"
    first = kube.get("Job", "ledger-migrate")
    # A quota that has no room keeps the next Job from starting its Pod.
    kube.create("ResourceQuota", "full", spec={"hard": {"pods": "0"}})
    kube.wait("ResourceQuota", "full", lambda quota: quota["status"]["used"])

    kube.edit(APP, "ledger", version="2.0")
    held = kube.wait_condition(APP, "ledger", "Ready", "False", "the Job has not finished")

    job = kube.get("Job", "ledger-migrate")
    assert uid(job) != uid(first)
    assert containers(job)[0]["image"].endswith(":2.0")
    assert containers(kube.get("Deployment", "ledger"))[0]["image"].endswith(":1.0")
    assert resources(held, "server")[0]["message"] == "migration is not ready yet"
    assert held["status"]["migratedTo"] == "1.0"

    kube.delete("ResourceQuota", "full")
    assert kube.ready(APP, "ledger")["status"]["migratedTo"] == "2.0"
    assert containers(kube.get("Deployment", "ledger"))[0]["image"].endswith(":2.0")


def test_rotating_the_secret_restarts_the_pods(kube):
    apply(kube, "03_database/sample.yaml")
    kube.ready(APP, "ledger")
    (before,) = kube.names("Pod", labelSelector="app=ledger")

    kube.patch("Secret", "ledger-keys", {"stringData": {"PAYMENTS_KEY": "rotated"}})

    kube.wait_gone("Pod", before)
    assert len(kube.names("Pod", labelSelector="app=ledger")) == 1


def test_the_finalizer_holds_the_parent_until_the_outside_account_is_closed(kube, backups):
    parent = apply(kube, "03_database/sample.yaml")
    ready = kube.ready(APP, "ledger")
    assert backups.accounts[uid(parent)] == "daily"
    account = kube.get("ConfigMap", "ledger-backup")["data"]["account"]
    assert account == ready["status"]["backupAccount"]
    eventually(lambda: "AccountOpened" in [each["reason"] for each in kube.events("ledger")])
    kube.edit(APP, "ledger", backupPlan="never")
    kube.wait_condition(APP, "ledger", "Synced", "False", 'has no plan "never"')

    backups.down = True
    try:
        kube.delete("Secret", "ledger-keys")
        kube.delete(APP, "ledger")
        kube.wait_condition(APP, "ledger", "Ready", "False", "the backup service is down")
        assert uid(parent) in backups.accounts
    finally:
        backups.down = False

    kube.wait_gone(APP, "ledger")
    assert uid(parent) not in backups.accounts
    assert kube.get("StatefulSet", "ledger-db") is None


def test_a_labelled_namespace_is_furnished_and_its_receipt_outlives_it(admin):
    namespace = apply(admin, "04_tenants/sample.yaml")
    tenant, receipt = admin.within("team-a"), f"tenant-{uid(namespace)}"
    assert tenant.wait("ConfigMap", "proxy")["data"] == {"url": "http://proxy.platform:3128"}
    tenant.wait("ResourceQuota", "tenant")
    assert admin.get("ResourceQuota", "tenant", "platform") is None

    tenant.edit("ResourceQuota", "tenant", hard={"services": "99"})
    tenant.wait("ResourceQuota", "tenant", lambda quota: quota["spec"]["hard"] == {"pods": "10"})
    admin.delete("ConfigMap", "proxy", "platform")
    tenant.wait_gone("ConfigMap", "proxy")

    admin.delete("Namespace", "team-a")
    admin.wait_gone("Namespace", "team-a")
    assert admin.get("ConfigMap", receipt, "platform")["data"]["name"] == "team-a"


def test_a_pool_has_its_traits_and_its_condition_and_can_be_paused(admin, kube):
    admin.create("Namespace", "pools")
    pools = admin.within("pools")
    apply(kube, "05_workers/sample.yaml")
    apply(pools, "05_workers/sample.yaml")

    pools.wait_condition(POOL, "mail", "FullStrength", says="3 of 3 workers are up")
    urgent = pools.get("Deployment", "mail-urgent")
    assert [each["name"] for each in containers(urgent)] == ["worker", "logs"]
    assert pools.get("ServiceAccount", "mail")["metadata"]["labels"]["team"] == "growth"
    assert "status" not in kube.get(POOL, "mail"), "it is outside the controller's namespaces"

    pools.patch(POOL, "mail", {"metadata": {"annotations": {"towline.dev/paused": "true"}}})
    pools.edit(POOL, "mail", queues=[{"name": "urgent"}])
    pools.wait_condition(POOL, "mail", "Paused")
    assert pools.get("Deployment", "mail-bulk")
    pools.patch(POOL, "mail", {"metadata": {"annotations": {"towline.dev/paused": None}}})
    pools.wait_gone("Deployment", "mail-bulk")
    assert not condition(pools.ready(POOL, "mail"), "Paused")


def test_a_deployment_is_adopted_with_no_restart_and_its_replicas_go_to_an_autoscaler(kube):
    legacy = apply(kube, "06_adoption/legacy.yaml", manager="helm")
    kube.wait("Deployment", "blog", lambda found: found["status"]["readyReplicas"] == 3)
    pods = kube.names("Pod")
    apply(kube, "06_adoption/sample.yaml")
    kube.wait_condition(SITE, "blog", "Synced", "False", "towline.dev/adopt=Site/blog")

    offer = {"metadata": {"annotations": {"towline.dev/adopt": "Site/blog"}}}
    kube.patch("Deployment", "blog", offer)
    kube.ready(SITE, "blog")
    adopted = kube.get("Deployment", "blog")
    assert uid(adopted) == uid(legacy)
    assert "app.kubernetes.io/managed-by" not in adopted["metadata"]["labels"]

    kube.edit(SITE, "blog", maxReplicas=10)
    kube.ready(SITE, "blog")
    assert kube.get("Deployment", "blog")["spec"]["replicas"] == 3
    assert kube.names("Pod") == pods


def test_a_release_links_to_its_pipeline_and_each_rollout_to_its_release(kube, jaeger):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def traces(**tags):
        tags = json.dumps({"namespace": kube.namespace, **tags})
        query = urllib.parse.urlencode({"service": "towline-watcher", "tags": tags})
        with opener.open(f"{jaeger.url}/api/traces?{query}", timeout=10) as response:
            return json.load(response)["data"]

    def operations(trace):
        return {span["operationName"].lower() for span in trace["spans"]}

    apply(kube, "07_tracing/sample.yaml")
    kube.ready("delivery.example.com/v1/Release", "checkout")

    pipeline = {"link.trace_id": "4bf92f3577b34da6a3ce929d0e0e4736"}
    wanted = {"resolve tag", "create rollout"}
    writer = eventually(lambda: [t for t in traces(**pipeline) if wanted <= operations(t)])[0]
    link = {"link.trace_id": writer["traceID"].zfill(32)}
    eventually(lambda: traces(name="checkout-eu", **link))
