"""A release, installed from this repository's history."""

import subprocess
import sys

import pytest

from tests.support.installation import ROOT

COMMIT = "d50a9d6"
_NO_LONGER_NEEDED = ("httptools",)
"""What an earlier release depends on, and this one does not."""


def install_release(directory, commit=COMMIT):
    """Returns the variables with which `towline` is that release. Its examples are there too."""

    def run(*command, **options):
        return subprocess.run(command, check=True, capture_output=True, **options).stdout

    try:
        archive = run("git", "-C", ROOT, "archive", commit)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"the git history, with the release {commit}, is absent")
    run("tar", "-x", "-C", directory, input=archive)
    site = directory / "site"
    uv = (sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable)
    run(*uv, "--no-deps", "--target", site, directory, *_NO_LONGER_NEEDED)
    return {"PYTHONPATH": site}
