"""A quick run of tests/differential. `make differential` is the long one."""

import pytest

from tests.differential.run import running


@pytest.mark.long
def test_guarantee_15_each_kind_matches_a_fresh_create_or_says_why_not(tmp_path):
    with running(tmp_path) as run:
        run.play(seed=0, per_kind=5)

    print(dict(run.counts))
    assert not run.violations, "\n".join(run.violations)
    assert all(
        run.counts[each] for each in ("hand edits", "recreated", "B is refused with a remedy")
    )
