"""deploy/ and `towline manifests`, applied to a real API server and run as they are written.

The cluster is this module's own. Its admission of owner references reads the list of kinds when a
ServiceAccount first sets one, and then only every 30 s, so all the CRDs go in before that.
"""

import asyncio
import base64
import contextlib
import importlib.metadata
import json
import re
import secrets
import shutil
import socket
import ssl
import subprocess
import time

import msgspec
import nats
import pytest
import yaml

from tests.support.audit import Audit
from tests.support.cluster import Kube, Refused
from tests.support.installation import ROOT, clean_env, towline
from tests.support.waiting import eventually
from tests.support.workloads import Pods
from towline.bus import codec, subjects
from towline.bus.subjects import Hop
from towline.protocol import logins
from towline.protocol.beats import Beat
from towline.protocol.messages import Work
from towline.sandbox import Sandbox, find_binary
from towline.webhooks.certificates import advance

SHOP = ROOT / "examples/01_web_app/web_app.py"
CROSSPLANE = ROOT / "examples/08_crossplane"
OAM = ROOT / "examples/09_oam"
WEB_APP = "example.com/v1/WebApp"
WITH_TOKENS = ("towline-nats", "towline-watcher", "towline-applier", "towline-status-patcher")
KUSTOMIZATIONS = ["base", "overlays/ha", "overlays/jaeger"]

CONFINED = """
from towline import Context, Manifest, Model, Observed, Operator, Resource, resource

class Spec(Model):
    replicas: int | None = None
    broken: bool = False

@resource("deploy.test/v1")
class Lease(Resource):
    spec: Spec

@resource("deploy.test/v1", scope="Cluster")
class Estate(Resource):
    spec: Spec

operator = Operator("confined")
leases = operator.controller(Lease, namespaces=["home"], child_namespaces=["away"])
estates = operator.controller(Estate)

@leases.related("v1", "Secret")
def key(lease: Lease) -> str:
    return "key"

@leases.child("v1", "ConfigMap")
def away(lease: Lease, key: Observed) -> Manifest:
    return {"metadata": {"namespace": "away"}, "data": {"key": key["metadata"]["name"]}}

@leases.child("scheduling.k8s.io/v1", "PriorityClass")
def priority(lease: Lease) -> Manifest:
    return {"metadata": {"name": "home"}, "value": 1}

@leases.child("apps/v1", "Deployment")
def pods(lease: Lease) -> Manifest:
    pod = {"containers": [{"name": "app", "image": "app"}]}
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod}
    selector = {"matchLabels": {"a": "b"}}
    return {"spec": {"replicas": lease.spec.replicas, "selector": selector, "template": template}}

@estates.child("v1", "ServiceAccount")
def account(estate: Estate) -> Manifest:
    if estate.spec.broken:
        raise ValueError("broken")
    return {"metadata": {"namespace": "home"}}
"""
MENDER = """
from towline import Manifest, Operator, Resource, Selector, resource

@resource("deploy.test/v1")
class Mender(Resource):
    pass

operator = Operator("mender")
menders = operator.controller(
    Mender, namespaces=["home"], selector="!off", on_leave="delete", related_namespaces=["away"]
)

@menders.related("v1", "Endpoints")
def far(mender) -> Selector:
    return Selector(namespace="away")

@menders.related("v1", "Pod")
def pods(mender) -> Selector:
    return Selector("mend")

@menders.related("v1", "ResourceQuota")
def quotas(mender) -> Selector:
    return Selector("mend")

@menders.probe
def health(mender, far) -> str:
    return "green"

@menders.step(once_per=lambda mender: 1)
def token(mender) -> str:
    return "t"

@menders.child("v1", "ConfigMap")
def note(mender, health: str, token: str) -> Manifest:
    return {"data": {health: token}}

@menders.patch(quotas)
def raise_quota(mender, quota) -> Manifest:
    return {"spec": {"hard": {"secrets": 99}}}

@menders.delete(quotas)
def drop(mender, quotas):
    return [each for each in quotas if each["metadata"]["name"] == "doomed"]

@menders.delete(pods)
def evict(mender, pods):
    return pods
"""


@pytest.fixture(scope="module")
def admin():
    with Sandbox(audit=True) as sandbox, contextlib.closing(Kube(sandbox.cluster)) as client:
        yield client


@pytest.fixture(scope="module")
def audit(admin):
    return Audit(admin.control_plane.audit_log)


def run(*command, given=None, env=None):
    done = subprocess.run(command, input=given, env=env, text=True, capture_output=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


class Site:
    """A kustomization of deploy/ in a namespace of its own, applied as the manual says."""

    def __init__(self, admin, kustomization, directory):
        self.namespace = f"towline-{secrets.token_hex(4)}"
        self.kube = admin.within(self.namespace)
        self.pods = Pods(self.kube, directory)
        kubeconfig = admin.control_plane.kubeconfig
        self._env = clean_env(KUBECONFIG=kubeconfig, KUBECACHEDIR=directory / "kubectl")
        shutil.copytree(ROOT / "deploy", directory / "deploy")
        mine = {"namespace": self.namespace, "resources": [f"deploy/{kustomization}"]}
        (directory / "kustomization.yaml").write_text(json.dumps(mine))
        self.apply(run(find_binary("kustomize"), "build", directory))
        self.kube.path("Controller")

    def kubectl(self, *arguments, given):
        return run(find_binary("kubectl"), *arguments, "-f-", given=given, env=self._env)

    def apply(self, text):
        self.kubectl("apply", "--server-side", given=text)

    def add(self, target, *flags, image="shop:1.0.0"):
        flags += (f"--image={image}", f"--towline-namespace={self.namespace}")
        self.apply(towline("manifests", target, *flags).stdout)

    def up(self, **folders):
        """`folders` stand in for the working directories of the operators' images."""
        self.pods.run_nats()
        for name in self.kube.names("Deployment"):
            self.pods.run(name, workdir=folders.get(name.removeprefix("towline-renderer-")))
        self.settle()

    def settle(self):
        self.pods.wait_ready()
        for name in self.kube.names("Controller"):
            self.kube.ready("Controller", name)

    def refusals(self, audit):
        """What the API server or NATS has said that one of the services may not do."""
        ours = f"system:serviceaccount:{self.namespace}:"
        lines = audit.path.read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines if ours in line]
        answers = [e.get("responseStatus", {}) for e in events if e["userAgent"] != "tests"]
        said = [each["message"] for each in answers if each.get("code") == 403]
        # That one is no missing right: admission has yet to hear of a new kind.
        said = [each for each in said if "cannot find RESTMapping" not in each]
        return said + re.findall(
            r".*(?:permissions violation|failed to reload).*", self.pods.log, re.IGNORECASE
        )

    def login(self, user):
        """The variables with which a client is that user of NATS."""
        secret, ca = logins.secret(user), self.pods.directory / "ca.crt"
        ca.write_text(self.pods.secret(secret, "ca.crt"))
        return {
            "NATS_URL": f"tls://{self.pods.addresses['towline-nats:4222']}",
            "NATS_USER": user,
            "NATS_PASSWORD": self.pods.secret(secret, "password"),
            "NATS_CA": str(ca),
        }

    def connect(self, user, **options):
        url, user, password, ca = self.login(user).values()
        tls = ssl.create_default_context(cafile=ca)
        return nats.connect(url, user=user, password=password, tls=tls, **options)

    def cli(self, *arguments, **variables):
        env = self._env | {"TOWLINE_NAMESPACE": self.namespace} | variables
        return towline(*arguments, env=env).stdout

    def served_certificate(self):
        host, port = self.pods.addresses["towline-nats:4222"].split(":")
        with socket.create_connection((host, port), 30) as raw:
            raw.recv(65536)
            with ssl._create_unverified_context().wrap_socket(raw) as tls:
                return ssl.DER_cert_to_PEM_cert(tls.getpeercert(True))

    def renew_certificate(self):
        """Starts a renewal as if it were due, and then lets the day of waiting pass at once."""
        stored = self.kube.get("Secret", "towline-nats-tls")["data"]
        files = {key: base64.b64decode(value) for key, value in stored.items()}
        files = advance(files, "towline-nats", time.time(), 365 * 86400, trusted_for=0)
        texts = {key: value.decode() for key, value in files.items()}
        self.kube.patch("Secret", "towline-nats-tls", {"stringData": texts})
        last = "towline-nats-renderer-shop"
        eventually(lambda: texts["next.crt"] in self.pods.secret(last, "ca.crt"))
        assert self.served_certificate() == texts["tls.crt"]
        self.kube.patch("Secret", "towline-nats-tls", {"stringData": {"changed": "1"}})
        eventually(lambda: self.served_certificate() == texts["next.crt"])

    def signed_in(self, account):
        client = Kube(self.kube.control_plane, token=self.pods.token(account))
        return contextlib.closing(client)


def test_every_kustomization_is_listed_here():
    found = [each.parent for each in (ROOT / "deploy").rglob("kustomization.yaml")]
    whole = [str(each.relative_to(ROOT / "deploy")) for each in found]
    assert sorted(each for each in whole if "components" not in each) == KUSTOMIZATIONS


@pytest.mark.parametrize("kustomization", KUSTOMIZATIONS)
def test_pods_are_admitted_at_the_restricted_level_with_no_warning(admin, kustomization, tmp_path):
    site = Site(admin, kustomization, tmp_path)
    site.add(SHOP)

    labels = admin.get("Namespace", site.namespace)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    for kind in ("Deployment", "StatefulSet"):
        for name in site.kube.names(kind):
            site.kube.wait(kind, name, lambda w: w["status"]["replicas"] == w["spec"]["replicas"])
    settings = site.kube.get("ConfigMap", "towline-settings")["data"]
    assert ("OTEL_EXPORTER_OTLP_ENDPOINT" in settings) == ("jaeger" in kustomization)
    for pod in site.kube.list("Pod"):
        has_token = any("projected" in volume for volume in pod["spec"]["volumes"])
        assert has_token == (pod["metadata"]["labels"]["app.kubernetes.io/name"] in WITH_TOKENS)

    # A warning would have been seen.
    lax = site.kube.get("Deployment", "towline-watcher")
    lax["metadata"] = {"name": "lax", "namespace": site.namespace}
    del lax["spec"]["template"]["spec"]["securityContext"]
    with pytest.raises(AssertionError, match="would violate PodSecurity"):
        site.apply(json.dumps(lax))


@pytest.fixture(scope="class")
def site(admin, tmp_path_factory):
    made = Site(admin, "base", tmp_path_factory.mktemp("site"))
    folder = made.pods.directory
    for name in ("home", "away"):
        admin.create("Namespace", name)
    (folder / "confined.py").write_text(CONFINED)
    (folder / "mender.py").write_text(MENDER)
    made.apply((CROSSPLANE / "cloud-kinds.yaml").read_text())
    made.add(SHOP)
    made.add(folder / "confined.py")
    made.add(folder / "mender.py")
    made.add(CROSSPLANE / "platform", image="towline:1")
    made.add(OAM / "oam_platform.py")
    with made.pods:
        made.up(shop=SHOP.parent, confined=folder, mender=folder, oam=OAM)
        admin.control_plane.restart_controller_manager()
        yield made


class TestTheBase:
    def test_the_example_converges_with_no_request_refused(self, site, kube, audit):
        kube.create(WEB_APP, "shop", spec={"image": "nginx", "maxReplicas": 3})
        assert len(kube.ready(WEB_APP, "shop")["status"]["resources"]) == 4

        kube.edit(WEB_APP, "shop", image="httpd", maxReplicas=None)
        kube.wait_gone("HorizontalPodAutoscaler", "shop")
        kube.delete("Service", "shop")
        kube.wait("Service", "shop")
        kube.ready(WEB_APP, "shop")
        assert site.refusals(audit) == []

    def test_a_confined_operator_has_every_right_that_it_uses(self, site, admin, audit):
        home, away = "home", "away"
        kube = admin.within(home)
        lease, estate = "deploy.test/v1/Lease", "deploy.test/v1/Estate"
        priority = "scheduling.k8s.io/v1/PriorityClass"

        kube.create("Secret", "key")
        kube.create(lease, "one", spec={"replicas": 2})
        kube.ready(lease, "one")
        assert kube.get("ConfigMap", "one", away)["data"] == {"key": "key"}
        assert kube.get(priority, home)
        kube.edit(lease, "one", replicas=None)  # it looks for an autoscaler
        kube.ready(lease, "one")
        kube.delete(lease, "one")
        kube.wait_gone(lease, "one")
        assert (kube.get("ConfigMap", "one", away), kube.get(priority, home)) == (None, None)

        kube.create(lease, "two", spec={})
        kube.ready(lease, "two")
        kube.delete(lease, "two", cascade="Orphan")
        kube.wait_gone(lease, "two")
        eventually(lambda: not kube.names("Anchor"))

        kube.create(estate, home, spec={"broken": True})
        eventually(lambda: kube.events(home, "default"))
        kube.edit(estate, home, broken=False)
        kube.ready(estate, home)
        assert site.refusals(audit) == []
        with site.signed_in("towline-watcher") as watcher, pytest.raises(Refused, match="403"):
            watcher.list("deploy.test/v1/Lease", "default")

    def test_probes_patches_and_deletes_have_every_right_that_they_use(self, site, admin, audit):
        kube, mender, marked = (
            admin.within("home"),
            "deploy.test/v1/Mender",
            {"labels": {"mend": ""}},
        )
        kube.create(
            "Pod", "doomed", metadata=marked, spec={"containers": [{"name": "a", "image": "a"}]}
        )
        for name in ("doomed", "raised"):
            kube.create("ResourceQuota", name, metadata=marked, spec={})

        kube.create(mender, "m")
        kube.ready(mender, "m")
        assert (kube.get("Pod", "doomed"), kube.get("ResourceQuota", "doomed")) == (None, None)
        assert kube.get("ResourceQuota", "raised")["spec"] == {"hard": {"secrets": "99"}}
        kube.patch(mender, "m", {"metadata": {"labels": {"off": ""}}})
        kube.wait(mender, "m", lambda found: "finalizers" not in found["metadata"])
        assert (kube.get("ResourceQuota", "raised")["spec"], kube.get("ConfigMap", "m")) == (
            {},
            None,
        )
        assert site.refusals(audit) == []

    def test_a_new_image_prunes_a_retired_kind(self, site, admin, audit, tmp_path):
        admin.create("deploy.test/v1/Estate", "old", spec={})
        admin.wait("ServiceAccount", "old", namespace="home")

        (tmp_path / "confined.py").write_text(CONFINED.partition("@estates.child")[0])
        site.add(tmp_path / "confined.py", "--retired=ServiceAccount", image="shop:2.0.0")
        site.pods.run("towline-renderer-confined", workdir=tmp_path)
        admin.wait_gone("ServiceAccount", "old", "home")
        site.kube.wait("Controller", "confined-estate", lambda c: not c["status"]["childKinds"])
        assert site.refusals(audit) == []

    def test_a_crossplane_target_runs_from_its_config_map(self, site, kube, audit):
        claim = yaml.safe_load((CROSSPLANE / "claim.yaml").read_text())
        kind, name = f"{claim['apiVersion']}/{claim['kind']}", claim["metadata"]["name"]
        kube.create(kind, name, spec=claim["spec"])
        eventually(lambda: kube.list("cloud.example.com/v1/Bucket", ""))
        kube.synced(kind, name)

        kube.delete(kind, name)
        kube.wait_gone(kind, name)
        eventually(lambda: not kube.list("cloud.example.com/v1/Bucket", ""))
        assert site.refusals(audit) == []

    def test_an_oam_application_converges(self, site, kube, audit):
        for document in yaml.safe_load_all((OAM / "application.yaml").read_text()):
            kube.apply(document)
        kube.ready("core.oam.dev/v1alpha2/ApplicationConfiguration", "shop")
        assert site.refusals(audit) == []

    @pytest.mark.parametrize(
        ("account", "may"),
        [
            ("towline-watcher", set()),
            ("towline-status-patcher", {"write status"}),
            ("towline-applier", {"create child", "patch child", "delete child", "patch parent"}),
            ("towline-renderer-shop", set()),
            ("towline-nats", set()),
        ],
    )
    def test_a_token_makes_only_its_own_writes(self, site, kube, account, may):
        kube.create(WEB_APP, "shop", spec={"image": "nginx"})
        kube.create("ConfigMap", "some")
        with site.signed_in(account) as client:
            theirs, label = client.within(kube.namespace), {"metadata": {"labels": {"a": "b"}}}
            writes = {
                "create child": lambda: theirs.create("ConfigMap", "other"),
                "patch child": lambda: theirs.patch("ConfigMap", "some", label),
                "delete child": lambda: theirs.delete("ConfigMap", "some"),
                "create a Role": lambda: theirs.create("Role", "other"),
                "write status": lambda: theirs.set_status(WEB_APP, "shop", readyReplicas=1),
                "patch parent": lambda: theirs.patch(WEB_APP, "shop", label),
                "delete parent": lambda: theirs.delete(WEB_APP, "shop"),
                "patch its Controller": lambda: theirs.patch(
                    "Controller", "shop-webapp", label, site.namespace
                ),
            }
            for name, write in writes.items():
                refused = pytest.raises(Refused, match=r"^403")
                with contextlib.nullcontext() if name in may else refused:
                    write()

    def test_nats_refuses_a_client_in_clear_or_with_no_password(self, site):
        host, port = site.pods.addresses["towline-nats:4222"].split(":")
        with socket.create_connection((host, port), 30) as raw:
            assert b'"tls_required":true' in raw.recv(65536)
            with ssl._create_unverified_context().wrap_socket(raw) as tls:
                tls.sendall(b"CONNECT {}\r\n")
                assert tls.recv(65536) == b"-ERR 'Authorization Violation'\r\n"

    def test_status_with_the_watchers_login_shows_each_replicas_version(self, site):
        version = importlib.metadata.version("towline")
        said = " ".join(site.cli("status", **site.login("watcher")).split())
        assert f"Versions: watcher {version}; renderer {version}, {version}, " in said

    def test_the_issuer_can_reach_no_other_secret(self, site):
        with site.signed_in("towline-nats") as client:
            theirs = client.within(site.namespace)
            assert theirs.get("Secret", "towline-nats-renderer-shop")
            for request in (
                lambda: theirs.get("Secret", "other"),
                lambda: theirs.create("Secret", "other"),
                lambda: theirs.list("Secret"),
            ):
                with pytest.raises(Refused, match=r"^403"):
                    request()

    def test_a_controller_with_no_login_holds_up_no_other(self, site):
        spec = {"operator": "bare", "parent": {"apiVersion": "v1", "kind": "LimitRange"}}
        refused = 'authentication error - User "renderer_oam"'
        site.kube.delete("Secret", "towline-nats-renderer-oam")
        site.kube.create("Controller", "bare", spec=spec)
        eventually(
            lambda: "no right to keep the Secret towline-nats-renderer-bare" in site.pods.log
        )
        site.kube.delete("Controller", "bare")

        # That renderer takes up its new password by itself.
        eventually(lambda: refused in site.pods.log)
        site.pods.refresh_secrets()
        site.pods.wait_ready()

    def test_a_renderer_may_ask_the_watcher_for_a_parent_of_its_own(self, site, kube):
        kube.create(WEB_APP, "asked", spec={"image": "nginx"})
        uid = kube.synced(WEB_APP, "asked")["metadata"]["uid"]

        async def ask():
            inbox = subjects.inbox_prefix("renderer_shop")
            async with await site.connect("renderer_shop", inbox_prefix=inbox) as client:
                subject = subjects.parent(site.namespace, "shop-webapp")
                return json.loads((await client.request(subject, uid.encode(), 30)).data)

        assert asyncio.run(ask())["metadata"]["name"] == "asked"

    def test_one_operators_login_can_neither_read_nor_publish_anothers_work(self, site):
        home, revision = (
            site.namespace,
            site.kube.get("Controller", "shop-webapp")["spec"]["revision"],
        )
        queue = subjects.queue(Hop.RENDER, home, "shop-webapp", revision)
        reads = [f"towline.{hop}.>" for hop in ("render", "apply", "status", "done", "lookup")]
        reads += [">", queue.subject, "towline.beat.>", "$KV.towline_claims.>"]
        reads += [f"_INBOX_{user}.>" for user in ("renderer_shop", "applier", "status-patcher")]
        writes = [
            queue.subject,
            *(f"towline.{hop}.{home}.shop-webapp" for hop in ("apply", "status")),
        ]
        writes += [
            subjects.parent(home, "shop-webapp"),
            f"towline.done.{home}.shop-webapp.a",
            f"towline.lookup.{home}.shop-webapp.a",
            f"towline.lookup.{home}.shop-webapp.a.probed",
            f"$JS.API.CONSUMER.MSG.NEXT.TOWLINE_RENDER.{queue.consumer}",
            f"$JS.API.CONSUMER.MSG.NEXT.TOWLINE_RENDER.{queue.consumer}_probes",
            f"$JS.API.CONSUMER.MSG.NEXT.TOWLINE_APPLY.{home}_shop-webapp",
            f"$JS.API.CONSUMER.MSG.NEXT.TOWLINE_STATUS.{home}_shop-webapp",
            "$JS.API.STREAM.MSG.GET.TOWLINE_RENDER",
            "$JS.API.STREAM.PURGE.TOWLINE_RENDER",
            "$JS.API.CONSUMER.CREATE.TOWLINE_RENDER",
            f"$JS.ACK.TOWLINE_RENDER.{queue.consumer}.1.1.1.1.0",
            f"$JS.ACK._.hash.TOWLINE_RENDER.{queue.consumer}.1.1.1.1.0",
            "$KV.towline_claims.a",
            f"towline.call.{home}_tick",
            *(f"towline.beat.{home}.{user}" for user in ("watcher", "renderer", "renderer_shop")),
        ]

        async def attempt():
            errors = []

            async def note(error):
                errors.append(str(error))

            async with await site.connect("renderer_mender", error_cb=note) as client:
                for subject in ("_INBOX_renderer_mender.mine", *reads):
                    await client.subscribe(subject)
                for subject in writes:
                    await client.publish(subject)
                async with asyncio.timeout(30):
                    while len(errors) < len(reads + writes):
                        await client.flush()
            return errors

        expected = [f'subscription to "{subject}"' for subject in reads]
        expected += [f'publish to "{subject}"' for subject in writes]
        assert asyncio.run(attempt()) == [
            f"nats: permissions violation for {each.lower()}" for each in expected
        ]

    def test_what_a_renderer_says_of_anothers_controller_on_its_own_subjects_is_dropped(self, site):
        home, spec = site.namespace, site.kube.get("Controller", "shop-webapp")["spec"]
        renders = {"shop-webapp": spec["revision"]}
        beat = Beat(service="renderer", replica="a", renders=renders)

        async def forge():
            async with (
                await site.connect("renderer_shop") as shop,
                await site.connect("renderer_mender") as mender,
            ):
                # A true snapshot, taken with its owner's login, has all that an answer must echo.
                queue = subjects.queue(Hop.RENDER, home, "shop-webapp", spec["revision"])
                inbox = await shop.subscribe("_INBOX_renderer_shop.test")
                pull = f"$JS.API.CONSUMER.MSG.NEXT.TOWLINE_RENDER.{queue.consumer}"
                await shop.publish(pull, b"1000", inbox.subject)
                for number in range(20):
                    site.kube.create(WEB_APP, f"bait-{number}", spec={"image": "a", "replicas": 0})
                    with contextlib.suppress(TimeoutError):
                        change = (await inbox.next_msg(0.5)).data
                        break
                await mender.publish(
                    f"towline.lookup.{home}.mender-mender.{watcher(change)}", change
                )
                status = asyncio.create_task(
                    asyncio.to_thread(site.cli, "status", "-ojson", **site.login("watcher"))
                )
                while not status.done():
                    for service in ("renderer", "applier"):
                        said = codec.encode(msgspec.structs.replace(beat, service=service))
                        await mender.publish(f"towline.beat.{home}.renderer_mender", said)
                    await asyncio.wait([status], timeout=0.1)
                return json.loads(status.result())

        def watcher(change):
            return msgspec.msgpack.decode(change, type=Work).ticket.watcher

        status = asyncio.run(forge())
        (shop,) = (each for each in status["controllers"] if each["name"] == "shop-webapp")
        assert (shop["renderers"], status["replicas"]["applier"]) == (1, 1)
        assert "dropped work for another controller at the lookup hop" in site.pods.log

    @pytest.mark.long
    def test_a_renewal_drops_no_client_and_each_then_trusts_the_new_certificate(self, site, kube):
        connections = site.pods.log.count("cannot reach NATS")
        site.renew_certificate()
        kube.create(WEB_APP, "before", spec={"image": "nginx"})
        kube.ready(WEB_APP, "before")
        assert site.pods.log.count("cannot reach NATS") == connections

        site.pods.refresh_secrets()
        server = site.pods.latest["towline-nats"]
        server.kill()
        server.wait()
        site.pods.start(["nats-server", *server.args[1:]], {"SERVER_NAME": "again"}, {})
        kube.create(WEB_APP, "after", spec={"image": "nginx"})
        kube.ready(WEB_APP, "after")


@pytest.mark.long
def test_the_example_converges_on_the_nats_cluster_of_the_ha_overlay(admin, kube, audit, tmp_path):
    site = Site(admin, "overlays/ha", tmp_path)
    site.add(SHOP)
    with site.pods:
        site.up(shop=SHOP.parent)
        kube.create(WEB_APP, "shop", spec={"image": "nginx"})
        kube.ready(WEB_APP, "shop")
        site.renew_certificate()
        kube.edit(WEB_APP, "shop", image="httpd")
        kube.ready(WEB_APP, "shop")

        assert "JetStream cluster new stream leader for '$G > TOWLINE_RENDER'" in site.pods.log
        assert site.refusals(audit) == []
