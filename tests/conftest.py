"""One real control plane and one real NATS for the whole run, and a namespace for each test."""

import contextlib
import os
import secrets

import pytest
from hypothesis import settings

from tests.support.audit import Audit
from tests.support.cluster import Kube
from tests.support.installation import SERVICES, Installation
from towline.sandbox import Sandbox, choice

settings.register_profile("towline", derandomize=True, deadline=None, database=None)
settings.load_profile("towline")


def pytest_addoption(parser):
    parser.addoption(
        "--containers",
        action="store_true",
        help="the same as TOWLINE_SANDBOX=containers",
    )
    parser.addoption(
        "--packaging", action="store_true", help="also build and install the distribution"
    )


def pytest_configure(config):
    if config.getoption("containers"):
        os.environ["TOWLINE_SANDBOX"] = "containers"


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox(audit=True) as running:
        yield running


@pytest.fixture(scope="module")
def jaeger():
    """`install(target, **jaeger.env)` sends spans to it."""
    with choice.jaeger() or pytest.skip("this machine can't run Jaeger") as running:
        yield running


@pytest.fixture(scope="module")
def admin(sandbox):
    """Of the module's own `sandbox`, if it has one."""
    with contextlib.closing(Kube(sandbox.cluster)) as client:
        yield client


@pytest.fixture
def kube(admin):
    """The administrator, in a new namespace."""
    name = f"test-{secrets.token_hex(4)}"
    admin.create("Namespace", name)
    return admin.within(name)


@pytest.fixture(scope="session")
def audit(sandbox):
    return Audit(sandbox.cluster.audit_log)


@contextlib.contextmanager
def _installer(sandbox, admin, directory):
    with contextlib.ExitStack() as stack:

        def install(target, services=SERVICES, *, wait=True, **variables):
            """With no services, nothing is installed or started yet."""
            made = Installation(admin, sandbox.env, target, directory, **variables)
            stack.enter_context(made)
            if services:
                made.up(services, wait)
                # The garbage collector looks for new kinds only every 30 s, or when it starts.
                sandbox.cluster.restart_controller_manager()
            return made

        yield install


@pytest.fixture
def install(sandbox, admin, tmp_path):
    """`install(target)` runs an operator as four processes, for this test."""
    with _installer(sandbox, admin, tmp_path) as installer:
        yield installer


@pytest.fixture(scope="module")
def install_for_module(sandbox, admin, tmp_path_factory):
    with _installer(sandbox, admin, tmp_path_factory.mktemp("towline")) as installer:
        yield installer
