"""One installation of Towline, each service a process of its own."""

import os
import re
import secrets
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from tests.support.waiting import eventually
from towline.sandbox import free_port

ROOT = Path(__file__).parents[2]
SERVICES = ("watcher", "renderer", "applier", "status-patcher")
TOWLINE = (sys.executable, "-m", "towline_services")


def clean_env(**variables):
    """This process's environment, less anything that could lead to a cluster of the user's."""
    theirs = ("KUBE", "NATS_", "OTEL_", "TOWLINE_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(theirs) or k == "TOWLINE_CACHE"}
    nowhere = {"KUBECONFIG": str(ROOT / "tests" / "no-kubeconfig")}
    return kept | nowhere | {key: str(value) for key, value in variables.items()}


def towline(*arguments, env=None, check=True, **options):
    """Run a command to its end."""
    command = [*TOWLINE, *map(str, arguments)]
    options = {"timeout": 120, "cwd": ROOT} | options
    done = subprocess.run(
        command, env=env or clean_env(), text=True, capture_output=True, **options
    )
    assert not check or done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Process:
    def __init__(self, command, service, arguments, env, directory):
        self.service = service
        self.port = free_port()
        self.log_path = directory / f"{service}-{secrets.token_hex(3)}.log"
        with self.log_path.open("w") as log:
            self.popen = subprocess.Popen(
                [*command, service, *map(str, arguments)],
                env=env | {"TOWLINE_HTTP_PORT": str(self.port)},
                stdout=log,
                stderr=log,
                cwd=ROOT,
            )

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def alive(self):
        return self.popen.poll() is None

    def http(self, path):
        """The status and the body, or 0 while nothing listens."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def wait_ready(self):
        def ready():
            if not self.alive:
                raise RuntimeError(f"the {self.service} has exited:\n{self.log}")
            return self.http("/readyz")[0] == 200

        eventually(ready)
        return self

    def metric(self, name, **labels):
        """The sum of the samples that have those labels."""
        samples = re.findall(rf"^{name}{{(.*)}} (\S+)$", self.http("/metrics")[1], re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for have, value in samples if all(w in have for w in wanted))

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        self.popen.terminate()
        return self.wait()

    def wait(self):
        return self.popen.wait(60)


class Installation:
    """It has a TOWLINE_NAMESPACE of its own, so many can share a cluster and a NATS.

    `env` has the variables that name those two. Leaving kills its processes.
    """

    def __init__(self, kube, env, target, directory, **variables):
        self.kube = kube
        self.target = target
        self.namespace = f"towline-{secrets.token_hex(4)}"
        self.env = clean_env(**{**env, "TOWLINE_NAMESPACE": self.namespace, **variables})
        self.command = TOWLINE
        self.processes = []
        self._directory = Path(directory)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        crashes = [p.log for p in self.processes if "a fault in Towline" in p.log]
        lost = (line for line in self.log.splitlines() if "never retrieved" in line)
        crashes += [line for line in lost if "the author's task" not in line]
        assert not crashes, crashes[0][-4000:]

    def cli(self, *arguments, check=True, **variables):
        return towline(*arguments, env=self.env | _text(variables), check=check)

    def install(self, target=None, **variables):
        self.cli("install", target or self.target, **variables)
        return self

    def start(self, service, target=None, command=None, **variables):
        env = self.env | _text(variables)
        arguments = [target or self.target] if service in ("renderer", "run") else []
        if service == "renderer":
            env["KUBECONFIG"] = clean_env()["KUBECONFIG"]
        command = command or self.command
        self.processes.append(Process(command, service, arguments, env, self._directory))
        return self.processes[-1]

    def up(self, services=SERVICES, wait=True):
        """Install, start, and wait until every Controller is Ready."""
        if "run" not in services:
            self.install()
        started = [self.start(service) for service in services]
        for process in started:
            process.wait_ready()
        if wait:
            self.wait_controllers()
        return self

    def wait_controllers(self):
        for name in eventually(lambda: self.kube.names("Controller", self.namespace)):
            self.kube.ready("Controller", name, namespace=self.namespace)

    def all(self, service):
        return [each for each in self.processes if each.service == service and each.alive]

    def one(self, service):
        return self.all(service)[0]

    def metric(self, service, name, **labels):
        processes = self.all(service) or self.all("run")
        return sum(process.metric(name, **labels) for process in processes)

    def reconciles(self, **labels):
        return self.metric("watcher", "towline_reconcile_seconds_count", **labels)

    @property
    def log(self):
        return "".join(process.log for process in self.processes)


def _text(variables):
    return {key: str(value) for key, value in variables.items()}
