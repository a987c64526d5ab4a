"""How each part runs on this machine: as programs if they can be had, else as a container."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence

from towline.sandbox.binaries import find_binary, say
from towline.sandbox.control_plane import ControlPlane
from towline.sandbox.errors import SandboxError
from towline.sandbox.jaeger import Jaeger
from towline.sandbox.nats import NatsServer

_CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager")
_NATS = ("nats-server",)
_JAEGER = ("jaeger-all-in-one",)

_KUBERNETES = "from Kubernetes' server release; for macOS, built from its source"
_WHERE_FROM = {
    "etcd": "brew install etcd, or apt install etcd-server",
    "kube-apiserver": _KUBERNETES,
    "kube-controller-manager": _KUBERNETES,
    "nats-server": "brew install nats-server, or apt install nats-server",
    "jaeger-all-in-one": "from a release of Jaeger 1",
}


def control_plane_and_nats(
    *, controller_manager: bool, audit: bool
) -> tuple[ControlPlane, NatsServer]:
    """Both at once, so that one error lists all that is missing."""
    programs = _CONTROL_PLANE if controller_manager else _CONTROL_PLANE[:-1]
    cluster_contained, nats_contained = _contained(programs, _NATS)
    make: type[ControlPlane] = ControlPlane
    if cluster_contained:
        from towline.sandbox.containers import ContainerControlPlane

        make = ContainerControlPlane
    return make(controller_manager=controller_manager, audit=audit), _nats(nats_contained)


def nats_server() -> NatsServer:
    return _nats(*_contained(_NATS))


def jaeger() -> Jaeger | None:
    """None if it can't be had. Only the traces are lost."""
    try:
        if _contained(_JAEGER) == [False]:
            return Jaeger()
    except SandboxError:
        say("Running without traces: Jaeger needs Docker, or jaeger-all-in-one on the PATH.")
        return None
    from towline.sandbox.containers import ContainerJaeger

    return ContainerJaeger()


def _nats(contained: bool) -> NatsServer:
    if not contained:
        return NatsServer()
    from towline.sandbox.containers import ContainerNats

    return ContainerNats()


def _contained(*parts: Sequence[str]) -> list[bool]:
    """For each part's programs, whether it must be a container. Raises if that can't be either."""
    setting = os.environ.get("TOWLINE_SANDBOX", "")
    if setting not in ("", "containers"):
        raise SandboxError(f'TOWLINE_SANDBOX is "{setting}"; unset it, or set it to containers')
    lack = functools.cache(_lack)
    contained = [bool(setting) or any(map(lack, programs)) for programs in parts]
    if any(contained) and (problem := _engine_problem()):
        if setting:
            raise SandboxError(f"TOWLINE_SANDBOX is containers, but {problem}")
        raise SandboxError(_advice([name for each in parts for name in each], lack, problem))
    return contained


def _lack(program: str) -> str:
    try:
        find_binary(program)
    except SandboxError as error:
        return str(error.__cause__ or error).partition("\n")[0]
    return ""


def _engine_problem() -> str:
    if importlib.util.find_spec("testcontainers") is None:
        return f"that also needs `{sys.executable} -m pip install testcontainers`"
    from towline.sandbox.containers import engine_problem

    return engine_problem()


def _advice(programs: Sequence[str], lack: Callable[[str], str], engine_problem: str) -> str:
    missing = [name for name in programs if lack(name)]
    lines = [
        "the sandbox can't get its programs on this machine:",
        *(f"    {name}: {lack(name)}" for name in missing),
        "Do one of these:",
        f"  - Start a Docker engine, such as Docker Desktop or Colima; {engine_problem}",
        "  - Put them on the PATH:",
        *(f"    {name}: {_WHERE_FROM[name]}" for name in missing),
    ]
    if set(missing) & set(_CONTROL_PLANE):
        lines.append("  - Use a kind or k3d cluster of your own: towline dev --context NAME")
    return "\n".join(lines)
