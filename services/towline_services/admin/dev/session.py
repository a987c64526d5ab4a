"""One `towline dev`: a cluster, the four services as processes, and a reload for each edit.

Each edit is a new revision, shipped as in production: its renderer starts beside the old one, the
Controllers move to it, and the old one stops. So an edit that does not load changes nothing.
The operator's code never runs in this process.
"""

import contextlib
import functools
import json
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from towline.protocol.errors import TowlineError
from towline.sandbox import SandboxError, find_binary
from towline.sandbox.environment import TOWLINE, confined
from towline.sandbox.workspace import Process, Workspace
from towline_services.admin.dev import cluster as dev_cluster
from towline_services.admin.dev import edits as dev_edits
from towline_services.admin.dev.cluster import DevCluster
from towline_services.admin.dev.reads import Reads
from towline_services.admin.terminal import console, line

_GENERIC = ("watcher", "applier", "status-patcher")
_STOP_SECONDS = 3
_LOGS = {"TOWLINE_LOG_FORMAT": "text", "TOWLINE_DRAIN_SECONDS": "1"}
_ROUTINE = re.compile(r": (draining|started: renderer|using the context .*)$")
_LEVELS = {"error": "red", "warning": "yellow"}


def develop(target: str, samples: Sequence[Path], context: str | None, *, jaeger: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    say = functools.partial(_say, style="dim")
    try:
        if problem := _install([target], {}):
            raise TowlineError(problem)
        place = (
            dev_cluster.private if context is None else functools.partial(dev_cluster.own, context)
        )
        with place(say, jaeger=jaeger) as cluster, contextlib.closing(Workspace()) as workspace:
            _Session(target, samples, cluster, workspace).run()
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # after SIGHUP there is no terminal
            say("\nStopped." if context else "\nStopped. The private cluster is gone.")


class _Session:
    def __init__(
        self, target: str, samples: Sequence[Path], cluster: DevCluster, workspace: Workspace
    ) -> None:
        self._target = target
        self._samples = samples
        self._cluster = cluster
        self._workspace = workspace
        self._reads = Reads(workspace.directory / "reads")
        self._running: dict[str, Process] = {}
        self._crds: set[str] = set()
        self._edits = 0

    def run(self) -> None:
        edits = dev_edits.edits(self._target, self._samples, self._reads)
        next(edits)  # so that an edit made during the first load is not missed
        if problem := self._load():
            raise TowlineError(problem)
        self._greet()
        try:
            for changed in edits:
                self._relay()
                if changed:
                    self._reload(changed)
        finally:
            if renderer := self._running.get("renderer"):
                renderer.stop(_STOP_SECONDS)  # for the operator's shutdown hooks

    def _reload(self, changed: Sequence[str]) -> None:
        _say(f"{', '.join(changed[:5])} changed; reloading", "dim")
        if problem := self._load():
            _say(problem, "red")
            _say("The earlier code is still running. Save again to retry.", "yellow")
        else:
            _say(f"Reloaded as revision dev-{self._edits}", "green")

    def _load(self) -> str:
        """Returns why the code could not be put to work, or ""."""
        self._edits += 1
        cluster = self._cluster
        env = cluster.env | _LOGS | {"TOWLINE_REVISION": f"dev-{self._edits}"}
        env |= cluster.jaeger.env if cluster.jaeger else {}
        env |= {"TOWLINE_WEBHOOK_CERTS": str(self._workspace.directory / "webhook")}
        env |= cluster.webhook_env()
        uncredentialed = {key: value for key, value in env.items() if key != "KUBECONFIG"}
        code = [self._target, f"--reads={self._reads.log}"]
        renderer = self._spawn(f"renderer-{self._edits}", uncredentialed, "dev-renderer", *code)
        report = self._workspace.directory / "report"
        arguments = [*code, *map(str, self._samples), "--report", str(report)]
        if problem := _install(arguments, env):
            renderer.kill()
            return problem
        for name in _GENERIC:
            if name not in self._running:
                self._running[name] = self._spawn(name, env, name)
        installed = json.loads(report.read_text())
        if not self._crds.issuperset(installed["crds"]):
            cluster.notice_new_kinds()
            self._crds.update(installed["crds"])
        try:
            renderer.wait_for_output("started: renderer")
        except SandboxError as error:
            return str(error)
        self._relay()
        if earlier := self._running.get("renderer"):
            earlier.stop(_STOP_SECONDS)
            _show(earlier)
        self._running["renderer"] = renderer
        for note in installed["notes"]:
            _say(note, "dim" if note.endswith(" applied") else "red")
        return ""

    def _spawn(self, name: str, env: dict[str, str], *arguments: str) -> Process:
        return self._workspace.spawn(name, [*TOWLINE, *arguments], confined(env), Path.cwd())

    def _relay(self) -> None:
        for name, process in list(self._running.items()):
            status = process.exit_status
            _show(process)
            if status is not None:
                process.kill()
                del self._running[name]
                _say(f"The {name} ended with status {status}. Save a file to restart it.", "red")

    def _greet(self) -> None:
        cluster = self._cluster
        exports = cluster.env | (
            {"TOWLINE_JAEGER_URL": cluster.jaeger.url} if cluster.jaeger else {}
        )
        lines = ["unset TOWLINE_NAMESPACE TOWLINE_CONTEXT"]
        lines += [f"export {key}={shlex.quote(value)}" for key, value in exports.items()]
        if shutil.which("kubectl") is None:
            with contextlib.suppress(SandboxError):
                tools = self._workspace.folder("bin")
                (tools / "kubectl").symlink_to(find_binary("kubectl"))
                lines.append(f'export PATH="$PATH":{shlex.quote(str(tools))}')
        script = cluster.directory / "env"
        script.write_text("\n".join(lines) + "\n")
        _say(f"\n{self._target} is running on {cluster.name}.\n", "bold green")
        _say(f"  Kubeconfig  {cluster.env['KUBECONFIG']}")
        _say(f"  NATS        {cluster.env['NATS_URL'].rpartition('@')[2]}")  # less its login
        if cluster.jaeger:
            _say(f"  Jaeger      {cluster.jaeger.url}")
        _say("\nTo point kubectl and towline at it, in another terminal:\n")
        _say(f"  source {shlex.quote(str(script))}\n", "bold")
        _say("\n".join(cluster.remarks) + "\n")


def _install(arguments: Sequence[str], env: dict[str, str]) -> str:
    done = subprocess.run(
        [*TOWLINE, "dev-install", *arguments],
        env=confined(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if done.returncode == 0:
        return ""
    said = ("\n" + done.stderr).rpartition("\ntowline: ")[2].strip()
    return said or f"loading it ended with status {done.returncode}"


def _show(process: Process) -> None:
    for text in process.take_lines():
        if not _ROUTINE.search(text):
            _say(text, _LEVELS.get(text[9:16].strip(), ""))


def _say(text: str, style: str = "") -> None:
    console().print(Text("\n").join(line(each, style) for each in text.split("\n")))
