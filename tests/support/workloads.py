"""Runs what a container would run, as a local process, from the container's own definition.

Only places change: a mounted path becomes a temporary one, and an address becomes a loopback port.
"""

import base64
import contextlib
import functools
import re
import secrets
import ssl
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.support.installation import clean_env
from tests.support.waiting import eventually
from towline.protocol.names import digest
from towline.sandbox import find_binary, free_port

# As a kubelet's probe, it checks no certificate.
_DIRECT = urllib.request.build_opener(
    urllib.request.ProxyHandler({}),
    urllib.request.HTTPSHandler(context=ssl._create_unverified_context()),
)


def http_get(url):
    """The body of a 200, else None."""
    try:
        with _DIRECT.open(url, timeout=10) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        error.close()
    except OSError:
        pass
    return None


def relocate(text, places):
    """One pass, longest first, so that no replacement is replaced again."""
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(pattern, lambda match: str(places[match[0]]), text)


class Processes(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = Path(directory)
        self.started = []

    def start(self, command, env, places, cwd=None):
        places = {"0.0.0.0": "127.0.0.1", **places}
        program, *arguments = (relocate(each, places) for each in command)
        if program == "nats-server":
            program = find_binary(program)
        elif program in ("towline", "python"):
            program = Path(sys.executable).with_name(program)
        env = clean_env(**{key: relocate(value, places) for key, value in env.items()})
        with (self.directory / f"{len(self.started)}.log").open("w") as log:
            process = subprocess.Popen(
                [program, *arguments], env=env, cwd=cwd or self.directory, stdout=log, stderr=log
            )
        self.callback(process.wait)
        self.callback(process.kill)
        self.started.append(process)
        return process

    def wait_for(self, process, check):
        def look():
            if process.poll() is not None:
                raise RuntimeError(f"{process.args} has exited:\n{self.log}")
            return check()

        return eventually(look)

    @property
    def log(self):
        return "".join(path.read_text() for path in sorted(self.directory.glob("*.log")))


class Pods(Processes):
    """The Pods of the workloads in `kube`'s namespace, as the API server has them."""

    def __init__(self, kube, directory):
        super().__init__(directory)
        self.kube = kube
        self.addresses = {}
        self._probes = []
        self._mounted = []
        self.latest = {}
        """By workload, the process that was last started."""

    def run_nats(self):
        replicas = self.kube.get("StatefulSet", "towline-nats")["spec"]["replicas"]
        ports = [(free_port(), free_port()) for _ in range(replicas)]
        self.addresses["towline-nats:4222"] = f"127.0.0.1:{ports[0][0]}"
        for number, (_, route) in enumerate(ports):
            self.addresses[f"towline-nats-{number}.towline-nats-peers:6222"] = f"127.0.0.1:{route}"
        for number, (client, route) in enumerate(ports):
            places = {"0.0.0.0:4222": f"127.0.0.1:{client}", "0.0.0.0:6222": f"127.0.0.1:{route}"}
            self.run("towline-nats", "StatefulSet", number, places)

    def run(self, name, kind="Deployment", number=0, places=(), workdir=None):
        pod = self.kube.get(kind, name)["spec"]["template"]["spec"]
        root = self.directory / f"{name}-{secrets.token_hex(3)}"
        root.mkdir()
        places = self.addresses | {"/etc/towline": root / "etc/towline"} | dict(places)
        places['"/data"'] = f'"{root}/data"'
        for container in [*pod.get("initContainers", []), *pod["containers"]]:
            env = self._environment(container, f"{name}-{number}")
            gate = "readinessProbe" if container in pod["containers"] else "startupProbe"
            probes = [container[key]["httpGet"] for key in ("livenessProbe", gate)]
            (theirs,) = {
                each["containerPort"]
                for each in container["ports"]
                if each["name"] in (probe["port"] for probe in probes)
            }
            ours = free_port()
            places[f"0.0.0.0:{theirs}"] = f"127.0.0.1:{ours}"
            self._mount(pod, container, root, places)
            if env.get("TOWLINE_HTTP_PORT") == str(theirs):
                env |= {"TOWLINE_HTTP_PORT": str(ours), "TOWLINE_HTTP_HOST": "127.0.0.1"}
            if pod.get("automountServiceAccountToken", True):
                token, plane = self.token(pod["serviceAccountName"]), self.kube.control_plane
                env["KUBECONFIG"] = str(plane.write_kubeconfig(root / "kubeconfig", token=token))
            command = [_expand(each, env) for each in [*container["command"], *container["args"]]]
            process = self.latest[name] = self.start(command, env, places, workdir or root)
            urls = [f"{p['scheme'].lower()}://127.0.0.1:{ours}{p['path']}" for p in probes]
            if gate == "startupProbe":
                self.wait_for(process, functools.partial(http_get, urls[-1]))
            self._probes += [(process, url) for url in urls]

    def refresh_secrets(self):
        """What a kubelet does every minute or so."""
        for name, folder in self._mounted:
            folder.mkdir(parents=True, exist_ok=True)
            for key, value in self.kube.wait("Secret", name)["data"].items():
                (folder / key).write_bytes(base64.b64decode(value))

    def wait_ready(self):
        for process, url in self._probes:
            self.wait_for(process, lambda url=url: http_get(url) is not None)

    def token(self, account):
        path = f"{self.kube.path('ServiceAccount', account)}/token"
        return self.kube.request("POST", path, {"spec": {}})["status"]["token"]

    def secret(self, name, key):
        return base64.b64decode(self.kube.get("Secret", name)["data"][key]).decode()

    def _environment(self, container, pod_name):
        fields = {"metadata.name": pod_name, "metadata.namespace": self.kube.namespace}
        fields["metadata.labels['pod-template-hash']"] = digest(container)[:10]
        env = {}
        for source in container.get("envFrom", []):
            env |= self.kube.get("ConfigMap", source["configMapRef"]["name"])["data"]
        for variable in container["env"]:
            match variable:
                case {"value": text}:
                    value = _expand(text, env)
                case _:
                    value = fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            env[variable["name"]] = value
        return env

    def _mount(self, pod, container, root, places):
        volumes = {each["name"]: each for each in pod["volumes"]}
        for mount in container["volumeMounts"]:
            path, volume = root / mount["mountPath"].lstrip("/"), volumes[mount["name"]]
            files = {}
            if "secret" in volume:
                self._mounted.append((volume["secret"]["secretName"], path))
                self.refresh_secrets()
            elif "configMap" in volume:
                data = self.kube.get("ConfigMap", volume["configMap"]["name"])["data"]
                files = {path / key: relocate(text, places) for key, text in data.items()}
                if "subPath" in mount:
                    files = {path: data[mount["subPath"]]}
            for file, text in files.items():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)


def _expand(text, env):
    return re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)
