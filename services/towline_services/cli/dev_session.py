"""One `towline dev`: a sandbox, the four services as processes, and a reload for each edit.

Each edit is a new revision, shipped as in production: its renderer starts beside the old one, the
Controllers move to it, and the old one stops. So an edit that does not load changes nothing.
The operator's code never runs in this process.
"""

import contextlib
import json
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import watchfiles
from rich.text import Text

from towline.protocol.errors import TowlineError
from towline.sandbox import Sandbox, SandboxError, find_binary
from towline.sandbox.environment import TOWLINE, confined
from towline.sandbox.workspace import Process, Workspace
from towline_services.cli.terminal import console, line

_GENERIC = ("watcher", "applier", "status-patcher")
_WATCHED = (".py", ".yaml", ".yml", ".json", ".cue")
_STOP_SECONDS = 3
_LOGS = {"TOWLINE_LOG_FORMAT": "text", "TOWLINE_DRAIN_SECONDS": "1"}
_LEVELS = {"error": "red", "warning": "yellow"}


def develop(target: str, samples: Sequence[Path], *, jaeger: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        if problem := _install([target], {}):
            raise TowlineError(problem)
        _say("Starting a private cluster. The first time, this fetches its programs.", "dim")
        with Sandbox(jaeger=jaeger) as sandbox, contextlib.closing(Workspace()) as workspace:
            _Session(target, samples, sandbox, workspace).run()
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # after SIGHUP there is no terminal
            _say("\nStopped. The private cluster is gone.", "dim")


class _Session:
    def __init__(
        self, target: str, samples: Sequence[Path], sandbox: Sandbox, workspace: Workspace
    ) -> None:
        self._target = target
        self._samples = samples
        self._sandbox = sandbox
        self._workspace = workspace
        self._running: dict[str, Process] = {}
        self._crds: set[str] = set()
        self._edits = 0

    def run(self) -> None:
        edits = self._watch()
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

    def _watch(self) -> Iterator[list[str]]:
        """Yields the edited files' names, or none five times a second."""
        path, usual = Path(self._target).resolve(), watchfiles.DefaultFilter()
        root = path if path.is_dir() else path.parent if path.is_file() else Path.cwd()
        samples = {each.resolve() for each in self._samples}

        def matters(change: watchfiles.Change, name: str) -> bool:
            if (file := Path(name)) in samples:
                return True
            if not file.is_relative_to(root) or file.suffix.lower() not in _WATCHED:
                return False
            inside = file.relative_to(root)
            hidden = any(part.startswith((".", "towline-sandbox-")) for part in inside.parts)
            return not hidden and usual(change, str(inside))

        for changes in watchfiles.watch(
            root,
            *{each.parent for each in samples if not each.is_relative_to(root)},
            watch_filter=matters,
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            yield sorted({Path(name).name for _, name in changes})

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
        env = self._sandbox.env | _LOGS | {"TOWLINE_REVISION": f"dev-{self._edits}"}
        uncredentialed = {key: value for key, value in env.items() if key != "KUBECONFIG"}
        renderer = self._spawn(f"renderer-{self._edits}", uncredentialed, "renderer", self._target)
        report = self._workspace.directory / "report"
        arguments = [self._target, *map(str, self._samples), "--report", str(report)]
        if problem := _install(arguments, env):
            renderer.kill()
            return problem
        for name in _GENERIC:
            if name not in self._running:
                self._running[name] = self._spawn(name, env, name)
        installed = json.loads(report.read_text())
        if not self._crds.issuperset(installed["crds"]):
            # Else a deleted parent's children would stay for up to 30 s.
            self._sandbox.cluster.restart_controller_manager()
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
        sandbox = self._sandbox
        exports = {"KUBECONFIG": str(sandbox.kubeconfig), "NATS_URL": sandbox.nats.url}
        if sandbox.jaeger:
            exports["TOWLINE_JAEGER_URL"] = sandbox.jaeger.url
        lines = [f"export {key}={shlex.quote(value)}" for key, value in exports.items()]
        lines.append("unset TOWLINE_NAMESPACE")
        if shutil.which("kubectl") is None:
            with contextlib.suppress(SandboxError):
                tools = self._workspace.folder("bin")
                (tools / "kubectl").symlink_to(find_binary("kubectl"))
                lines.append(f'export PATH="$PATH":{shlex.quote(str(tools))}')
        script = sandbox.directory / "env"
        script.write_text("\n".join(lines) + "\n")
        _say(f"\n{self._target} is running on a private cluster.\n", "bold green")
        _say(f"  Kubeconfig  {sandbox.kubeconfig}")
        _say(f"  NATS        {sandbox.nats.url}")
        if sandbox.jaeger:
            _say(f"  Jaeger      {sandbox.jaeger.url}")
        _say("\nTo point kubectl and towline at it, in another terminal:\n")
        _say(f"  source {shlex.quote(str(script))}\n", "bold")
        _say("No container runs here: a stand-in for the kubelet marks Pods ready.")
        _say("Edits reload the operator. Ctrl-C removes everything.\n")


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
        if not text.endswith((": draining", ": started: renderer")):
            _say(text, _LEVELS.get(text[9:16].strip(), ""))


def _say(text: str, style: str = "") -> None:
    console().print(Text("\n").join(line(each, style) for each in text.split("\n")))
