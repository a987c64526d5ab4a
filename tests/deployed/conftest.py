"""`make test-deployed`: real images and Pods, on a throwaway cluster. See docs/deploying.md."""

import os
import secrets
import tempfile
from pathlib import Path

import pytest

from tests.deployed.site import HOME, STOCK, Site


@pytest.fixture(scope="session")
def cluster():
    if not (os.environ.get("KUBECONFIG") and os.environ.get("LOAD")):
        pytest.exit(
            "set KUBECONFIG to a throwaway cluster's, and LOAD to the command that gives it an "
            'image, such as "kind load docker-image"'
        )
    # Not pytest's own folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder)).connected() as site:
        theirs = {HOME, "platform"} & {*site.admin.names("Namespace")}
        kinds = site.admin.names("CustomResourceDefinition")
        theirs |= {each for each in kinds if each.endswith((".towline.dev", ".example.com"))}
        if theirs:
            pytest.exit(f"the tests would delete {', '.join(sorted(theirs))}; use another cluster")
        site.build(STOCK, ".")
        yield site


@pytest.fixture(scope="module")
def site(cluster):
    """Each module starts with no Towline in the cluster."""
    yield cluster
    cluster.clear()


@pytest.fixture
def kube(site):
    """The administrator, in a new namespace."""
    name = f"towline-test-{secrets.token_hex(4)}"
    site.admin.create("Namespace", name)
    yield site.admin.within(name)
    site.admin.delete("Namespace", name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (site := item.funcargs.get("cluster")):
        report.sections.append(("The cluster", site.describe()))
    return report
