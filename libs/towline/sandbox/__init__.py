"""A private, real control plane, NATS and Jaeger on free loopback ports.

Every part is a synchronous context manager that leaves nothing behind, however its owner ends.
None of them reads the user's kubeconfig or changes this process's environment.
"""

from towline.sandbox.binaries import find_binary
from towline.sandbox.certificates import Certificates
from towline.sandbox.control_plane import ControlPlane
from towline.sandbox.errors import SandboxError
from towline.sandbox.jaeger import Jaeger
from towline.sandbox.nats import NatsCluster, NatsServer
from towline.sandbox.ports import free_port
from towline.sandbox.sandbox import Sandbox

__all__ = [
    "Certificates",
    "ControlPlane",
    "Jaeger",
    "NatsCluster",
    "NatsServer",
    "Sandbox",
    "SandboxError",
    "find_binary",
    "free_port",
]
