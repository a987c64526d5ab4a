import contextlib
import gc
import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests.generated import seeds
from tests.generated.cluster import OnCluster
from tests.generated.pure import play
from tests.generated.shrink import as_test, shrink
from tests.support.cluster import Kube
from tests.support.released import install_release
from towline.sandbox import Sandbox


@click.command()
@click.option("--seed", type=int, default=0)
@click.option("--seeds", "count", type=int, default=1, help="How many seeds to run, counting up.")
@click.option("--cluster", is_flag=True, help="Run them on a real cluster.")
@click.option("--commit", help="Judge the Towline of this commit, on a real cluster.")
@click.option("--patience", type=float, default=60, help="Seconds that a step may take there.")
@click.option("--shrink", "shrinks", is_flag=True, help="Print each failure as a small test.")
def main(seed, count, cluster, commit, patience, shrinks):
    """Generated operators, judged by a reference model. See docs/generated.md."""
    directory, failed = Path(tempfile.mkdtemp(prefix="towline-generated-")), 0
    with contextlib.ExitStack() as stack:
        if cluster or commit:
            old = install_release(directory, commit) if commit else {}
            sandbox = stack.enter_context(Sandbox(kubelet=False))
            admin = stack.enter_context(contextlib.closing(Kube(sandbox.cluster)))
            run = stack.enter_context(OnCluster(sandbox, admin, directory, patience, **old)).run
        else:
            gc.freeze()

            def run(stories):
                return [play(each, directory) for each in stories]

        for first in range(seed, seed + count, seeds.BATCH):
            numbers = range(first, min(first + seeds.BATCH, seed + count))
            stories = [seeds.story(each, externals=not commit) for each in numbers]
            click.echo(f"seeds {first} to {numbers[-1]}\r", nl=False, err=True)
            for number, story, faults in zip(numbers, stories, run(stories), strict=True):
                failed += bool(faults)
                for step, check, text in faults:
                    click.echo(f"seed {number}, step {step}, {check}: {text}")
                if faults and shrinks:
                    click.echo(as_test(_shrunk(story, faults[0][1], run)))
    click.echo(f"{count} seeds, {failed} with faults" + f"; logs: {directory}" * bool(failed))
    if not failed:
        shutil.rmtree(directory)
    sys.exit(bool(failed))


def _shrunk(story, check, run):
    return shrink(story, lambda smaller: check in [each[1] for each in run([smaller])[0]][:1])


main()
