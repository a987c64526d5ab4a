"""`make bench`. docs/performance.md says what each part measures."""

from pathlib import Path

import click
import uvloop

from benchmarks import extremes, recovery, report, runners, running, scaling
from benchmarks.admission import admission
from benchmarks.race import CONTENDERS, race
from benchmarks.with_client_go import build as client_go
from towline.sandbox.errors import SandboxError

ALONE = {
    "parents": scaling.many_parents,
    "children": scaling.many_children,
    "readiness": scaling.readiness,
    "flood": scaling.flood,
    "renderers": scaling.heavy_renders,
    "recovery": recovery.recovery,
    "busy": recovery.busy,
    "crowd": extremes.crowd,
    "failing": extremes.failing_slot,
    "releases": extremes.releases,
    "admission": admission,
    "runners": runners.runners,
    "replicator": running.replicator,
    "probes": running.probes,
    "externals": running.externals,
}
PARTS = ("w", "churn", *ALONE)
ALONE["100k"] = extremes.hundred_thousand  # only by name, as it takes so long


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "100k"]))
@click.option("--parents", default=1000, show_default=True)
@click.option("--rounds", default=3, show_default=True)
@click.option("--only", multiple=True, type=click.Choice(CONTENDERS), help="Race only these.")
@click.option("--plot", type=click.Path(path_type=Path), help="Write a plot of W here.")
def main(
    parts: tuple[str, ...], parents: int, rounds: int, only: tuple[str, ...], plot: Path | None
) -> None:
    """Run those PARTS, or all of them."""
    for part in parts or PARTS:
        click.echo(f"\n## {part}\n")
        if part in ALONE:
            click.echo(report.listing(uvloop.run(ALONE[part](parents))))
            continue
        import benchmarks.with_kopf  # noqa: F401  so that kopf too starts from cached bytecode

        churn = part == "churn"
        everyone = ("client-go", "kopf", "four processes") if churn else CONTENDERS
        runs: report.Runs = {who: [] for who in only or everyone}
        if "client-go" in runs:
            try:
                client_go.program()
            except SandboxError as error:
                click.echo(f"client-go is left out, since it can't be built here: {error}")
                del runs["client-go"]
        if not runs:
            continue
        for _ in range(rounds):
            for who, results in runs.items():
                results.append(uvloop.run(race(who, parents, controller_manager=churn)))
                click.echo(f"{who}: {results[-1]['wall s']:.1f} s", err=True)
        click.echo(report.table(runs))
        click.echo(f"\n{report.listing(report.ratios(runs))}")
        if plot and not churn:
            report.plot(runs, plot)


main()
