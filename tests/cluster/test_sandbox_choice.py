"""The sandbox on a machine such as a Mac, for which conda-forge lacks some of its programs."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest
import yaml

from tests.support.bus import on_bus
from tests.support.cluster import Kube
from tests.support.engine import Engine
from tests.support.installation import ROOT
from towline.sandbox import Sandbox, SandboxError, binaries, choice, find_binary
from towline.sandbox.containers import IMAGES

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "nats-server")


@pytest.fixture
def mac(monkeypatch, tmp_path):
    """Nothing can be fetched, and no engine answers. `mac(name)` puts a program on the PATH."""
    real = {name: find_binary(name) for name in PROGRAMS}

    def unpack(*_):
        raise SandboxError("no candidates were found")

    monkeypatch.setattr(binaries.platform, "machine", lambda: "arm64")
    monkeypatch.setattr(binaries.CondaPackage, "unpack", unpack)
    monkeypatch.setattr(binaries, "SYSTEM_DIRECTORIES", [])
    monkeypatch.delenv("TOWLINE_SANDBOX", raising=False)
    for name in ("PATH", "HOME", "TOWLINE_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
        yield lambda *names: [(tmp_path / name).symlink_to(real[name]) for name in names]


def test_with_no_engine_one_error_says_all_that_is_missing_and_where_to_get_it(mac):
    mac("kube-controller-manager")
    with pytest.raises(SandboxError) as refusal, Sandbox():
        pass

    said = str(refusal.value)
    for words in (
        "etcd: conda-forge has no etcd for arm64",
        "kube-apiserver: no candidates were found",
        "no Docker engine answers",
        "brew install etcd",
        "brew install nats-server",
        "towline dev --context NAME",
    ):
        assert words in said
    assert "kube-controller-manager" not in said


def test_programs_on_the_path_are_enough_and_jaeger_is_done_without(mac, capsys):
    mac("etcd", "kube-apiserver", "nats-server")
    with (
        Sandbox(controller_manager=False, kubelet=False, jaeger=True) as sandbox,
        contextlib.closing(Kube(sandbox.cluster)) as kube,
    ):
        assert "default" in kube.names("Namespace")
        assert (sandbox.jaeger, sorted(sandbox.env)) == (None, ["KUBECONFIG", "NATS_URL"])
    assert "Running without traces" in capsys.readouterr().err


def test_a_wrong_setting_or_a_missing_engine_is_named(mac, monkeypatch):
    for value, says in {"docker": 'is "docker"', "containers": "no Docker engine answers"}.items():
        monkeypatch.setenv("TOWLINE_SANDBOX", value)
        with pytest.raises(SandboxError, match=says):
            choice.nats_server()


ON_A_MAC = """
import platform, sys
platform.machine = lambda: "arm64"
from towline.sandbox import Sandbox, binaries
binaries.SYSTEM_DIRECTORIES.clear()
with Sandbox() as sandbox:
    print(sandbox.kubeconfig, sandbox.nats.url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def owner(tmp_path):
    """An engine, and a way to start a sandbox that has nothing else."""
    with Engine() as engine:
        env = dict.fromkeys(("PATH", "HOME", "TOWLINE_CACHE"), str(tmp_path))
        env |= {"DOCKER_HOST": engine.url, "TESTCONTAINERS_RYUK_DISABLED": "true"}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-c", ON_A_MAC]
        yield engine, lambda: subprocess.Popen(command, env=env, text=True, **pipes)


def test_with_an_engine_the_parts_are_containers_on_loopback_and_are_removed(owner, tmp_path):
    engine, start = owner
    with start() as process:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        kubeconfig, nats_url = line.split()
        env = os.environ | {"KUBECONFIG": kubeconfig, "HOME": str(tmp_path)}
        assert b"default" in subprocess.check_output([find_binary("kubectl"), "get", "ns"], env=env)
        assert on_bus(nats_url, lambda client: client.jetstream().streams_info()) == []

    assert process.returncode == 0 and engine.removed == {0, 1}
    assert {each["Image"] for each in engine.containers} == {IMAGES["kubernetes"], IMAGES["nats"]}
    for host in (each["HostConfig"] for each in engine.containers):
        assert not host.get("Binds") and not host.get("Privileged")
        assert {port["HostIp"] for (port,) in host["PortBindings"].values()} == {"127.0.0.1"}


def test_a_container_that_does_not_start_is_named_and_removed(owner):
    engine, start = owner
    engine.refuse_to_start = True
    with start() as process:
        said = process.communicate()[1].splitlines()[-1]
    assert "SandboxError: cannot start " in said and "no space left" in said
    assert 0 in engine.removed


def test_the_images_are_those_of_the_compose_file():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    assert {name: services[name]["image"] for name in IMAGES} == IMAGES
