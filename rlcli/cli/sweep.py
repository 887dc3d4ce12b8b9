"""The table that a sweep ends with."""

from collections import defaultdict
from statistics import fmean, stdev
from typing import Any

from rlcli.console import say
from rlcli.formatting import figure, lined_up
from rlcli.paths import for_shell
from rlcli.store.sweep import SweepFolder


def conclude(folder: SweepFolder) -> int:
    """Print the comparison, and return the exit status."""
    sweep = folder.read()
    groups: dict[str, list[dict[str, Any] | str]] = defaultdict(list)
    for number, job in enumerate(sweep.jobs):
        setting = " ".join(text for text in job.label if not text.startswith("seed="))
        state, _ = folder.outcome(number)
        result = folder.run(number).read_result() if state == "finished" else None
        groups[setting or "all jobs"].append(result or state)
    header = ["setting", "finished", "return", "std", "worst", "best", "steps", "seconds", ""]
    rows = [header, *(_row(*group) for group in groups.items())]
    print(*lined_up(rows, figures=slice(1, -1)), sep="\n")
    path = for_shell(folder.path)
    print(f"  rlcli report {path}")
    if left := sum(isinstance(end, str) for ends in groups.values() for end in ends):
        say(f"{left:,} of {len(sweep.jobs):,} did not finish. Try again with: rlcli resume {path}")
    return 1 if left else 0


def _row(setting: str, ends: list[dict[str, Any] | str]) -> list[str]:
    """The final returns of one setting, over its seeds."""
    results = [end for end in ends if isinstance(end, dict)]
    note = ", ".join(f"{ends.count(s)} {s}" for s in ("failed", "unfinished") if s in ends)
    figures = [""] * 6
    if returns := [result["return_mean"] for result in results]:
        steps, seconds = (fmean(r[key] for r in results) for key in ("steps", "train_seconds"))
        figures = [*mean_and_std(returns), figure(min(returns)), figure(max(returns))]
        figures += [f"{steps:,.0f}", f"{seconds:,.1f}"]
    return [setting, f"{len(results)} of {len(ends)}", *figures, note]


def mean_and_std(returns: list[float]) -> tuple[str, str]:
    """Two cells of a table, each blank if there are too few returns for it."""
    mean = figure(fmean(returns)) if returns else ""
    return mean, figure(stdev(returns)) if len(returns) > 1 else ""
