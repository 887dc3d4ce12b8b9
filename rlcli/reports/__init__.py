"""Comparing runs, with error bars. Nothing here imports torch, or anything that a run names."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from rlcli.errors import UsageError, missing_extra, suggestion
from rlcli.paths import user_path
from rlcli.reports.comparison import BASELINE_RETURN, RETURNS, Report, RunRow, compare
from rlcli.reports.groups import env_of, is_under, partition
from rlcli.reports.runs import Record, find_runs, logged_metrics, read_run
from rlcli.reports.tables import as_csv
from rlcli.settings import Auto, Count, Section
from rlcli.settings.checking import parse
from rlcli.store.outputs import output_path, write_output


class ReportOptions(Section):
    out: str | None = None
    metric: str | None = None
    step: Count | Auto | Literal["final"] = "auto"
    ignore: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.out is not None:
            output_path(self.out, ".html")
            if not can_draw():
                raise missing_extra("report", "The HTML page")


def report(
    *folders: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, **settings: Any
) -> dict[str, Any]:
    """Compare runs. It takes the settings of `rlcli report`, and returns what --json prints."""
    options = parse(ReportOptions, settings | {"out": out and os.fspath(out)})
    made = make_report([Path(folder) for folder in folders], options)
    if options.out:
        write_report(made, user_path(options.out))
    return asdict(made)


def can_draw() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def make_report(folders: Sequence[Path], options: ReportOptions) -> Report:
    """Compare each env's runs on their own, since returns of different envs share no scale."""
    if options.metric in ("step", "seconds"):
        raise UsageError(f"metric={options.metric} is an axis. Name a curve, such as eval/return.")
    metrics = (options.metric,) if options.metric else (*RETURNS, BASELINE_RETURN)
    records = [read_run(path, metrics) for path in find_runs(map(user_path, folders))]
    if not records:
        raise UsageError(f"There is no run under {', '.join(map(str, folders))}.")
    readable = [record for record in records if record.settings]
    ignore = [options.ignore] if isinstance(options.ignore, str) else options.ignore
    _require_known(readable, options.metric, ignore)
    by_env = partition(readable, env_of)
    envs = [compare(runs, options.metric, options.step, ignore) for runs in by_env]
    return Report(envs, [RunRow.of(record) for record in records if not record.settings])


def _require_known(records: Sequence[Record], metric: str | None, ignore: Sequence[str]) -> None:
    keys = {key for record in records for key in record.settings}
    for ignored in ignore:
        if not any(is_under(key, ignored) for key in keys):
            raise UsageError(
                f"ignore={ignored} is no setting of these runs.{suggestion(ignored, keys)}"
            )
    if metric and not any(record.series for record in records):
        logged = {name for record in records[:20] for name in logged_metrics(record.path)}
        raise UsageError(f"None of these runs logged metric={metric}.{suggestion(metric, logged)}")


def write_report(made: Report, page: Path) -> list[Path]:
    """Write the page, if it can be drawn, and the CSV files beside it."""
    files = {}
    if can_draw():
        from rlcli.reports.page import as_html

        files[page] = as_html(made)
    files |= {page.with_suffix(f".{name}.csv"): table for name, table in as_csv(made).items()}
    for path, content in files.items():
        write_output(path, content)
    return list(files)
