"""What the Dockerfile takes out of the service image. `make test-packaging` runs what is left."""

import re
import runpy
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.installation import ROOT, clean_env

SANDBOX_AND_DEV = {"filelock", "py-rattler", "testcontainers", "watchfiles"}


def needed_by(requirements, extras=("",)):
    """With all that those need in turn, in an image for ARM Linux, which gets the most."""
    machine = {"sys_platform": "linux", "platform_machine": "aarch64"}
    found = set()
    for each in map(Requirement, requirements or ()):
        if not each.marker or any(each.marker.evaluate(machine | {"extra": e}) for e in extras):
            found.add(canonicalize_name(each.name))
            found |= needed_by(metadata.requires(each.name), ("", *each.extras))
    return found


@pytest.mark.skipif(not find_spec("testcontainers"), reason="it reads the locked packages' needs")
def test_the_image_loses_exactly_what_only_the_sandbox_and_dev_need():
    declared = metadata.requires("towline")
    kept = [each for each in declared if Requirement(each).name not in SANDBOX_AND_DEV]
    removed = re.search(r"uninstall --yes \\\n(.*)", (ROOT / "Dockerfile").read_text())[1]

    assert set(removed.split()) == needed_by(declared) - needed_by(kept)


def test_without_them_dev_says_why_it_cannot_run():
    script = "import sys, towline_services.cli as c; sys.modules['watchfiles'] = None; c.main()"
    command = [sys.executable, "-c", script, "dev", "any.py"]
    done = subprocess.run(command, env=clean_env(), capture_output=True, text=True)

    assert done.returncode == 2 and "the service image has no sandbox" in done.stderr


def test_whatever_names_the_image_has_this_version_and_compose_has_todays_nats_users():
    for path, text in runpy.run_path(str(ROOT / "deploy/generate.py"))["files"]().items():
        assert path.read_text() == text, "run `make deploy-files`"
