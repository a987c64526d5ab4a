"""The cluster that KUBECONFIG names, the Docker engine beside it, and what the tests put there."""

import contextlib
import http.client
import importlib.metadata
import json
import os
import secrets
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.cluster import Kube, condition
from tests.support.installation import ROOT, clean_env
from tests.support.waiting import eventually
from towline.sandbox import find_binary

HOME = "towline-system"
VERSION = importlib.metadata.version("towline")
STOCK = f"towline:{VERSION}"
EXAMPLES = ROOT / "examples"
WEB_APP = "example.com/v1/WebApp"
PATIENCE = 360
"""Seconds. A kubelet alone can take 90 to bring a changed Secret."""


class Proxied(Kube):
    """Through `kubectl proxy` on a private socket, so any kubeconfig's credentials serve."""

    def __init__(self, path):
        super().__init__(None, token="unused")
        self._token, self._socket = None, str(path)

    def _connect(self):
        def connect():
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self._socket)

        connection = http.client.HTTPConnection("localhost")
        connection.connect = connect
        return connection

    def wait(self, kind, name, check=bool, namespace=None, timeout=None):
        __tracebackhide__ = True
        return super().wait(kind, name, check, namespace, PATIENCE)


class Site:
    def __init__(self, folder):
        tools = folder / "bin"
        tools.mkdir()
        for name in ("kubectl", "helm", "docker-compose"):
            (tools / name).symlink_to(find_binary(name))
        path = os.pathsep.join([str(Path(sys.executable).parent), str(tools), os.environ["PATH"]])
        self.env = clean_env(PATH=path, KUBECONFIG=os.environ["KUBECONFIG"])
        self.folder = folder
        self.admin = Proxied(folder / "api")
        self.home = self.admin.within(HOME)
        self.applied = []
        """The manifests that `clear` deletes."""
        self._loaded = set()

    def run(self, *command, given=None, cwd=ROOT, **variables):
        __tracebackhide__ = True
        command, env = list(map(str, command)), self.env | variables
        done = subprocess.run(
            command, input=given, cwd=cwd, env=env, text=True, capture_output=True, timeout=1200
        )
        assert done.returncode == 0, f"{shlex.join(command)}\n{done.stdout[-3000:]}\n{done.stderr}"
        return done.stdout

    def build(self, image, *arguments, given=None):
        """Builds it, and gives it to the cluster."""
        if image not in self._loaded:
            self.run("docker", "build", "--tag", image, *arguments, given=given)
            self.run(*shlex.split(os.environ["LOAD"]), image)
            self._loaded.add(image)
        return image

    def derive(self, image, base, *lines):
        return self.build(image, "-", given="\n".join([f"FROM {base}", *lines]))

    def operator_image(self, example, tag=VERSION):
        image = f"towline-test/{example}:{tag}"
        return self.build(image, "--file", "deploy/operator.Dockerfile", EXAMPLES / example)

    def apply(self, text):
        self.applied.append(text)
        self.run("kubectl", "apply", "--server-side", "--filename", "-", given=text)

    def install(self, kustomization):
        self.applied.append(self.run("kubectl", "kustomize", kustomization))
        self.run("kubectl", "apply", "--server-side", "--kustomize", kustomization)
        self.run("kubectl", "wait", "--for=condition=Established", "crd/controllers.towline.dev")

    def manifests(self, target, *flags, image=None):
        image = image or self.operator_image(Path(target).parent.name)
        return self.run("towline", "manifests", EXAMPLES / target, "--image", image, *flags)

    def add(self, target, *flags, image=None):
        self.apply(self.manifests(target, *flags, image=image))
        self.settle()

    def settle(self):
        """Waits until every workload has rolled out, and every Controller is Ready."""
        listed = self.run("kubectl", "get", "-n", HOME, "statefulsets,deployments", "-o", "name")
        for name in listed.split():
            self.run("kubectl", "rollout", "status", "-n", HOME, name, f"--timeout={PATIENCE}s")
        wait(lambda: not any("deletionTimestamp" in p["metadata"] for p in self.home.list("Pod")))
        for name in self.home.names("Controller"):
            self.home.ready("Controller", name)

    def status(self):
        return json.loads(execute(self, HOME, "deploy/towline-watcher", "towline status -o json"))

    def volume(self, storage_class=""):
        """For a cluster with no provisioner."""
        name = f"towline-test-{secrets.token_hex(4)}"
        spec = {
            "storageClassName": storage_class,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "10Gi"},
            "hostPath": {"path": f"/var/lib/{name}", "type": "DirectoryOrCreate"},
        }
        volume = {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
        self.apply(yaml.safe_dump({"apiVersion": "v1", **volume}))

    def clear(self):
        if self.admin.get("CustomResourceDefinition", "controllers.towline.dev"):
            for name in self.home.names("Controller"):
                self.run("towline", "uninstall", "--controller", name)
        documents = (each for text in self.applied for each in yaml.safe_load_all(text) if each)
        # What is in a namespace goes with it.
        rest = [each for each in documents if "namespace" not in each["metadata"]]
        if rest:
            given = yaml.safe_dump_all(rest)
            self.run("kubectl", "delete", "--ignore-not-found", "--filename", "-", given=given)
        self.applied.clear()

    def describe(self):
        script = f"""
            kubectl get pods --all-namespaces; kubectl get -n {HOME} controllers.towline.dev
            kubectl get events --all-namespaces --field-selector type=Warning | tail -30
            kubectl logs -n {HOME} -l app.kubernetes.io/part-of=towline --prefix --tail 25 \\
                --all-containers --ignore-errors"""
        return self.run("bash", "-c", f"exec 2>&1; {script}; true")

    @contextlib.contextmanager
    def connected(self):
        command = ["kubectl", "proxy", "--unix-socket", self.folder / "api"]
        with subprocess.Popen(command, env=self.env, stdout=subprocess.DEVNULL) as proxy:
            try:
                eventually((self.folder / "api").exists)
                yield self
            finally:
                self.admin.close()
                proxy.kill()


def wait(check):
    __tracebackhide__ = True
    return eventually(check, PATIENCE)


def execute(site, namespace, pod, script):
    __tracebackhide__ = True
    return site.run("kubectl", "exec", "-n", namespace, pod, "--", "sh", "-ec", script).strip()


def is_up(pod):
    ready = condition(pod, "Ready").get("status") == "True"
    return ready and "deletionTimestamp" not in pod["metadata"]


def sample(kube, example, **spec):
    """Applies the example's sample in this namespace. `spec` changes its last object."""
    documents = list(yaml.safe_load_all((EXAMPLES / example / "sample.yaml").read_text()))
    documents[-1]["spec"] |= spec
    for each in documents:
        if each["kind"] not in ("StorageClass", "PersistentVolume"):
            each["metadata"].pop("namespace", None)
            kube.apply(each, "kubectl")


def idle_pod(kube, name, container=(), **spec):
    """A Pod of the stock image, in which to run Python."""
    if not kube.get("Pod", name):
        kube.wait("ServiceAccount", "default")
        idle = {"name": "idle", "image": STOCK, "command": ["sleep", "infinity"], **dict(container)}
        spec |= {"containers": [idle], "terminationGracePeriodSeconds": 1}
        kube.create("Pod", name, spec=spec)
    kube.wait("Pod", name, is_up)
    return name


def ask(site, kube, service, port, request):
    """What a Service answers to a Pod of the same namespace."""
    code = (
        f"import socket; s = socket.create_connection(({service!r}, {port}), 5); "
        f"s.sendall({request.encode()!r}); print(s.makefile().read())"
    )
    pod = idle_pod(kube, "visitor")
    return wait(lambda: execute(site, kube.namespace, pod, shlex.join(["python", "-c", code])))


def assert_served(kube, name="storefront"):
    """An edit of that web app reaches its child, and is reported."""
    value = secrets.token_hex(8)
    kube.edit(WEB_APP, name, settings={"theme": value})
    kube.ready(WEB_APP, name)
    assert kube.get("ConfigMap", name)["data"]["theme"] == value
    return value
