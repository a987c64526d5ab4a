"""Stories on a real cluster, several at once on one set of services."""

import contextlib
import itertools
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from tests.generated.runner import Runner
from tests.generated.source import source
from tests.generated.stage import INNER, KINDS, WIDGET, Stage
from tests.support.installation import Installation
from tests.support.proxy import ApiProxy

_FOG_SECONDS = 1.5
_PAUSE_SECONDS = 3
_ROLLOUT_SECONDS = 5


class OnCluster(Runner, contextlib.ExitStack):
    """`variables` may make `towline` an earlier release."""

    def __init__(self, sandbox, admin, directory, patience=60, **variables):
        super().__init__()
        self._sandbox, self._admin, self._directory = sandbox, admin, directory
        self._patience, self._outside = patience, directory / "outside"
        self._proxy = self.enter_context(ApiProxy(sandbox.cluster))
        self._pool = self.enter_context(ThreadPoolExecutor(4))
        self._towline = self.enter_context(
            Installation(admin, sandbox.env, None, directory, OUTSIDE=self._outside, **variables)
        )
        self._revisions = (f"r{number}" for number in itertools.count())
        admin.define(WIDGET, "widgets")

    def run(self, stories):
        """The faults of each story, as (step, check, text). Those with like frames run together."""
        batches, faults = {}, {}
        for story in stories:
            frames = tuple((step.frame, bool(step.code)) for step in story.steps)
            batches.setdefault(frames, []).append(story)
        for batch in batches.values():
            stages = [self._stage(story) for story in batch]
            self.play(stages)
            self.stop(["renderer"], kill=False)
            self._towline.cli("uninstall", self._towline.target)
            for stage in stages:
                self._admin.delete("Namespace", stage.home)
            faults |= {stage.story: stage.faults for stage in stages}
        return [faults[story] for story in stories]

    def _stage(self, story):
        home = f"g{secrets.token_hex(3)}"
        self._admin.create("Namespace", home)
        return Stage(story, self._admin.within(home), self._outside)

    def install(self, new_revision):
        towline, is_first = self._towline, self._towline.target is None
        folder = self._directory / secrets.token_hex(4)
        folder.mkdir()
        for stage in self.stages:
            (folder / f"{stage.home}.py").write_text(source(stage.model.world.code, stage.home))
        imports = (f"from {s.home} import operator as {s.home}\n" for s in self.stages)
        towline.target = folder / "operators.py"
        towline.target.write_text("".join(imports))
        if new_revision:
            towline.env["TOWLINE_REVISION"] = next(self._revisions)
        self._set_limits()
        towline.install()
        if is_first:  # the garbage collector looks for new kinds only every 30 s, or when it starts
            self._sandbox.cluster.restart_controller_manager()

    def start(self, services):
        self._set_limits()
        kubeconfig = self._proxy.kubeconfig(self._directory / "kubeconfig")
        for service in services:
            if not self._towline.all(service):
                self._towline.start(service, KUBECONFIG=kubeconfig)

    def _set_limits(self):
        self._towline.env |= {f"LIMIT_{s.home}": str(s.model.world.limit) for s in self.stages}

    def stop(self, services, kill):
        processes = [each for service in services for each in self._towline.all(service)]
        for process in processes:
            process.popen.kill() if kill else process.popen.terminate()
        for process in processes:
            process.wait()

    @contextlib.contextmanager
    def fog(self):
        with self._proxy.lose_routes(0.5, lambda request: not request.is_watch):
            yield
            time.sleep(_FOG_SECONDS)

    def pause(self):
        time.sleep(_PAUSE_SECONDS)

    def approve(self, stage, whom):
        where = ("-n", stage.home) * ("/" in whom)
        self._towline.cli("approve", whom, *where, check=False)

    def follow_rollout(self, stage, patient=False):
        def follow():
            seconds = self._patience if patient else _ROLLOUT_SECONDS
            arguments = "rollout", f"{stage.home}-outer", "--wait", "--timeout", seconds
            done = self._towline.cli(*arguments, check=False)
            return done.returncode, done.stdout + done.stderr

        return self._pool.submit(follow).result

    def wait(self, stages, for_probes):
        back_off = max((stage.back_off for stage in stages), default=0)
        give_up, last = time.monotonic() + self._patience + back_off, {}
        self._proxy.requests.clear()
        has_inner = any(each.story.code.inner for each in stages)
        kinds = [each for each in KINDS if has_inner or each != INNER]
        while True:
            late, moved = [], False
            objects = [(kind, each) for kind in kinds for each in self._admin.list(kind, "")]
            for stage in stages:
                if stage.look(e for e in objects if e[1]["metadata"]["namespace"] == stage.home):
                    late.append(stage)
                moved |= last.get(stage) != stage.things
                last[stage] = stage.things
            if not (late or moved) or time.monotonic() > give_up:
                return late
            time.sleep(0.5)
