"""Admission and conversion, as a real API server calls them.

The cluster is this module's own, since a hook on Pods or Secrets would reach other tests'.
"""

import base64
import contextlib
import http.client
import json
import secrets
import ssl
import subprocess
import threading
import urllib.request

import pytest

from tests.support.cluster import Refused, uid
from tests.support.installation import ROOT, Installation, clean_env
from tests.support.waiting import eventually
from towline.sandbox import Sandbox, find_binary, free_port

GATES = ROOT / "tests/operators/gates.py"
GATE, OLD_TANK, TANK = "gates.test/v1/Gate", "gates.test/v1alpha1/Tank", "gates.test/v1/Tank"
VALIDATING = "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration"
CRD = "CustomResourceDefinition"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(kubelet=False) as running:
        yield running


def denial(write):
    with pytest.raises(Refused) as refused:
        write()
    return json.loads(str(refused.value).partition(": ")[2])["message"]


def told(order):
    return {"labels": {"do": order}}


def until_judged(kube, kind=GATE):
    """The API server takes a moment to notice a configuration."""

    def judged():
        try:
            kube.create(kind, f"probe-{secrets.token_hex(3)}", spec={"do": "deny"})
        except Refused as refusal:
            return "please" in str(refusal)

    eventually(judged)


@pytest.fixture(scope="module")
def kubectl(sandbox, tmp_path_factory):
    env = clean_env(KUBECONFIG=sandbox.kubeconfig, KUBECACHEDIR=tmp_path_factory.mktemp("kubectl"))

    def run(*arguments, given=None):
        command = [find_binary("kubectl"), *arguments, *(["-f-"] if given else [])]
        text = given and json.dumps(given)
        return subprocess.run(command, input=text, env=env, text=True, capture_output=True)

    return run


def gate(kube, name, **spec):
    metadata = {"name": name, "namespace": kube.namespace}
    return {"apiVersion": "gates.test/v1", "kind": "Gate", "metadata": metadata, "spec": spec}


def tank(kube, version, name, **spec):
    return gate(kube, name, **spec) | {"apiVersion": f"gates.test/{version}", "kind": "Tank"}


@pytest.fixture(scope="class")
def gates(sandbox, admin, jaeger, tmp_path_factory):
    """Its certificate lasts 20 s, so every test runs through renewals."""
    port = free_port()
    variables = {"TOWLINE_WEBHOOK_URL": f"https://127.0.0.1:{port}", **jaeger.env}
    variables |= {"TOWLINE_WEBHOOK_CERT_SECONDS": 20, "OTEL_BSP_SCHEDULE_DELAY": 200}
    folder = tmp_path_factory.mktemp("gates")
    with Installation(admin, sandbox.env, GATES, folder, **variables) as made:
        made.port = port
        made.up(("run",))
        until_judged(admin)
        yield made
        made.cli("uninstall", GATES)


@pytest.mark.usefixtures("gates")
class TestWhileItRuns:
    def test_kubectl_is_denied_with_the_authors_words(self, kube, kubectl):
        done = kubectl("apply", given=gate(kube, "a", do="deny"))
        assert done.returncode == 1
        assert done.stderr.endswith(
            '"judge.gates.towline.dev" denied the request: no CREATE by towline-admin, «please»\n'
        )
        done = kubectl("apply", "--dry-run=server", given=gate(kube, "a", do="warn"))
        assert (done.returncode, done.stderr) == (0, "Warning: dry run: True\n")

    def test_a_hook_sees_the_old_object_and_the_user(self, kube):
        assert kube.create(GATE, "a", spec={"version": 2})["spec"]["owner"] == "towline-admin"
        assert denial(lambda: kube.edit(GATE, "a", version=1)).endswith("version can't go down")
        kube.edit(GATE, "a", version=3)
        kube.ready(GATE, "a")

    def test_a_delete_can_be_denied(self, kube):
        kube.create(GATE, "a", metadata={"labels": {"protected": "yes"}}, spec={})
        assert denial(lambda: kube.delete(GATE, "a")).endswith("it is protected")
        kube.patch(GATE, "a", {"metadata": {"labels": None}})
        kube.delete(GATE, "a")
        kube.wait_gone(GATE, "a")

    def test_a_pod_gains_a_sidecar_once_and_only_if_it_is_selected(self, kube):
        kube.wait("ServiceAccount", "default")
        spec = {"containers": [{"name": "app", "image": "app:1"}]}
        kube.create("Pod", "a", metadata={"labels": {"inject": "true"}}, spec=spec)
        edited = kube.patch("Pod", "a", {"metadata": {"labels": {"b": "c"}}})
        assert [each["name"] for each in edited["spec"]["containers"]] == ["app", "sidecar"]
        assert len(kube.create("Pod", "b", spec=spec)["spec"]["containers"]) == 1

    def test_an_error_or_an_overrun_denies_an_own_kind_and_admits_anothers(self, kube, gates):
        said = denial(lambda: kube.create(GATE, "a", spec={"do": "crash"}))
        assert said.endswith('"judge" failed with KeyError; the renderer\'s log has the cause')
        assert "a private detail" in gates.log
        said = denial(lambda: kube.create(GATE, "a", spec={"do": "spin"}))
        assert said.endswith("it did not finish in 2 s")
        for order in ("crash", "spin"):
            kube.create("ConfigMap", order, metadata=told(order))
        kube.create("ConfigMap", "b")
        assert "UPDATE" in denial(lambda: kube.patch("ConfigMap", "b", {"metadata": told("deny")}))
        assert "please" in denial(lambda: kube.create("ConfigMap", "a", metadata=told("deny")))
        count = "towline_webhook_seconds_count"
        labels = {"hook": "lenient.gates.towline.dev", "outcome": "error"}
        eventually(lambda: gates.metric("run", count, **labels) == 2)

    @pytest.mark.parametrize("order", ["deny", "crash"])
    def test_guarantee_11_a_secret_is_in_no_reply_or_log(self, kube, kubectl, gates, order):
        password = secrets.token_hex(8)
        metadata = {"name": "a", "namespace": kube.namespace, **told(order)}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        said = kubectl("create", given=secret | {"stringData": {"password": password}}).stderr
        assert "Warning: saw ***" in said and "denied the request" in said
        assert password not in said + gates.log

    def test_dropping_a_finalizer_is_no_way_round_a_hook(self, kube):
        kube.create(GATE, "a", metadata={"finalizers": ["a.test/b"]}, spec={})
        patch = {"metadata": {"finalizers": None}, "spec": {"do": "deny"}}
        assert "please" in denial(lambda: kube.patch(GATE, "a", patch))

    def test_a_kind_is_written_in_one_shape_and_read_in_another(self, kube):
        notes = {"labels": {"a": "b"}, "annotations": {"c": "d"}}
        kube.create(OLD_TANK, "a", metadata=notes, spec={"litres": 2})
        new = kube.ready(TANK, "a")
        assert new["spec"] == {"volume": {"millilitres": 2000}, "paint": "grey"}
        assert new["metadata"].items() >= notes.items()

        kube.edit(TANK, "a", volume={"millilitres": 5000})
        new, old = kube.ready(TANK, "a"), kube.ready(OLD_TANK, "a")
        assert old["spec"] == {"litres": 5, "colour": "grey"}
        assert (old["status"].pop("litres"), new["status"].pop("millilitres")) == (5, 5000)
        assert old["status"] == new["status"]

    def test_managers_of_both_versions_can_apply_their_own_fields(self, kube):
        kube.apply(tank(kube, "v1", "a", volume={"millilitres": 3000}), "new")
        kube.ready(TANK, "a")
        for colour in ("red", "green", "blue"):
            kube.apply(tank(kube, "v1alpha1", "a", colour=colour), "old")
            found = kube.apply(tank(kube, "v1", "a", volume={"millilitres": 4000}), "new")
            assert found["spec"] == {"volume": {"millilitres": 4000}, "paint": colour}
        assert kube.apply(tank(kube, "v1alpha1", "a"), "old")["spec"] == {
            "litres": 4,
            "colour": "grey",
        }

    def test_a_field_that_leaves_an_apply_of_the_old_version_returns_to_its_default(self, kube):
        kube.apply(tank(kube, "v1alpha1", "a", litres=1, colour="red"))
        kube.ready(TANK, "a")
        assert kube.apply(tank(kube, "v1alpha1", "a", litres=1))["spec"]["colour"] == "grey"

    def test_each_hook_is_a_span_in_the_trace_of_the_request(self, sandbox, kube, jaeger):
        trace, plane = secrets.token_hex(16), sandbox.cluster
        headers = {"Authorization": f"Bearer {plane.token}", "Content-Type": "application/json"}
        headers["traceparent"] = f"00-{trace}-{secrets.token_hex(8)}-01"
        client = http.client.HTTPSConnection("127.0.0.1", plane.port, context=plane.ssl_context())
        with contextlib.closing(client):
            client.request("POST", kube.path(GATE), json.dumps(gate(kube, "a", do="deny")), headers)
            assert client.getresponse().read()

        def spans():
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            try:
                with opener.open(f"{jaeger.url}/api/traces/{trace}", timeout=10) as response:
                    return json.load(response)["data"][0]["spans"]
            except urllib.error.HTTPError as error:
                error.close()

        def outcomes():
            tags = {s["operationName"]: {t["key"]: t["value"] for t in s["tags"]} for s in spans()}
            return {name: each["outcome"] for name, each in tags.items()}

        eventually(lambda: outcomes() == {"mutate Gate": "patched", "validate Gate": "denied"})

    @pytest.mark.parametrize(
        ("path", "body", "status"),
        [
            ("/validate/a", "", 400),
            ("/validate/a", b"\xff{", 400),
            ("/validate/a", "[" * 100_000, 400),
            ("/mutate/a", '{"kind":"AdmissionReview","request":{"uid":"1"}}', 400),
            (
                "/mutate/a",
                '{"kind":"AdmissionReview","request":{"uid":"1","operation":"CREATE","object":1}}',
                400,
            ),
            (
                "/convert",
                '{"kind":"ConversionReview","request":'
                '{"uid":"1","desiredAPIVersion":"a/v1","objects":[{"kind":[]}]}}',
                400,
            ),
            ("/validate", "{}", 404),
        ],
        ids=lambda value: str(value)[:20],
    )
    def test_what_is_no_review_is_refused(self, gates, path, body, status):
        assert post(gates, path, body)[0] == status

    def test_an_oversized_review_is_refused_unread(self, gates):
        status, said = post(gates, "/validate/a", None, **{"Content-Length": str(2**24 + 1)})
        assert (status, said) == (413, "a review may have 16,777,216 bytes\n")
        eventually(lambda: gates.metric("run", "towline_webhook_refusals_total", reason="size"))

    def test_a_ca_bundle_that_is_wiped_is_put_back(self, admin, kube, gates):
        name = f"gates.{gates.namespace}.towline.dev"
        admin.patch(
            VALIDATING, name, [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
        )
        admin.wait(VALIDATING, name, lambda found: found["webhooks"][0]["clientConfig"]["caBundle"])
        until_judged(kube)

    def test_no_request_fails_through_a_renewal_with_slots_blocked_and_nats_down(
        self, sandbox, kube, gates
    ):
        for number in range(20):
            kube.create(GATE, f"stuck-{number}", spec={"do": "block a slot"})
        kube.create(TANK, "a", spec={"volume": {"millilitres": 1000}})
        failures, done = [], threading.Event()

        def write():
            path = f"{kube.path(GATE)}?dryRun=All"
            while not done.wait(0.02):
                try:
                    assert kube.request("POST", path, gate(kube, "a"))["spec"]["owner"]
                    kube.request("POST", f"{kube.path(OLD_TANK)}?dryRun=All", old)
                except Exception as error:
                    failures.append(error)

        old = tank(kube, "v1alpha1", "b", litres=1)
        writer = threading.Thread(target=write)
        writer.start()
        try:
            eventually(lambda: gates.log.count("issued a certificate") > 1)
            first = served_certificate(gates)
            sandbox.nats.kill()
            eventually(lambda: served_certificate(gates) != first)
            eventually(lambda: ssl.DER_cert_to_PEM_cert(first) not in trusted(gates))
        finally:
            done.set()
            writer.join()
            sandbox.nats.restart()
        assert failures == []
        for number in range(20):
            kube.edit(GATE, f"stuck-{number}", do="")

    def test_hooks_answer_while_the_slots_interpreter_stands_still(self, kube, gates):
        gates.one("run").freeze()
        try:
            assert kube.create(GATE, "a", spec={})["spec"]["owner"]
        finally:
            gates.one("run").thaw()

    def test_a_dead_renderer_blocks_no_status_pause_or_restart(self, kube, gates):
        protected = {"labels": {"protected": "yes"}, "finalizers": ["a.test/b"]}
        kube.create(GATE, "a", metadata=protected, spec={})
        kube.create(GATE, "b", metadata={"finalizers": ["a.test/b"]}, spec={})
        kube.create("Secret", "held", metadata=told("admit") | {"finalizers": ["a.test/b"]})
        gates.one("run").kill()

        def is_dead():
            try:
                kube.request("POST", f"{kube.path(GATE)}?dryRun=All", gate(kube, "c"))
            except Refused as refusal:
                return "connection refused" in str(refusal)

        eventually(is_dead)
        assert "failed calling" in denial(
            lambda: kube.patch("Secret", "held", {"metadata": told("x")})
        )
        kube.patch("Secret", "held", {"metadata": {"finalizers": None}})
        kube.set_status(GATE, "a", note="written")
        for value in ("true", None):
            kube.patch(GATE, "a", {"metadata": {"annotations": {"towline.dev/paused": value}}})
        more = {"annotations": {"towline.dev/paused": "true", "other": "note"}}
        assert "failed calling" in denial(lambda: kube.patch(GATE, "a", {"metadata": more}))
        assert "failed calling" in denial(lambda: kube.delete(GATE, "a"))
        kube.delete(GATE, "b")
        kube.patch(GATE, "b", {"metadata": {"finalizers": None}})
        assert kube.get(GATE, "b") is None
        assert denial(lambda: kube.create("Secret", "a", metadata=told("x")))
        for namespace in (gates.namespace, "kube-system"):
            kube.create("Secret", "a", namespace, metadata=told("x"))


def trusted(gates):
    secret = gates.kube.get("Secret", "towline-webhook-gates", gates.namespace)
    return base64.b64decode(secret["data"]["ca.crt"]).decode()


def connect(gates):
    context = ssl.create_default_context(cadata=trusted(gates))
    connection = http.client.HTTPSConnection("127.0.0.1", gates.port, context=context, timeout=30)
    connection.connect()
    return contextlib.closing(connection)


def served_certificate(gates):
    with connect(gates) as connection:
        return connection.sock.getpeercert(binary_form=True)


def post(gates, path, body, **headers):
    with connect(gates) as connection:
        connection.request("POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_a_controller_keeps_working_while_its_stored_version_changes(
    sandbox, admin, kube, tmp_path
):
    old, new, crd = "moving.test/v1alpha1/Tank", "moving.test/v1/Tank", "tanks.moving.test"

    def applied(version, manager, **spec):
        return kube.apply(tank(kube, "", "a", **spec) | {"apiVersion": version}, manager)

    with Installation(admin, sandbox.env, GATES, tmp_path, GROUP="moving.test") as site:

        def release(stage):
            for process in site.all("run"):
                assert process.stop() == 0
            site.env |= {"STAGE": stage, "TOWLINE_REVISION": stage}
            site.up(("run",))

        release("old")
        applied("moving.test/v1alpha1", "first", litres=1)
        kube.create(old, "untouched", spec={"litres": 7})
        kube.ready(old, "untouched")
        child = uid(kube.wait("ConfigMap", "a"))

        release("both")
        kube.edit(new, "a", volume={"millilitres": 2000})
        assert kube.ready(new, "a")["status"]["millilitres"] == 2000
        assert kube.ready(new, "untouched")["status"]["millilitres"] == 7000
        refusal = site.cli("uninstall", GATES, check=False)
        assert refusal.returncode == 2 and "run `towline migrate`" in refusal.stderr
        assert admin.names("Controller", site.namespace) == ["gates-gate", "gates-tank"]

        assert f"{crd}: 2 objects rewritten" in site.cli("migrate", GATES).stdout
        assert admin.get(CRD, crd)["status"]["storedVersions"] == ["v1"]
        assert f"{crd}: 0 objects rewritten" in site.cli("migrate", GATES).stdout

        release("new")
        assert admin.get(CRD, crd)["spec"]["conversion"] == {"strategy": "None"}
        applied("moving.test/v1", "second", volume={"millilitres": 3000})
        assert kube.ready(new, "a")["status"]["millilitres"] == 3000
        assert uid(kube.wait("ConfigMap", "a", lambda c: c["data"]["ml"] == "3000")) == child
        assert kube.get(new, "untouched")["spec"]["volume"] == {"millilitres": 7000}
        sandbox.cluster.restart_controller_manager()
        kube.delete(new, "untouched")
        kube.wait_gone("ConfigMap", "untouched")

        site.cli("install", GATES, STAGE="both")
        site.cli("uninstall", GATES, STAGE="both")
        assert not admin.names(
            VALIDATING, labelSelector=f"towline.dev/installation={site.namespace}"
        )
        versions = admin.get(CRD, crd)["spec"]["versions"]
        assert {each["name"]: each["served"] for each in versions} == {
            "v1": True,
            "v1alpha1": False,
        }
