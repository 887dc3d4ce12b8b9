"""The report as text. The page shows the same phrases and cells."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import get_args

from rlcli.formatting import figure, lined_up
from rlcli.reports.comparison import Comparison, Group, Report, RunRow
from rlcli.reports.runs import Status
from rlcli.reports.statistics import Interval

NONE = "-"
HEADINGS = ("IQM", "95% interval", "mean", "P(beats first)", "seeds", "steps")
_GROUPS_SHOWN, _RUNS_SHOWN = 30, 10


def as_text(report: Report) -> str:
    blocks = [_comparison(comparison) for comparison in report.envs] + [_runs(report)]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield f"{comparison.env}: {basis(comparison)}"
    shown = comparison.groups[:_GROUPS_SHOWN]
    # Labels come last, where a long one cannot push the numbers out of line.
    rows = [[*HEADINGS, "group"], *([*cells(g), g.label] for g in shown)]
    yield from (f"  {line}" for line in lined_up(rows, figures=slice(-1)))
    if more := len(comparison.groups) - len(shown):
        yield f"  ... and {more:,} more groups, in the page, the CSV files and --json"
    for name, mean in comparison.baselines.items():
        yield f"  baseline {name}: {figure(mean)}"
    for warning in comparison.warnings:
        yield f"  ! {warning}"


def _runs(report: Report) -> Iterator[str]:
    yield f"Runs: {status_counts(report.runs)}"
    odd = [run for run in report.runs if run.note or run.status != "finished"]
    odd.sort(key=lambda run: run.status not in ("failed", "damaged"))
    for run in odd[:_RUNS_SHOWN]:
        steps = f" at step {run.steps:,}" if run.steps else ""
        yield f"  {run.path}: {run.status}{steps}{'; ' if run.note else ''}{run.note}"
    if len(odd) > _RUNS_SHOWN:
        yield f"  ... and {len(odd) - _RUNS_SHOWN:,} more"


def basis(comparison: Comparison) -> str:
    step = comparison.step
    return f"{comparison.metric} at {'the end of each run' if step is None else f'step {step:,}'}"


def status_counts(runs: Iterable[RunRow]) -> str:
    counts = Counter(run.status for run in runs)
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in get_args(Status) if counts[kind])


def number(value: float | None) -> str:
    return NONE if value is None else figure(value)


def chance(probability: float | None, interval: Interval | None) -> str:
    if probability is None:
        return NONE
    return f"{probability:.2f}" + (" ({:.2f} to {:.2f})".format(*interval) if interval else "")


def cells(group: Group) -> list[str]:
    """One for each of `HEADINGS`."""
    scored, runs = len(group.scores), len(group.runs)
    return [
        number(group.iqm),
        " to ".join(map(figure, group.iqm_ci95)) if group.iqm_ci95 else NONE,
        number(group.mean),
        chance(group.beats_first, group.beats_first_ci95),
        str(runs) if scored == runs else f"{scored} of {runs}",
        " to ".join(f"{steps:,}" for steps in sorted({*group.budget})),
    ]


def printable(text: str) -> str:
    """Escape control characters, since names come from anyone's folders."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
