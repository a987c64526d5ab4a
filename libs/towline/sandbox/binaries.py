"""Finds the programs that the sandbox runs, and fetches those that the machine lacks.

A program on the PATH wins. Otherwise its package is installed once into the cache, under a file
lock, in a scratch folder that is renamed into place: a folder that exists is complete. The
programs are Go binaries, so they don't mind being moved.
"""

import os
import platform
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from towline.sandbox.errors import SandboxError

SYSTEM_DIRECTORIES = ["/usr/sbin"]  # Debian puts nats-server here, off an ordinary user's PATH.

_one_progress_bar = threading.Lock()


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str
    x86_only: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.version} from conda-forge"

    @property
    def folder(self) -> str:
        return f"{self.name}-{self.version}"

    @property
    def obstacle(self) -> str:
        if self.x86_only and platform.machine() != "x86_64":
            return f"conda-forge has no {self.name} for {platform.machine()}"
        return ""

    def unpack(self, target: Path, scratch: Path) -> None:
        script = Path(__file__).with_name("conda.py")
        spec = f"{self.name} =={self.version}"
        caches = [cache_directory() / "index", scratch / "packages"]
        result = subprocess.run(
            [sys.executable, "-P", script, spec, target, *caches], stdout=subprocess.PIPE, text=True
        )
        if result.returncode:
            raise SandboxError(result.stdout.strip() or f"exit status {result.returncode}")


@dataclass(frozen=True)
class DebianPackage:
    name: str

    def __str__(self) -> str:
        return f"{self.name} from this system's apt sources"

    @property
    def folder(self) -> str:
        return self.name

    @property
    def obstacle(self) -> str:
        return "" if shutil.which("apt-get") else "this system has no apt-get"

    def unpack(self, target: Path, scratch: Path) -> None:
        # Private lists need no root, and work where the system's own are empty or stale.
        (scratch / "lists" / "partial").mkdir(parents=True)
        (scratch / "apt" / "archives" / "partial").mkdir(parents=True)
        # The system's update hooks would act on the system's own lists and archives.
        (scratch / "apt.conf").write_text(
            f'Dir::State::Lists "{scratch / "lists"}";\n'
            f'Dir::Cache "{scratch / "apt"}";\n'
            'Acquire::Languages "none";\n'
            "#clear APT::Update;\n"
        )
        apt = ["apt-get", "--quiet", "--config-file", str(scratch / "apt.conf")]
        with suppress(SandboxError):  # one broken source fails it; another may have the package
            _run([*apt, "update"], scratch)
        _run([*apt, "download", self.name], scratch)
        _run(["dpkg", "-x", str(next(scratch.glob("*.deb"))), str(target)], scratch)


_KUBERNETES = "1.34.3"
PACKAGES: dict[str, CondaPackage | DebianPackage] = {
    "etcd": CondaPackage("etcd", "3.4.16", x86_only=True),
    "kube-apiserver": CondaPackage("kubernetes-server", _KUBERNETES),
    "kube-controller-manager": CondaPackage("kubernetes-server", _KUBERNETES),
    "kubectl": CondaPackage("kubernetes-client", _KUBERNETES),
    "nats-server": DebianPackage("nats-server"),
    "jaeger-all-in-one": CondaPackage("jaeger", "1.31.0", x86_only=True),
    "helm": CondaPackage("kubernetes-helm", "4.2.0"),
    "kustomize": CondaPackage("kustomize", "5.8.1"),
    "docker-compose": CondaPackage("docker-compose", "5.5.1"),
}


def cache_directory() -> Path:
    return Path(os.environ.get("TOWLINE_CACHE") or "~/.cache/towline").expanduser().absolute()


def find_binary(name: str) -> Path:
    """Return the path of a program, fetching it first if the machine doesn't have it."""
    if name not in PACKAGES:
        raise SandboxError(f'the sandbox has no program "{name}"; it has {", ".join(PACKAGES)}')
    if found := _which(name, [*os.get_exec_path(), *SYSTEM_DIRECTORIES]):
        return found

    package = PACKAGES[name]
    try:
        folder = fetch(package)
    except (SandboxError, OSError) as error:
        raise SandboxError(
            f"{name} is not on the PATH, and fetching {package} failed: {error}\n"
            f"Install {name}, put it on the PATH and try again."
        ) from error
    if found := _which(name, [str(folder / part) for part in ("bin", "usr/bin", "usr/sbin")]):
        return found
    raise SandboxError(f"{folder} has no {name}; delete that folder to fetch it again")


def _which(name: str, directories: list[str]) -> Path | None:
    found = shutil.which(name, path=os.pathsep.join(directories))
    return Path(found).absolute() if found else None


def fetch(package: CondaPackage | DebianPackage) -> Path:
    """The folder in the cache that holds the package."""
    folder = cache_directory() / package.folder
    if not folder.exists():
        if package.obstacle:
            raise SandboxError(package.obstacle)
        _fetch(package, folder)
    return folder


def _fetch(package: CondaPackage | DebianPackage, folder: Path) -> None:
    from filelock import FileLock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with _one_progress_bar, FileLock(f"{folder}.lock"):
        if folder.exists():
            return
        say(f"Fetching {package} into {folder.parent} (first run only)")
        scratch = Path(f"{folder}.partial")
        shutil.rmtree(scratch, ignore_errors=True)  # left by a fetch that was killed
        scratch.mkdir()
        try:
            package.unpack(scratch / "root", scratch)
            (scratch / "root").rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        say(f"Fetched {package.name}")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _run(command: list[str], directory: Path) -> None:
    if not shutil.which(command[0]):
        raise SandboxError(f"this system has no {command[0]}")
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if result.returncode:
        raise SandboxError(result.stderr.strip())
