"""`make demo`: the web app on a private cluster, through create, change, drift and delete.

Everything is real but the containers. The demo acts through kubectl, as a user would, and prints
only what it has read back from the API server and from Jaeger.
"""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.tree import Tree

from towline.sandbox import Sandbox, SandboxError, find_binary

T = TypeVar("T")
Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
OPERATOR = "examples/01_web_app/web_app.py"
SAMPLE = "examples/01_web_app/sample.yaml"
NAME = "storefront"
CHILDREN = "configmaps,deployments,services,horizontalpodautoscalers"
SERVICES = ("watcher", "renderer", "applier", "status-patcher")
PATIENCE_SECONDS = 90

console = Console(markup=False, highlight=False, soft_wrap=True)


class DemoError(Exception):
    pass


class Stage:
    """Towline's processes, kubectl and Jaeger, all pointed at one sandbox."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.jaeger = sandbox.jaeger.url if sandbox.jaeger else ""
        self.kubectl_path = find_binary("kubectl")
        theirs = ("KUBE", "NATS_", "OTEL_", "TOWLINE_")
        self._env = {k: v for k, v in os.environ.items() if not k.startswith(theirs)} | sandbox.env
        self._env |= {
            "KUBECACHEDIR": str(sandbox.directory / "kubectl"),
            "OTEL_BSP_SCHEDULE_DELAY": "200",
            "no_proxy": "127.0.0.1",
            "NO_PROXY": "127.0.0.1",
        }
        self._services: dict[str, subprocess.Popen[bytes]] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        towline = [sys.executable, "-m", "towline_services"]
        console.print(f"$ towline install {OPERATOR}", style="cyan")
        self._run(*towline, "install", OPERATOR)
        try:
            for name in SERVICES:
                arguments, env = [name], self._env
                if name == "renderer":
                    arguments.append(OPERATOR)
                    env = env | {"KUBECONFIG": os.devnull}
                console.print(f"$ towline {' '.join(arguments)} &", style="cyan")
                with self._log(name).open("w") as log:
                    self._services[name] = subprocess.Popen(
                        [*towline, *arguments], env=env, cwd=ROOT, stdout=log, stderr=log
                    )
            yield
        finally:
            for process in self._services.values():
                process.kill()
                process.wait()

    def do(self, *arguments: str) -> None:
        """Show a kubectl command, and what it prints."""
        console.print(f"$ kubectl {shlex.join(arguments)}", style="cyan")
        console.print(self._run(self.kubectl_path, *arguments).rstrip())

    def get(self, *arguments: str) -> Json:
        """Empty if there is no such object."""
        found = self._run(self.kubectl_path, "get", *arguments, "--ignore-not-found", "-ojson")
        return dict(json.loads(found or "{}"))

    def traces(self, **tags: str) -> list[Json]:
        query = urllib.parse.urlencode({"service": "towline-applier", "tags": json.dumps(tags)})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.jaeger}/api/traces?{query}", timeout=10) as response:
            return list(json.load(response)["data"] or [])

    def until(self, what: str, look: Callable[[], T | None]) -> T:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while not (found := look()):
            for name, process in self._services.items():
                if process.poll() is not None:
                    raise DemoError(f"the {name} has exited:\n{self._log(name).read_text()}")
            if time.monotonic() > give_up:
                logs = "".join(self._log(name).read_text()[-1000:] for name in self._services)
                raise DemoError(f"gave up waiting for {what}. The services said:\n{logs}")
            time.sleep(0.1)
        return found

    def _log(self, service: str) -> Path:
        return self.sandbox.directory / f"towline-{service}.log"

    def _run(self, *command: str | Path) -> str:
        done = subprocess.run(command, env=self._env, cwd=ROOT, capture_output=True, text=True)
        if done.returncode:
            raise DemoError(f"{shlex.join(map(str, command))} failed: {done.stderr.strip()}")
        return done.stdout


def is_ready(found: Json) -> bool:
    return any(
        (each["type"], each["status"]) == ("Ready", "True")
        and each["observedGeneration"] == found["metadata"]["generation"]
        for each in found.get("status", {}).get("conditions", [])
    )


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def outcome(text: str) -> None:
    console.print(f"=> {text}", style="green")


def image(stage: Stage) -> str:
    deployment = stage.get("deployment", NAME)
    return str(deployment["spec"]["template"]["spec"]["containers"][0]["image"])


def settle(stage: Stage) -> str:
    """The kinds of the WebApp's children, once it is Ready."""
    stage.until("the WebApp to be Ready", lambda: is_ready(stage.get("webapp", NAME)))
    return ", ".join(each["kind"] for each in stage.get("webapp", NAME)["status"]["resources"])


def create(stage: Stage) -> None:
    heading("1. Create a WebApp")
    stage.do("apply", "-f", SAMPLE)
    kinds = settle(stage)
    stage.do("get", "webapps")
    outcome(f"Ready, with these children: {kinds}")


def change(stage: Stage) -> None:
    heading("2. Change its image, and drop its autoscaler")
    patch = {"spec": {"image": "nginx:1.28", "maxReplicas": None}}
    stage.do("patch", "webapp", NAME, "--type=merge", "-p", json.dumps(patch))
    stage.until("the autoscaler to be pruned", lambda: not stage.get("hpa", NAME))
    kinds = settle(stage)
    outcome(f"The Deployment runs {image(stage)}, and the children are now: {kinds}")


def drift(stage: Stage) -> None:
    heading("3. Tamper with its children")
    wanted, service = image(stage), stage.get("service", NAME)["metadata"]["uid"]
    stage.do("set", "image", f"deployment/{NAME}", "app=busybox")
    stage.until("the image to be put back", lambda: image(stage) == wanted)
    outcome(f"The image is back to {image(stage)}")
    stage.do("delete", "service", NAME, "--wait=false")
    stage.until(
        "a new Service",
        lambda: stage.get("service", NAME).get("metadata", {}).get("uid", service) != service,
    )
    outcome("The Service has been made again")


def delete(stage: Stage) -> None:
    heading("4. Delete it")
    stage.do("delete", "webapp", NAME)
    stage.until("the children to go", lambda: not stage.get(CHILDREN, NAME))
    outcome("Its children are gone")


def trace(stage: Stage) -> str:
    """Print the trace of the first reconcile, and return its address."""
    heading("5. The reconcile that created the children, as Jaeger has it")

    def whole() -> Json | None:
        for found in stage.traces(name=NAME, generation="1"):
            creates = sum(span["operationName"].startswith("create") for span in found["spans"])
            services = {each["serviceName"] for each in found["processes"].values()}
            if creates == len(CHILDREN.split(",")) and len(services) == len(SERVICES):
                return found
        return None

    found = stage.until("a trace from all four services", whole)
    spans = sorted(found["spans"], key=lambda span: span["startTime"])

    def grow(tree: Tree, parent: str | None) -> None:
        for span in spans:
            if next((each["spanID"] for each in span["references"]), None) == parent:
                service = found["processes"][span["processID"]]["serviceName"]
                label = f"{span['operationName']}  ({service}, {span['duration'] / 1000:.1f} ms)"
                grow(tree.add(label), span["spanID"])

    tree = Tree(f"trace {found['traceID']}")
    grow(tree, None)
    console.print(tree)
    return f"{stage.jaeger}/trace/{found['traceID']}"


def stay(stage: Stage, link: str) -> None:
    heading("The cluster and the operator are still running. In another terminal:")
    console.print(f"  export KUBECONFIG={stage.sandbox.kubeconfig}")
    console.print(f"  {stage.kubectl_path} apply -f {ROOT / SAMPLE}")
    with contextlib.suppress(KeyboardInterrupt):
        console.print(f"Jaeger: {link}\nCtrl-C stops everything and removes it.")
        signal.pause()


def demo() -> None:
    console.print("Starting a private Kubernetes control plane, NATS and Jaeger.")
    console.print("It has no kubelet: a stand-in marks Pods ready, and no container runs.\n")
    with Sandbox(jaeger=True) as sandbox:
        stage = Stage(sandbox)
        with stage.running():
            # The garbage collector looks for new kinds only every 30 s, or when it starts.
            sandbox.cluster.restart_controller_manager()
            controller = ("controllers.towline.dev", "shop-webapp", "--namespace=towline-system")
            stage.until("the Controller to be Ready", lambda: is_ready(stage.get(*controller)))
            for step in (create, change, drift, delete):
                step(stage)
            link = trace(stage) if stage.jaeger else "not running"
            if sys.stdin.isatty() and sys.stdout.isatty():
                stay(stage, link)


def main() -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        demo()
    except (DemoError, SandboxError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
