"""Guarantee 15: Synced, Ready and a complete rollout wait for what probes and steps have seen."""

import secrets

import pytest

from tests.support.cluster import condition
from tests.support.installation import ROOT
from tests.support.releases import variant
from tests.support.waiting import eventually

PUMP = "pumps.example.com/v1/Pump"


class Pumps:
    """One operator, with a namespace of its own."""

    def __init__(self, towline, admin, directory):
        self._towline, self._directory = towline, directory
        self._home = f"p{secrets.token_hex(4)}"
        admin.create("Namespace", self._home)
        self.kube = admin.within(self._home)

    def begin(self, names, **build):
        self._build = {"home": self._home, "outside": str(self._directory)} | build
        self.release("1")
        for name in names:
            self.kube.create(PUMP, name, spec={})
        for name in names:
            self.kube.ready(PUMP, name)
        return self.kube

    def release(self, revision, **build):
        target = variant(ROOT / "tests/operators/pumps.py", self._directory, self._build | build)
        self._towline.install(target, TOWLINE_REVISION=revision)
        self._towline.start("renderer", target, TOWLINE_REVISION=revision)

    def rollout(self):
        return self._towline.cli("rollout", self._home, "--wait", "--timeout", 60, check=False)


@pytest.fixture(scope="module")
def towline(install_for_module):
    made = install_for_module(None, ())
    for service in ("watcher", "applier", "status-patcher"):
        made.start(service)
    return made


@pytest.fixture
def pumps(towline, admin, tmp_path):
    yield Pumps(towline, admin, tmp_path)
    for renderer in towline.all("renderer"):
        renderer.kill()


def test_a_child_that_follows_a_fast_probe_is_never_stale_while_synced(pumps):
    kube, seen = pumps.begin("a", uses="meter"), set()

    def look():
        pump = kube.get(PUMP, "a")
        reading, dial = pump["status"]["reading"], kube.get("ConfigMap", "dial")["data"]["reading"]
        seen.add((reading, int(dial), condition(pump, "Synced")["status"]))
        return reading > 30

    eventually(look)
    assert [each for each in seen if each[0] > each[1] and each[2] == "True"] == []


def test_ready_awaits_a_step_that_has_seen_the_secret_as_it_was_just_written(pumps, tmp_path):
    kube = pumps.begin("a", uses="login")
    listed = kube.request("GET", kube.path(PUMP))
    edited = kube.edit(PUMP, "a", password="new")
    kube.ready(PUMP, "a", status="False", says="has yet to accept it")
    assert (tmp_path / "new").exists()

    history = kube.history(PUMP, listed["metadata"]["resourceVersion"])
    ready = [condition(each, "Ready") for each in history]
    since = [e for e in ready if e["observedGeneration"] == edited["metadata"]["generation"]]
    assert {each["status"] for each in since} == {"False"}
    (tmp_path / "accepted").touch()
    kube.ready(PUMP, "a")


def test_a_release_that_only_a_slow_probe_finds_broken_halts_after_one_batch(pumps):
    kube = pumps.begin("abcde", uses="health", paced=True)
    pumps.release("2", broken="system")
    assert pumps.rollout().returncode == 1
    valves = {name: kube.get("ConfigMap", name)["data"]["valve"] for name in "abcde"}
    assert list(valves.values()).count("shut") == 2
    for name, valve in valves.items():
        kube.ready(PUMP, name, status=str(valve == "open"))


@pytest.mark.long
def test_a_release_with_a_broken_step_halts_after_one_batch(pumps, tmp_path):
    pumps.begin("abcde", uses="priming", paced=True)
    pumps.release("2", broken="step")
    assert pumps.rollout().returncode == 1
    assert len(list(tmp_path.glob("spilt-*"))) == 2


@pytest.mark.long
def test_rollout_fails_if_a_release_fails_every_parent_and_if_the_next_does_too(pumps):
    kube = pumps.begin("ab")
    pumps.release("2", broken="slot")
    assert pumps.rollout().returncode == 1
    for name in "ab":
        kube.synced(PUMP, name, status="False", says="the slot is broken")
    pumps.release("3", broken="slot")
    assert pumps.rollout().returncode == 1
    pumps.release("4")
    assert pumps.rollout().returncode == 0
