"""NATS as users run it: short of a server, behind TLS, and with the shipped permissions."""

import asyncio
import functools
import re
import socket
import socketserver
import ssl
import subprocess
import threading
import types

import nats.errors
import pytest

from tests.support.bus import on_bus
from tests.support.cluster import condition
from tests.support.installation import ROOT, SERVICES
from tests.support.lab import Lab, data
from tests.support.waiting import eventually
from towline.bus import queues
from towline.bus.connection import BUS_ERRORS, Connection
from towline.bus.subjects import Hop
from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline.sandbox import Certificates, NatsCluster, NatsServer, find_binary, free_port

SHORT = "the queues on NATS have fewer than 3 replicas"


def connect(**settings):
    async def run():
        async with Connection(Settings(**settings), "tests", patient=False) as connection:
            return connection.connected

    return asyncio.run(run())


def groups(url):
    """Each stream's and consumer's leader and followers, or None while NATS can't say."""

    async def look(client):
        js = client.jetstream(timeout=2)
        found = {each.config.name: each.cluster for each in await js.streams_info()}
        for name in list(found):
            found |= {f"{name}/{c.name}": c.cluster for c in await js.consumers_info(name)}
        return found

    try:
        return on_bus(url, look)
    except BUS_ERRORS:
        return None


@pytest.mark.long
def test_streams_made_while_a_server_is_down_get_their_replicas_and_outlive_their_first_host(
    install, admin, kube
):
    with NatsCluster(3) as cluster:
        servers = {f"nats-{number}": each for number, each in enumerate(cluster.servers, 1)}
        late = servers.pop("nats-3")
        late.stop()
        eventually(lambda: groups(cluster.url) == {})
        lab = Lab(install, admin, ("run",), NATS_URL=cluster.url)
        lab.make(kube, maps={"a": {}})
        home = lab.towline.namespace
        kube.ready("Controller", "lab-kit", says=SHORT, namespace=home)
        assert SHORT in lab.towline.log and SHORT in lab.towline.cli("status").stdout
        before = eventually(lambda: groups(cluster.url))
        assert len(before) > 4  # 2.9 gives each one server; 2.15, three, of which one is down

        late.restart()

        def replicated():
            after = groups(cluster.url) or {}
            short = {n: g for n, g in after.items() if sum(p.current for p in g.replicas or ()) < 2}
            assert not short, str(short)
            return len(after) == len(before)

        eventually(replicated)
        kube.wait("Controller", "lab-kit", lambda c: not condition(c, "Ready")["message"], home)
        servers[before["TOWLINE_APPLY"].leader].kill()
        kube.edit(lab.kit, "kit", maps={"a": {"v": "after"}})
        data(kube, "kit-a", {"v": "after"})


@pytest.mark.parametrize("asked_by", ["url", "ca", "certificate"])
def test_a_server_with_no_tls_is_refused_and_is_sent_nothing(asked_by, tmp_path):
    certificates, heard = Certificates.create(tmp_path), []
    with NatsServer() as server:

        class Tap(socketserver.StreamRequestHandler):
            def handle(self):
                with socket.create_connection(("127.0.0.1", server.port)) as upstream:
                    self.wfile.write(upstream.recv(65536))
                heard.append(self.request.recv(65536))

        with socketserver.TCPServer(("127.0.0.1", 0), Tap) as tap:
            threading.Thread(target=tap.serve_forever, args=[0.05], daemon=True).start()
            address = f"127.0.0.1:{tap.server_address[1]}"
            client = {"nats_cert": certificates.client_cert, "nats_key": certificates.client_key}
            settings = {"nats_url": f"nats://{address}"} | {
                "url": {"nats_url": f"tls://{address}"},
                "ca": {"nats_ca": certificates.ca},
                "certificate": client,
            }[asked_by]
            with pytest.raises(TowlineError, match="the server offers no TLS"):
                connect(**settings, nats_user="me", nats_password="secret")
            tap.shutdown()
    assert set(heard) == {b""}


def test_an_authority_from_a_plain_openssl_req_is_trusted_on_every_python(tmp_path, monkeypatch):
    def openssl(arguments):
        subprocess.run(["openssl", *arguments.split()], cwd=tmp_path, check=True)

    new_key = "-newkey rsa:2048 -nodes"
    (tmp_path / "san").write_text("subjectAltName=IP:127.0.0.1")
    openssl(f"req -x509 {new_key} -keyout ca.key -out ca.crt -subj /CN=ca")
    openssl(f"req {new_key} -keyout nats.key -out nats.csr -subj /CN=nats")
    openssl("x509 -req -in nats.csr -CA ca.crt -CAkey ca.key -set_serial 1 -extfile san -out crt")
    usual = ssl.create_default_context

    def as_in_python_3_13(*arguments, **options):
        context = usual(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    config = f'tls {{ cert_file: "{tmp_path}/crt", key_file: "{tmp_path}/nats.key" }}'
    with NatsServer(config=config) as server:
        url = server.url.replace("nats:", "tls:")
        assert connect(nats_url=url, nats_ca=tmp_path / "ca.crt")
        with pytest.raises(TowlineError, match="certificate verify failed"):
            connect(nats_url=url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
        assert connect(nats_url=url)


def test_the_shipped_permissions_admit_the_newest_acks_that_the_server_has(install, admin, kube):
    shipped = (ROOT / "deploy/compose.nats.conf").read_text()
    config = re.sub(r"local-[-\w]+", "sesame", shipped[shipped.index("authorization {") :])
    version = subprocess.check_output([find_binary("nats-server"), "--version"], text=True)
    if [int(each) for each in re.findall(r"\d+", version)] >= [2, 14]:
        config += "feature_flags { js_ack_fc_v2: true }"
    with NatsServer(config=config) as server:
        lab = Lab(install, admin, (), NATS_URL=f"127.0.0.1:{server.port}", NATS_PASSWORD="sesame")
        lab.towline.install()
        for service in SERVICES:
            lab.towline.start(service, NATS_USER=service)
        lab.make(kube, maps={"a": {}})

        async def unacknowledged(client):
            return [each.state.messages for each in await client.jetstream().streams_info()][1:]

        as_watcher = f"nats://watcher:sesame@127.0.0.1:{server.port}"
        options = {"inbox_prefix": "_INBOX_watcher"}
        eventually(lambda: on_bus(as_watcher, unacknowledged, **options) == [0, 0, 0])
        assert "violation" not in lab.towline.log.lower()

        async def may_publish(client, subject):
            await client.publish(subject)
            for _ in range(2):  # the first ping can overtake the message
                await client.flush()
            return client.last_error is None

        as_renderer = f"nats://renderer:sesame@127.0.0.1:{server.port}"
        for subject, allowed in {
            "$JS.ACK._.hash.TOWLINE_RENDER.queue.1.1.1.1.0": True,
            "$JS.ACK._.hash.TOWLINE_APPLY.queue.1.1.1.1.0": False,
            "$JS.ACK.TOWLINE_APPLY.queue.TOWLINE_RENDER.1.1.1.0": False,
        }.items():
            assert on_bus(as_renderer, functools.partial(may_publish, subject=subject)) is allowed


def test_jetstreams_answer_is_decoded_and_not_searched(monkeypatch):
    monkeypatch.setattr(queues.codec, "encode", lambda work: b"work")
    work = types.SimpleNamespace(ticket=types.SimpleNamespace(controller="c", revision="r"))

    async def run(url):
        async with Connection(Settings(nats_url=url), "tests", patient=False) as connection:
            js = queues.jetstream(connection)
            await js.add_stream(
                name="error", subjects=[Hop.APPLY.subjects], max_msgs=1, discard="new"
            )
            await queues.send(connection, Hop.APPLY, work, {})
            with pytest.raises(nats.errors.Error, match=r"message: maximum messages exceeded$"):
                await queues.send(connection, Hop.APPLY, work, {})

    with NatsServer() as server:
        asyncio.run(run(server.url))


@pytest.mark.filterwarnings("ignore:parameter .timeout.:DeprecationWarning")  # in nats-py
def test_a_websocket_url_works():
    port = free_port()
    with NatsServer(config=f'websocket {{ listen: "127.0.0.1:{port}", no_tls: true }}') as server:
        assert connect(nats_url=server.url_at(port).replace("nats:", "ws:"))
