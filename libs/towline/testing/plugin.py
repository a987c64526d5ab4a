"""The pytest fixtures. Nothing starts until a test asks for one."""

from collections.abc import Iterator

import pytest

from towline.sandbox import Sandbox
from towline.testing.cluster import Cluster


@pytest.fixture(scope="session")
def towline_sandbox() -> Iterator[Sandbox]:
    """A private API server and NATS, shared by the whole run."""
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def towline_cluster(towline_sandbox: Sandbox) -> Iterator[Cluster]:
    """A namespace of this test's own. `towline_cluster.run(TARGET)` starts an operator."""
    with Cluster(towline_sandbox) as cluster:
        yield cluster
        print(cluster.log, end="")  # pytest shows it if the test has failed
