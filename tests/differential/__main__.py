"""The long run of `make differential`."""

import sys
import tempfile

import click

from tests.differential import kinds
from tests.differential.run import running


@click.command()
@click.option("--seed", default=1, help="The first seed.")
@click.option("--seeds", default=10, help="How many seeds to play.")
@click.option("--per-kind", default=10, help="Cases of each kind, for each seed.")
def main(seed, seeds, per_kind):
    with tempfile.TemporaryDirectory() as directory, running(directory) as run:
        for each in range(seed, seed + seeds):
            known = len(run.violations)
            run.play(each, per_kind)
            print(f"seed {each}: {len(run.violations) - known} violations", flush=True)
            for violation in run.violations[known:]:
                print(violation, flush=True)
    print(f"{len(kinds.KINDS)} kinds;", ", ".join(f"{k}: {n}" for k, n in run.counts.items()))
    sys.exit(bool(run.violations))


if __name__ == "__main__":
    main()
