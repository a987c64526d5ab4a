"""A test's own namespace on a sandbox, with the operator running in it as in production."""

import builtins
import contextlib
import json
import os
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from towline.authoring.model import to_cluster
from towline.authoring.observed import Observed
from towline.generate.yaml_stream import dump_documents
from towline.k8s.keys import key_of
from towline.k8s.readiness import readiness
from towline.protocol.errors import TowlineError
from towline.sandbox import Sandbox
from towline.sandbox.environment import TOWLINE, confined
from towline.sandbox.workspace import Process, Workspace
from towline.testing.inputs import InvalidObject, Source, documents

if TYPE_CHECKING:
    from towline.kube.discovery import APIResource

_CONTROLLERS = "controllers.towline.dev"
_STOP_SECONDS = 5


class Cluster:
    """A context manager. A kind is named as for kubectl, and `namespace` defaults to the test's.

    Leaving stops the operator, and removes the namespace and whatever `apply` put outside it.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.namespace = f"test-{secrets.token_hex(4)}"
        self._home = f"{self.namespace}-towline"
        self._processes: builtins.list[Process] = []
        self._parents: dict[str, bool] = {}
        """The key of each kind that the operator serves, and whether it writes their status."""
        self._applied: dict[tuple[str, str, str], None] = {}

    def __enter__(self) -> Self:
        from towline.testing.session import Session  # only a test on a cluster pays for aiohttp

        with contextlib.ExitStack() as stack:
            self._session = stack.enter_context(
                contextlib.closing(Session(self.sandbox.kubeconfig))
            )
            self._workspace = stack.enter_context(contextlib.closing(Workspace()))
            self._client, self._call = self._session.client, self._session.call
            self.apply(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}
            )
            stack.callback(self._tidy)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    @property
    def env(self) -> dict[str, str]:
        """The variables that point `towline` and `kubectl` at this cluster and installation."""
        return self.sandbox.env | {"TOWLINE_NAMESPACE": self._home}

    @property
    def log(self) -> str:
        """All that the operator has logged."""
        return "".join(process.output() for process in self._processes)

    def run(self, target: str | os.PathLike[str], env: Mapping[str, str] | None = None) -> None:
        """Install TARGET, run it in another process with `env` added, and wait until it serves.

        A second call is an upgrade: it stops the operator that is running first.
        """
        self.stop()
        revision = f"test-{len(self._processes) + 1}"
        fixed = {"TOWLINE_LOG_FORMAT": "text", "TOWLINE_REVISION": revision}
        variables = confined(fixed | dict(env or {}) | self.env)
        command = [*TOWLINE, "run", os.fspath(target)]
        process = self._workspace.spawn(f"operator-{revision}", command, variables, Path.cwd())
        self._processes.append(process)
        process.wait_for_output("started: ")
        self.sandbox.cluster.restart_controller_manager()  # so that it collects the new kinds
        for controller in self.list(_CONTROLLERS, self._home):
            if controller["spec"]["revision"] == variables["TOWLINE_REVISION"]:
                self._parents[key_of(controller["spec"]["parent"])] = controller["spec"]["status"]
                self.wait_ready(_CONTROLLERS, controller["metadata"]["name"], self._home)

    def stop(self) -> None:
        """Stop the operator. What it made stays."""
        for process in self._processes[-1:]:
            process.stop(_STOP_SECONDS)

    def apply(self, objects: Source | Iterable[Source]) -> None:
        """Create or update Resources, dicts or files. Raises InvalidObject if one is refused."""
        for document in documents(objects):
            try:
                data, name = document.data, document.data["metadata"]["name"]
                kind = self._call(self._client.resolve(data["apiVersion"], data["kind"]))
                namespace = data["metadata"].get("namespace") or self.namespace
                self._call(self._client.apply(kind, namespace, name, data, manager="test"))
            except KeyError as error:
                raise InvalidObject(f"{document.source} has no {error.args[0]}") from None
            except TowlineError as error:
                raise InvalidObject(f"{document.source}: {error}") from None
            self._applied[key_of(data), name, namespace] = None

    def get(self, kind: str, name: str, namespace: str | None = None) -> Observed | None:
        """The live object, or None."""
        found = self._call(self._client.get(self._kind(kind), namespace or self.namespace, name))
        return None if found is None else Observed(json.loads(found.body), f"{kind} {name}")

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = ""
    ) -> builtins.list[Observed]:
        found = self._client.objects(self._kind(kind), namespace or self.namespace, labels=labels)

        async def collect() -> builtins.list[Observed]:
            return [Observed(json.loads(each.body), kind) async for each in found]

        return self._call(collect())

    def patch(
        self, kind: str, name: str, patch: Mapping[str, Any], namespace: str | None = None
    ) -> None:
        """Change an object by a JSON merge patch, in which None removes a field."""
        where = namespace or self.namespace
        self._call(self._client.patch(self._kind(kind), where, name, to_cluster(patch)))

    def set_status(
        self, kind: str, name: str, status: Mapping[str, Any], namespace: str | None = None
    ) -> None:
        """Write status fields, in place of a controller that the sandbox lacks."""
        found, where = self._kind(kind), namespace or self.namespace
        body = {"apiVersion": found.api_version, "kind": found.kind, "status": to_cluster(status)}
        self._call(
            self._client.apply(found, where, name, body, manager="test", subresource="status")
        )

    def delete(self, kind: str, name: str, namespace: str | None = None) -> None:
        """Ask for an object's deletion. `wait_gone` waits for it."""
        self._call(self._client.delete(self._kind(kind), namespace or self.namespace, name))

    def wait(
        self,
        kind: str,
        name: str,
        until: Callable[[Observed], object] = bool,
        namespace: str | None = None,
        *,
        timeout: float = 60,
    ) -> Observed:
        """The object, once it exists and `until(object)` is true. An absent field means not yet."""
        __tracebackhide__ = True

        def holds(found: Observed | None) -> bool:
            with contextlib.suppress(LookupError):
                return found is not None and bool(until(found))
            return False

        found = self._poll(kind, name, namespace, holds, timeout)
        assert found is not None
        return found

    def wait_ready(
        self, kind: str, name: str, namespace: str | None = None, *, timeout: float = 60
    ) -> Observed:
        """The object, once it is Ready at its current generation."""
        __tracebackhide__ = True

        def is_ready(found: Observed) -> bool:
            says_so = self._parents.get(key_of(found), key_of(found) == "Controller.towline.dev")
            return readiness(found, is_parent=says_so).state == "Ready"

        return self.wait(kind, name, is_ready, namespace, timeout=timeout)

    def wait_gone(
        self, kind: str, name: str, namespace: str | None = None, *, timeout: float = 60
    ) -> None:
        __tracebackhide__ = True
        self._poll(kind, name, namespace, lambda found: found is None, timeout)

    def _kind(self, name: str) -> "APIResource":
        return self._call(self._session.catalog.find(name, self._parents))

    def _poll(
        self,
        kind: str,
        name: str,
        namespace: str | None,
        holds: Callable[[Observed | None], bool],
        timeout: float,
    ) -> Observed | None:
        __tracebackhide__ = True
        give_up = time.monotonic() + timeout
        while not holds(found := self.get(kind, name, namespace)):
            if time.monotonic() > give_up:
                status = json.loads(json.dumps({"status": found.get("status")} if found else {}))
                seen = f"has{dump_documents([status])[3:]}" if found else "does not exist\n"
                tail = "\n".join(self.log.splitlines()[-20:])
                raise AssertionError(
                    f"after {timeout:g} s, {kind} {name} {seen}\nThe operator's log ends:\n{tail}"
                )
            time.sleep(0.05)
        return found

    def _tidy(self) -> None:
        """A parent left behind would be reconciled by the next test's operator."""
        from towline.kube.webhooks import remove_all

        self.stop()
        self._call(remove_all(self._client, self._home, even_if_needed=True))
        parents = [
            (key, each["metadata"]["name"], self.namespace)
            for key in self._parents
            if self._kind(key).namespaced
            for each in self.list(key)
        ]
        for key, name, namespace in [*parents, *reversed(self._applied)]:
            with contextlib.suppress(TowlineError):
                if key in self._parents:
                    self.patch(key, name, {"metadata": {"finalizers": None}}, namespace)
                self.delete(key, name, namespace)
        with contextlib.suppress(TowlineError):
            self.delete("Namespace", self._home)
