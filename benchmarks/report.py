"""Tables and a plot of the figures."""

from pathlib import Path
from statistics import median

from benchmarks.race import PEERS, Figures

Runs = dict[str, list[Figures]]

_PLOTTED = {
    "wall s": "Wall time, s",
    "cpu s": "CPU, s",
    "p50 ms": "Latency p50, ms",
    "peak MB": "Peak MB",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def table(runs: Runs) -> str:
    """Each cell is the median, then the least and the most."""

    def cell(values: list[float]) -> str:
        spread = f" ({number(min(values))} to {number(max(values))})"
        return number(median(values)) + (spread if min(values) != max(values) else "")

    measures = list(next(iter(runs.values()))[0])
    rows = [["", *runs], ["---"] * (len(runs) + 1)]
    rows += [[m, *(cell([run[m] for run in each]) for each in runs.values())] for m in measures]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def ratios(runs: Runs) -> Figures:
    """Taken within each round, since the machine drifts between rounds; then the median."""
    wanted = [
        (measure, who, base)
        for who in ("four processes", "one process")
        for measure, base in [
            ("wall s", "floor"),
            ("wall s", "full floor"),
            ("wall s", "kopf"),
            ("p50 ms", "floor"),
            ("p50 ms", "full floor"),
            ("cpu s", "kopf"),
            ("wall s", "client-go"),
            ("cpu s", "client-go"),
            ("wall s", "cloudcoil"),
            ("cpu s", "cloudcoil"),
        ]
    ]
    wanted += [(measure, "client-go", "kopf") for measure in ("wall s", "cpu s")]
    return {
        f"{measure.split()[0]}, {who} / {base}": median(
            ours[measure] / theirs[measure]
            for ours, theirs in zip(runs[who], runs[base], strict=True)
        )
        for measure, who, base in [*wanted, ("cpu s", "four, traced", "four processes")]
        if who in runs and base in runs and measure in runs[who][0]
    }


def listing(figures: Figures) -> str:
    return "\n".join(f"  {name}: {number(value)}" for name, value in figures.items())


def plot(runs: Runs, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 2.4), layout="constrained")
    colours = ["#999999" if who in PEERS else "#1f77b4" for who in runs]
    for axes, (measure, title) in zip(
        figure.subplots(1, 4, sharey=True), _PLOTTED.items(), strict=True
    ):
        values = [[run[measure] for run in each] for each in runs.values()]
        spread = [[median(v) - min(v) for v in values], [max(v) - median(v) for v in values]]
        axes.barh(list(runs), list(map(median, values)), xerr=spread, color=colours)
        axes.set_title(title)
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(path, dpi=100)
