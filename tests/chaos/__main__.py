import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests.chaos.run import run


@click.command()
@click.option("--seed", type=int, default=1)
@click.option("--seeds", type=int, default=1, help="How many seeds to run, counting up.")
@click.option("--parents", type=int, default=200)
@click.option("--faults", type=int, help="Default: one of each kind.")
@click.option("--without", type=click.Choice(["create", "update"]), help="Drop that precondition.")
def main(seed, seeds, **options):
    failed = False
    for each in range(seed, seed + seeds):
        directory = Path(tempfile.mkdtemp(prefix=f"towline-chaos-{each}-"))
        result = run(each, directory, **options)
        click.echo(
            f"seed {each}: {result.edits} edits, {len(result.faults)} faults, "
            f"{result.releases} releases, {result.events} "
            f"events checked, converged in {result.converged_in:.1f} s, "
            f"{len(result.violations)} violations"
        )
        if result.violations:
            failed = True
            lines = [*result.violations[:20], f"faults: {result.faults}", f"logs: {directory}"]
            click.echo("\n".join(f"  {line}" for line in lines))
        else:
            shutil.rmtree(directory)
    sys.exit(failed)


main()
