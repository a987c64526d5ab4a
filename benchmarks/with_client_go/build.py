"""Builds the client-go contender from Debian testing's Go and client-go, in the sandbox's cache."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from towline.sandbox.binaries import DebianPackage, cache_directory, fetch, say
from towline.sandbox.errors import SandboxError

_SOURCE = Path(__file__).with_name("main.go")
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class _GoWithLibrary(DebianPackage):
    """Go, and that library with those that it needs. They are unpacked, not installed."""

    def unpack(self, target: Path, scratch: Path) -> None:
        listing = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
        mirror = next((each for each in listing.split() if each.endswith("/debian/")), None)
        if mirror is None:
            raise SandboxError("this system is not Debian")
        for folder in ("lists", "archives"):
            (scratch / folder / "partial").mkdir(parents=True)
        (scratch / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} testing main\n")
        (scratch / "apt.conf").write_text(
            f'Dir::Etc::SourceList "{scratch}/sources.list"; Dir::Etc::SourceParts "-";\n'
            f'Dir::State::Lists "{scratch}/lists"; Dir::State::status "{os.devnull}";\n'
            f'Dir::Cache "{scratch}"; Acquire::Languages "none";\n'
            "#clear APT::Update;\n"
        )
        apt = ("apt-get", "--quiet", "--yes", "--config-file", scratch / "apt.conf")
        _run(*apt, "update")
        _run(*apt, "install", "--download-only", "--no-install-recommends", "golang-go", self.name)
        for package in scratch.glob("archives/golang-*.deb"):
            _run("dpkg", "-x", package, target)


def program() -> Path:
    """The program, whose first build takes a few minutes. Raises SandboxError if it fails."""
    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]
    built = cache_directory() / f"bench-client-go-{digest}"
    if not built.exists():
        root = fetch(_GoWithLibrary("golang-k8s-client-go-dev"))
        go = max(root.glob("usr/lib/go-1.*/bin/go"))
        settings = {"GO111MODULE": "off", "CGO_ENABLED": "0", "GOROOT": str(go.parents[1])}
        settings |= {"GOPATH": str(root / "usr/share/gocode"), "GOCACHE": str(root / "built")}
        say(f"Building {built}")
        _run(go, "build", "-o", f"{built}.partial", _SOURCE, **settings)
        shutil.move(f"{built}.partial", built)
    return built


def _run(*command: str | Path, **env: str) -> str:
    try:
        result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    except OSError as error:
        raise SandboxError(str(error)) from None
    if result.returncode:
        raise SandboxError(result.stderr.strip())
    return result.stdout
