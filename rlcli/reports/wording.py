"""The words and cells that the terminal table and the page share."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from rlcli.formatting import figure
from rlcli.reports.comparison import Comparison, Group, RunRow
from rlcli.reports.runs import Status
from rlcli.reports.statistics import Interval

NONE = "-"
HEADINGS = ("IQM", "95% interval", "mean", "P(beats first)", "seeds", "steps")


def basis(comparison: Comparison) -> str:
    step = comparison.step
    return f"{comparison.metric} at {'the end of each run' if step is None else f'step {step:,}'}"


def census(runs: Iterable[RunRow]) -> str:
    counts = Counter(run.status for run in runs)
    return ", ".join(
        f"{counts[status]:,} {status}" for status in get_args(Status) if counts[status]
    )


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
    """Names come from anyone's folders: none may move a cursor or break a line."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )
