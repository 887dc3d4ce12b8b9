"""The report as text."""

from collections.abc import Iterator

from rlcli.formatting import lined_up
from rlcli.reports import wording
from rlcli.reports.comparison import Comparison, Report, RunRow

_GROUPS_SHOWN, _RUNS_SHOWN = 30, 10


def as_text(report: Report) -> str:
    blocks = [_comparison(comparison) for comparison in report.envs] + [_runs(report)]
    return "\n\n".join("\n".join(map(wording.printable, block)) for block in blocks)


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield f"{comparison.env}: {wording.basis(comparison)}"
    shown = comparison.groups[:_GROUPS_SHOWN]
    # Labels come last, where a long one cannot push the numbers out of line.
    rows = [[*wording.HEADINGS, "group"], *([*wording.cells(g), g.label] for g in shown)]
    yield from (f"  {line}" for line in lined_up(rows, figures=slice(-1)))
    if more := len(comparison.groups) - len(shown):
        yield f"  ... and {more:,} more groups, in the page, the CSV files and --json"
    for warning in comparison.warnings:
        yield f"  ! {warning}"


def _runs(report: Report) -> Iterator[str]:
    yield f"Runs: {wording.census(report.runs)}"
    odd = [run for run in report.runs if run.note or run.status != "finished"]
    odd.sort(key=lambda run: run.status not in ("failed", "damaged"))
    yield from map(_run, odd[:_RUNS_SHOWN])
    if len(odd) > _RUNS_SHOWN:
        yield f"  ... and {len(odd) - _RUNS_SHOWN:,} more"


def _run(run: RunRow) -> str:
    steps = f" at step {run.steps:,}" if run.steps else ""
    return f"  {run.path}: {run.status}{steps}{'; ' if run.note else ''}{run.note}"
