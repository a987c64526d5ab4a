"""Each kubeconfig goes to kubectl and to Towline, and a real API server says who they are."""

import asyncio
import base64
import codecs
import contextlib
import json
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
from unittest import mock

import certifi
import pytest
import yaml

from tests.support.installation import ROOT, clean_env, towline
from tests.support.proxy import TcpProxy
from towline.kube import credentials
from towline.kube.transport import JSON, Transport
from towline.protocol.errors import TowlineError
from towline.sandbox import find_binary
from towline.sandbox.control_plane import ADMIN

V1 = "client.authentication.k8s.io/v1"
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
PLUGIN = f"""#!{sys.executable}
import json, os, sys
with open(sys.argv[0] + ".calls", "a") as calls:
    print(os.environ["KUBERNETES_EXEC_INFO"].strip(), file=calls)
print("open this link to sign in", file=sys.stderr)
status = json.loads(os.environ["STATUS"])
print(json.dumps({{"apiVersion": "{V1}", "kind": "ExecCredential", "status": status}}))
"""


async def ask(transport):
    answer = await transport.request("", "create", "POST", REVIEWS, REVIEW.encode())
    return json.loads(answer)["status"]["userInfo"]


class Desk:
    """A user's home folder and environment, with both programs."""

    def __init__(self, cluster, home):
        self.cluster, self.home = cluster, home
        self.env = {k: v for k, v in clean_env(HOME=home).items() if "proxy" not in k.lower()}

    def config(self, name="dev", user=None, cluster=None, current=None, **context):
        """A field of `cluster` that is None is left out."""
        usual = {"server": self.cluster.url, "certificate-authority": str(self.cluster.ca_file)}
        fields = {k: v for k, v in (usual | (cluster or {})).items() if v is not None}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name if current is None else current,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
            "clusters": [{"name": name, "cluster": fields}],
            "users": [{"name": name, "user": user or self.acting_as(name)}],
        }

    def acting_as(self, name):
        return {"token": self.cluster.token, "as": name}

    def use(self, *configs):
        """Each file gets a folder of its own: 0/, 1/ and so on. None is a missing file."""
        paths = [self.home / str(number) / "config" for number in range(len(configs))]
        for path, config in zip(paths, configs, strict=True):
            path.parent.mkdir(exist_ok=True)
            if config is not None:
                path.write_bytes(
                    config if isinstance(config, bytes) else yaml.dump(config).encode()
                )
        self.env["KUBECONFIG"] = os.pathsep.join(map(str, paths))

    def file(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o700)
        return path

    def plugin(self, status, **more):
        self.file("0/bin/login", PLUGIN)
        env = [{"name": "STATUS", "value": json.dumps(status)}]
        usual = {"apiVersion": V1, "command": "bin/login", "interactiveMode": "Never", "env": env}
        return {"exec": usual | more}

    def plugin_calls(self):
        return list(map(json.loads, (self.home / "0/bin/login.calls").read_text().splitlines()))

    def kubectl(self, context=""):
        command = [
            find_binary("kubectl"),
            f"--context={context}",
            "create",
            "--raw",
            REVIEWS,
            "-f-",
        ]
        return subprocess.run(command, input=REVIEW, env=self.env, text=True, capture_output=True)

    def towline(self, context=None, action=ask):
        async def run():
            async with Transport(self.env.get("KUBECONFIG"), "tests", 0, context) as transport:
                return await action(transport)

        with mock.patch.dict(os.environ, self.env, clear=True):
            return asyncio.run(run())

    def both(self, context=""):
        """Who both are."""
        done = self.kubectl(context)
        assert done.returncode == 0, done.stderr
        user = json.loads(done.stdout)["status"]["userInfo"]
        assert self.towline(context) == user
        return user

    def refusal(self, context=""):
        with pytest.raises(TowlineError) as refused:
            self.towline(context)
        assert self.cluster.token not in str(refused.value)
        return str(refused.value)


@pytest.fixture
def desk(sandbox, tmp_path):
    return Desk(sandbox.cluster, tmp_path)


@pytest.fixture
def proxy(sandbox):
    """An HTTP and SOCKS proxy that always leads to the API server, and notes each request."""
    heads = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            accepted = b"HTTP/1.1 200 OK\r\n\r\n"
            if self.rfile.peek(1)[0] == 5:
                self.rfile.read(self.rfile.read(2)[1])
                self.wfile.write(b"\5\0")
                heads.append(f"SOCKS {self.rfile.read(self.rfile.read(5)[4] + 2)[:-2].decode()}")
                accepted = b"\5\0\0\1" + bytes(6)
            else:
                heads.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            if "forbidden.invalid" in heads[-1]:
                self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            with socket.create_connection(("127.0.0.1", sandbox.cluster.port)) as upstream:
                self.wfile.write(accepted)
                other = {self.request: upstream, upstream: self.request}
                with contextlib.suppress(OSError):
                    while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                        other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", heads
        server.shutdown()


def test_the_first_files_current_context_wins_and_a_flag_beats_it(desk):
    with TcpProxy(desk.cluster.port) as prod:
        elsewhere = {"server": f"https://127.0.0.1:{prod.port}"}
        desk.use(desk.config("dev"), desk.config("prod", cluster=elsewhere))

        assert desk.both("prod")["username"] == "prod"
        prod.refuse()
        assert desk.both()["username"] == "dev"
        assert f"cannot reach the API server at {elsewhere['server']}" in desk.refusal("prod")


@pytest.mark.parametrize(
    "first", [None, b"", b"# nothing\n", b'current-context: ""\nclusters: null\nusers: null\n']
)
def test_a_file_that_is_missing_or_sets_nothing_is_passed_over(desk, first):
    desk.use(first, desk.config("dev"), desk.config("prod"))
    desk.env["KUBECONFIG"] = os.pathsep + desk.env["KUBECONFIG"] + os.pathsep
    assert desk.both()["username"] == "dev"


def test_the_first_definition_of_a_name_wins_whole(desk):
    later = desk.acting_as("later") | {"as-groups": ["later"]}
    desk.use(desk.config(current=""), desk.config(user=later))
    assert desk.both() == {"username": "dev", "groups": ["system:authenticated"]}


@pytest.mark.parametrize(
    "save",
    [
        lambda config: codecs.BOM_UTF8 + yaml.dump(config).replace("\n", "\r\n").encode(),
        lambda config: yaml.dump(config).encode("utf-16"),
        lambda config: json.dumps(config, indent="\t").encode(),
        lambda config: f"---\n{yaml.dump(config)}---\n".encode(),
    ],
    ids=["bom-crlf", "utf-16", "json", "separators"],
)
def test_a_file_is_read_however_it_was_saved(desk, save):
    desk.use(save(desk.config()))
    assert desk.both()["username"] == "dev"


def test_relative_paths_start_from_the_file_that_holds_them(desk):
    certificates = desk.cluster.certificates
    desk.file("1/ca", certificates.ca.read_text())
    desk.file("2/tls/crt", certificates.client_cert.read_text())
    desk.file("2/tls/key", certificates.client_key.read_text())
    whole = desk.config(
        user={"client-certificate": "tls/crt", "client-key": "./tls/key"},
        cluster={"certificate-authority": "ca"},
    )
    parts = (["current-context", "contexts"], ["clusters"], ["users"])
    desk.use(*({key: whole[key] for key in keys} for keys in parts))
    assert desk.both()["username"] == "towline"


def test_a_token_file_beats_a_token_and_a_token_beats_a_plugin(desk):
    desk.file("0/token", desk.cluster.token + "\r\n")
    desk.use(desk.config(user={"token": "stale", "tokenFile": "token"}))
    assert desk.both()["username"] == ADMIN

    desk.use(desk.config(user={"token": desk.cluster.token} | desk.plugin({"token": "wrong"})))
    assert desk.both()["username"] == ADMIN


def test_every_part_of_an_impersonation_is_sent(desk):
    extra = {"example.com/a b": ["p", "q"]}
    more = {"as-uid": "7", "as-groups": ["one", "two"], "as-user-extra": extra}
    desk.use(desk.config(user=desk.acting_as("zoë") | more))

    groups = ["one", "two", "system:authenticated"]
    assert desk.both() == {"username": "zoë", "uid": "7", "groups": groups, "extra": extra}


@pytest.mark.parametrize("form", ["slash", "insecure", "inline authority"])
def test_the_forms_of_a_cluster(desk, form):
    url, no_file = desk.cluster.url, {"certificate-authority": None}
    inline = base64.b64encode(desk.cluster.ca_file.read_bytes()).decode()
    clusters = {
        "slash": {"server": f"{url}/"},
        "insecure": no_file | {"insecure-skip-tls-verify": True},
        "inline authority": no_file | {"certificate-authority-data": inline},
    }
    desk.use(desk.config(cluster=clusters[form]))
    assert desk.both()["username"] == "dev"


def test_a_plugin_is_found_beside_its_file_is_told_the_cluster_and_may_prompt(desk, capfd):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    user = desk.plugin({"token": desk.cluster.token}, provideClusterInfo=True)
    desk.use(desk.config(user=user, cluster={"extensions": [extension]}))

    assert desk.both()["username"] == ADMIN
    *_, kubectls, ours = desk.plugin_calls()
    assert ours == kubectls and ours["spec"]["cluster"]["config"] == {"audience": "x"}
    assert "open this link" in capfd.readouterr().err


def test_a_plugin_may_give_a_certificate(desk):
    certificates = desk.cluster.certificates
    status = {
        "clientCertificateData": certificates.client_cert.read_text(),
        "clientKeyData": certificates.client_key.read_text(),
    }
    desk.use(desk.config(user=desk.plugin(status)))
    assert desk.both()["username"] == "towline"


@pytest.mark.parametrize(("expiry", "calls"), [("2999", 2), ("2001", 3)])
def test_a_plugin_runs_again_only_if_its_credential_expires_or_is_refused(desk, expiry, calls):
    status = {"token": "any", "expirationTimestamp": f"{expiry}-01-01T00:00:00Z"}
    desk.use(desk.config(user=desk.plugin(status)))

    async def renew(_):
        paths = desk.env["KUBECONFIG"]
        first = await credentials.load(paths)
        (desk.home / "0/bin/login.calls").write_text("{}\n")
        second = await credentials.load(paths, earlier=first)
        await credentials.load(paths, earlier=second, refused=True)

    desk.towline(action=renew)
    assert len(desk.plugin_calls()) == calls


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"command": "no-such-login", "installHint": "brew install it"}, "\nbrew install it"),
        ({"command": "false"}, "the exec plugin false ended with status 1"),
        ({"command": "true"}, "the exec plugin true printed no ExecCredential"),
        ({"interactiveMode": "Always"}, "there is no terminal"),
        ({"apiVersion": f"{V1}beta1"}, f"answered in {V1}, not in {V1}beta1"),
        ({"apiVersion": f"{V1}alpha1"}, "exec.apiVersion"),
        ({"env": [{"name": "STATUS", "value": "{}"}]}, "neither a token nor a certificate"),
    ],
)
def test_a_plugin_that_fails_kubectl_is_refused_by_name(desk, change, says):
    desk.use(desk.config(user=desk.plugin({"token": desk.cluster.token}, **change)))
    assert desk.kubectl().returncode and says in desk.refusal()


@pytest.mark.parametrize(
    ("user", "cluster", "says"),
    [
        ({"token": "a", "as-groups": ["b"]}, {}, "but no user in as"),
        ({"token": "a", "username": "b"}, {}, "both a token and a username"),
        ({"token": "a\nb"}, {}, "Authorization holds a control character"),
        ({"tokenFile": "absent"}, {}, "0/absent"),
        ({"client-certificate-data": "YQ=="}, {}, "but no client-key"),
        ({"auth-provider": {"name": "gcp"}}, {}, 'auth-provider "gcp"'),
        (None, {"insecure-skip-tls-verify": True}, "and insecure-skip-tls-verify"),
        (None, {"certificate-authority": "absent"}, "0/absent"),
        (None, {"certificate-authority-data": "YQ=="}, "both certificate-authority and"),
        (None, {"tls-server-name": "other"}, "'other'"),
        (None, {"proxy-url": "ftp://127.0.0.1"}, "proxy-url is a ftp proxy"),
    ],
)
def test_what_kubectl_refuses_is_refused_by_name(desk, user, cluster, says):
    desk.use(desk.config(user=user, cluster=cluster))
    assert desk.kubectl().returncode and says in desk.refusal()


def test_a_server_with_no_scheme_is_refused(desk):
    desk.use(desk.config(cluster={"server": desk.cluster.url.removeprefix("https://")}))
    assert desk.kubectl().returncode and "does not start with https://" in desk.refusal()


def test_a_context_that_leads_nowhere_is_refused_with_the_choices(desk):
    desk.use(desk.config("dev", current=""), desk.config("prod", current=""))
    assert "no current-context; give --context one of: dev, prod" in desk.refusal()
    assert 'no context "prd"; give --context one of: dev, prod' in desk.refusal("prd")

    desk.use(desk.config() | {"users": []})
    assert 'names the user "dev", which is absent' in desk.refusal()


def test_an_oidc_token_is_used_until_it_expires(desk):
    def use(expiry):
        claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode()
        token = f"head.{claims.rstrip('=')}.signature"
        desk.use(
            desk.config(user={"auth-provider": {"name": "oidc", "config": {"id-token": token}}})
        )
        return token

    token = use(time.time() + 3600)
    found = asyncio.run(credentials.load(desk.env["KUBECONFIG"]))
    assert found.headers == [("Authorization", f"Bearer {token}")]
    use(1)
    assert "id-token is absent or has expired" in desk.refusal()


def test_no_credential_is_sent_in_the_clear(desk):
    desk.use(desk.config(user={"token": "a"}, cluster={"server": "http://127.0.0.1:1/prefix/"}))
    found = asyncio.run(credentials.load(desk.env["KUBECONFIG"]))
    assert (found.server, found.headers) == ("http://127.0.0.1:1/prefix", [])


@pytest.mark.parametrize("setting", ["proxy-url", "HTTPS_PROXY", "https_proxy"])
def test_a_proxy_is_used_with_its_password(desk, proxy, setting):
    address, heads = proxy
    cluster = {"server": "https://cluster.invalid:6443", "tls-server-name": "localhost"}
    (cluster if setting == "proxy-url" else desk.env)[setting] = f"http://me:p%40ss@{address}"
    desk.use(desk.config(cluster=cluster))

    assert desk.both()["username"] == "dev"
    assert len(heads) >= 2
    for head in heads:
        assert head.startswith("CONNECT cluster.invalid:6443 ")
        assert base64.b64encode(b"me:p@ss").decode() in head and desk.cluster.token not in head


def test_loopback_skips_the_environments_proxy(desk, proxy):
    desk.env["HTTPS_PROXY"], heads = proxy
    desk.use(desk.config())
    assert desk.both()["username"] == "dev" and heads == []


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(desk, proxy):
    address, _ = proxy
    cluster = {"server": "https://forbidden.invalid", "proxy-url": f"http://me:secret@{address}"}
    desk.use(desk.config(cluster=cluster))
    said = desk.refusal()
    assert (
        f"through the proxy http://{address}: " in said and "403" in said and "secret" not in said
    )


def test_a_socks_proxy_is_used_and_resolves_the_name(desk, proxy):
    address, heads = proxy
    cluster = {"server": "https://cluster.invalid:6443", "tls-server-name": "localhost"}
    desk.use(desk.config(cluster=cluster | {"proxy-url": f"socks5://{address}"}))

    assert desk.both()["username"] == "dev"
    assert len(heads) >= 2 and set(heads) == {"SOCKS cluster.invalid"}


def test_a_watch_goes_through_a_proxy(desk, proxy):
    desk.use(
        desk.config(user={"token": desk.cluster.token}, cluster={"proxy-url": f"http://{proxy[0]}"})
    )

    async def watch(transport):
        since = json.loads(await transport.request("", "list", "GET", "/api/v1/namespaces"))
        query = (
            f"watch=true&timeoutSeconds=1&resourceVersion={since['metadata']['resourceVersion']}"
        )
        opened = [
            each async for each in transport.lines("", f"/api/v1/namespaces?{query}", JSON, 9)
        ]
        with pytest.raises(TowlineError, match="404"):
            await anext(transport.lines("", f"/api/v1/nonsense?{query}", JSON, 9))
        return opened[0]

    assert desk.towline(action=watch) == []


def test_an_authority_in_the_kubeconfig_replaces_the_systems(desk):
    desk.env["SSL_CERT_FILE"] = str(desk.cluster.ca_file)
    desk.use(desk.config(cluster={"certificate-authority": None}))
    assert desk.both()["username"] == "dev"

    desk.use(desk.config(cluster={"certificate-authority": certifi.where()}))
    assert desk.kubectl().returncode and "certificate" in desk.refusal()


def test_a_running_process_stays_on_its_context(desk):
    desk.use(desk.config("dev"), desk.config("prod"))
    first = asyncio.run(credentials.load(desk.env["KUBECONFIG"]))
    desk.use(desk.config("dev", current="prod"), desk.config("prod"))

    renewed = asyncio.run(credentials.load(desk.env["KUBECONFIG"], earlier=first))

    assert ("Impersonate-User", "dev") in renewed.headers


def test_in_a_pod_the_service_account_is_used_and_renewed_unless_there_is_a_kubeconfig(
    desk, kube, monkeypatch
):
    def mount(name):
        kube.create("ServiceAccount", name)
        issued = kube.request("POST", f"{kube.path('ServiceAccount', name)}/token", {"spec": {}})
        desk.file("account/token", issued["status"]["token"])

    async def across_a_rotation(transport):
        before = await ask(transport)
        mount("second")
        kube.delete("ServiceAccount", "first")
        async with asyncio.timeout(60):  # the server remembers a good token for 10 s
            while (after := await ask(transport)) == before:  # noqa: ASYNC110
                await asyncio.sleep(0.2)
        return before["username"], after["username"], transport.default_namespace

    mount("first")
    desk.file("account/ca.crt", desk.cluster.ca_file.read_text())
    desk.file("account/namespace", kube.namespace)
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", desk.home / "account")
    desk.env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    desk.env |= {"KUBERNETES_SERVICE_PORT": str(desk.cluster.port)}
    assert "there is no kubeconfig at" in desk.refusal()
    del desk.env["KUBECONFIG"]

    accounts = [f"system:serviceaccount:{kube.namespace}:{name}" for name in ("first", "second")]
    assert desk.towline(action=across_a_rotation) == (*accounts, kube.namespace)

    desk.file(".kube/config", yaml.dump(desk.config()))
    assert desk.both()["username"] == "dev"


def test_commands_take_a_context_and_those_that_write_say_where(desk, kube):
    admin = {"token": desk.cluster.token}
    desk.use(desk.config("nobody"), desk.config("prod", admin, namespace=kube.namespace))
    env = desk.env | {"TOWLINE_NAMESPACE": kube.namespace}
    target = ROOT / "examples/01_web_app/web_app.py"

    refused = towline("install", target, env=env, check=False)
    assert refused.stdout == f'Using the context "nobody" at {desk.cluster.url}, as "nobody"\n'
    assert refused.returncode == 2 and 'User "nobody" cannot' in refused.stderr

    for command in ("install", "uninstall"):
        said = towline(command, target, "--context=prod", env=env).stdout
        assert said.startswith(f'Using the context "prod" at {desk.cluster.url}\n')
    absent = towline("explain", "configmap/absent", "--context=prod", env=env, check=False)
    assert f"in the namespace {kube.namespace}" in absent.stderr
