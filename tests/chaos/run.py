"""One seeded run. The seed fixes the edits and the order of faults, but not their timing."""

import contextlib
import random
import sys
import threading
import time
from dataclasses import dataclass

from tests.chaos import checker, keeper_checker, release_checker
from tests.chaos.flock import FAR, NEAR
from tests.chaos.keeper_edits import KEEPER
from tests.chaos.mischief import FLOCK, Editor, Saboteur
from tests.chaos.releases import VAULT, Releaser
from tests.chaos.timeline import Timeline
from tests.support.cluster import Kube
from tests.support.installation import SERVICES, Installation
from tests.support.nesting import deep_recursion
from tests.support.proxy import ApiProxy, TcpProxy
from tests.support.waiting import eventually
from towline.sandbox import Sandbox

EDITS_A_SECOND = 20


@dataclass
class Result:
    edits: int
    faults: list[str]
    events: int
    converged_in: float
    violations: list[str]
    releases: int


def run(seed, directory, *, parents=200, faults=None, without=None):
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(deep_recursion())
        sandbox = enter(Sandbox(kubelet=False))
        kube = enter(contextlib.closing(Kube(sandbox.cluster, NEAR)))
        proxy, link = enter(ApiProxy(sandbox.cluster)), enter(TcpProxy(sandbox.nats.port))
        env = {
            "KUBECONFIG": proxy.kubeconfig(directory / "kubeconfig"),
            "NATS_URL": sandbox.nats.url_at(link.port),
            "TOWLINE_WATCH_SECONDS": 5,
        }
        towline = enter(Installation(kube, env, "tests/chaos/flock.py", directory))
        if without:
            towline.command = (sys.executable, "-m", "tests.chaos.unguarded")
            towline.env["CHAOS_WITHOUT"] = without
        for namespace in (NEAR, FAR):
            kube.create("Namespace", namespace)
        towline.up(SERVICES * 2)
        released = enter(Installation(kube, env, None, directory))
        released.namespace, released.env = towline.namespace, towline.env
        releaser = Releaser(released, kube, random.Random(f"releases {seed}"), directory)
        releaser.populate()
        sandbox.cluster.restart_controller_manager()
        timeline = enter(
            contextlib.closing(
                Timeline(kube, (FLOCK, "ConfigMap", KEEPER, VAULT, "Secret"), directory)
            )
        )

        editor = Editor(kube, random.Random(f"edits {seed}"), parents)
        rng = random.Random(f"faults {seed}")
        saboteur = Saboteur(towline, sandbox.nats, link, proxy, editor, timeline, rng)
        editor.populate()
        with releaser.running(editor.turn):
            _make_mischief(editor, saboteur, faults or len(saboteur.kinds))
        releaser.approve_the_good_build()

        calm = time.monotonic()
        left = _converge(kube, 5 if without else 120)
        converged_in = time.monotonic() - calm
        found, events = left, set()
        for restores, history in enumerate(timeline.histories()):
            flocks, maps, keepers, vaults, secrets = history
            found += release_checker.violations(vaults, secrets, maps, restored=restores > 0)
            found += checker.violations(flocks, maps, editor.deleted_by_hand)
            found += keeper_checker.violations(keepers, maps)
            events.update(id(event) for kind in history for event in kind)
        found += [f"a {s} has died" for s in SERVICES if len(towline.all(s)) != 2]
        return Result(
            editor.edits, saboteur.faults, len(events), converged_in, found, releaser.releases
        )


def _make_mischief(editor, saboteur, faults):
    over = threading.Event()

    def keep_editing():
        while not over.wait(1 / EDITS_A_SECOND):
            editor.edit()

    editing = threading.Thread(target=keep_editing)
    editing.start()
    try:
        for _ in range(faults):
            saboteur.strike()
    finally:
        over.set()
        editing.join()


def _converge(kube, seconds):
    left = []

    def converged():
        time.sleep(1)  # listing everything without pause would slow what it waits for
        left[:] = checker.differences(kube.list(FLOCK), maps := kube.list("ConfigMap", ""))
        left.extend(keeper_checker.differences(kube.list(KEEPER), maps))
        left.extend(release_checker.differences(kube.list(VAULT), kube.list("Secret"), maps))
        return not left

    with contextlib.suppress(AssertionError):
        eventually(converged, seconds)
    return [f"the end state is wrong: {each}" for each in left]
