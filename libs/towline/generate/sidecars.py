"""What a renderer's Pod needs for Crossplane functions: their containers, addresses and keys."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from towline.generate.install import Json
from towline.protocol.errors import TowlineError
from towline.protocol.names import token

FUNCTIONS, FUNCTION_TLS = "TOWLINE_FUNCTIONS", "TOWLINE_FUNCTION_TLS"
SOURCES = "TOWLINE_SOURCES"
TLS_SECRET = "towline-functions-tls"
TLS_DIRECTORY = "/etc/towline/functions-tls"

_FIRST_PORT = 9443
_PORT_BESIDE_FUNCTIONS = 8079
"""The renderer's own. Crossplane's Go SDK takes 8080 for metrics, and has no flag to move it."""
_REGISTRY = re.compile(r"(?:localhost|[^/]*[.:][^/]*)/\S+")


class Sidecar(NamedTuple):
    image: str
    pull_secrets: tuple[str, ...]


@dataclass
class Functions:
    """Each is by the function's name."""

    sidecars: dict[str, set[Sidecar]] = field(default_factory=dict)
    """More than one if the target's Function documents disagree."""
    addresses: dict[str, str] = field(default_factory=dict)
    """Those elsewhere in the cluster, which are called with mutual TLS."""
    inline: bool = False
    """Whether the renderer runs templates or programs itself."""
    problems: list[str] = field(default_factory=list)
    """Why a step could not be served in a cluster."""
    fallbacks: list[str] = field(default_factory=list)
    """Why a package is run for a step of a kind that Towline could have run itself."""
    files: list[Path] = field(default_factory=list)
    """Those of the target that the renderer reads."""
    beside: dict[str, str] = field(default_factory=dict)
    """The sources and the kinds that were found around the target, as files to put beside it."""

    @property
    def packages(self) -> dict[str, Sidecar]:
        """Raises TowlineError if there is a problem."""
        if self.problems:
            raise TowlineError(self.problems[0])
        for name, found in self.sidecars.items():
            images = sorted(each.image for each in found)
            if len(found) > 1:
                raise TowlineError(f'the Function "{name}" differs: {" and ".join(images)}')
            if not _REGISTRY.fullmatch(images[0]):
                raise TowlineError(
                    f'the package "{images[0]}" of the Function "{name}" needs its registry, '
                    "as in registry.example.com/team/function:v1"
                )
        return {name: next(iter(found)) for name, found in sorted(self.sidecars.items())}

    @property
    def notes(self) -> list[str]:
        return self.fallbacks + [
            f'"{name}" is called with mutual TLS; put tls.crt, tls.key and ca.crt in the Secret '
            f"{TLS_SECRET}"
            for name in self.addresses
        ]

    def port(self, usual: int) -> int:
        return _PORT_BESIDE_FUNCTIONS if self.sidecars else usual

    def add_to(self, pod: Json) -> None:
        """The renderer is its first container."""
        renderer, addresses = pod["containers"][0], dict(self.addresses)
        # With certificates, an address must ask for plain gRPC.
        plain = "http://" if self.addresses else ""
        for port, (name, package) in enumerate(self.packages.items(), _FIRST_PORT):
            addresses[name] = f"{plain}127.0.0.1:{port}"
            container = token(f"fn-{name}")
            pod["volumes"].append({"name": container, "emptyDir": {}})
            pod["containers"].append(
                {
                    "name": container,
                    "image": package.image,
                    "args": ["--insecure", f"--address=127.0.0.1:{port}"],
                    "env": [{"name": "HOME", "value": "/tmp"}],
                    "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
                    "securityContext": {
                        "allowPrivilegeEscalation": False,
                        "capabilities": {"drop": ["ALL"]},
                    },
                    "volumeMounts": [{"name": container, "mountPath": "/tmp"}],
                }
            )
        if secrets := sorted({name for p in self.packages.values() for name in p.pull_secrets}):
            pod["imagePullSecrets"] = [{"name": name} for name in secrets]
        if addresses:
            listed = ",".join(f"{name}={address}" for name, address in sorted(addresses.items()))
            renderer["env"].append({"name": FUNCTIONS, "value": listed})
        if self.addresses:
            renderer["env"].append({"name": FUNCTION_TLS, "value": TLS_DIRECTORY})
            pod["volumes"].append({"name": "functions-tls", "secret": {"secretName": TLS_SECRET}})
            mount = {"name": "functions-tls", "mountPath": TLS_DIRECTORY, "readOnly": True}
            renderer["volumeMounts"].append(mount)
        if self.inline:  # room for eight workers, each at its limit
            renderer["resources"] = {
                "requests": renderer["resources"]["requests"] | {"memory": "192Mi"},
                "limits": {"memory": "2560Mi"},
            }
