"""A few generated operators on a real cluster. `make chaos` runs more."""

import pytest

from tests.generated import seeds
from tests.generated.cluster import OnCluster


@pytest.mark.long
@pytest.mark.timeout(900)
def test_guarantee_16_holds_for_generated_operators_on_a_cluster(sandbox, admin, tmp_path):
    with OnCluster(sandbox, admin, tmp_path) as cluster:
        assert cluster.run([seeds.story(seed) for seed in range(5)]) == [[]] * 5
