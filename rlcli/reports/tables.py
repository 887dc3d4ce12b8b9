"""The report as CSV: one table of groups, one of runs, and one of curves."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import astuple, fields
from itertools import zip_longest
from typing import Any

from rlcli.reports.comparison import Report, RunRow

Row = list[Any]


def as_csv(report: Report) -> dict[str, bytes]:
    tables = {"groups": _groups(report), "runs": _runs(report), "curves": _curves(report)}
    return {name: _encoded(rows) for name, rows in tables.items()}


def _groups(report: Report) -> Iterator[Row]:
    keys = sorted({key for _, group in report.groups for key in group.settings})
    yield [
        *("env", "group", "metric", "step", "runs", "seeds", "mean", "iqm", "iqm_low", "iqm_high"),
        *("beats_first", "beats_first_low", "beats_first_high", *keys),
    ]
    for env, group in report.groups:
        yield [
            *(env.env, group.label, env.metric, env.step, len(group.runs), len(group.scores)),
            *(group.mean, group.iqm, *(group.iqm_ci95 or (None, None))),
            *(group.beats_first, *(group.beats_first_ci95 or (None, None))),
            *map(group.settings.get, keys),
        ]


def _runs(report: Report) -> Iterator[Row]:
    yield ["env", "group", *(field.name for field in fields(RunRow))]
    for env, group in report.groups:
        yield from ([env.env, group.label, *astuple(run)] for run in group.runs)
    yield from ([None, None, *astuple(run)] for run in report.ungrouped)


def _curves(report: Report) -> Iterator[Row]:
    yield ["env", "group", "metric", "axis", "x", "iqm", "low", "high"]
    for env, group in report.groups:
        for curve in group.curves:
            for point in zip_longest(curve.x, curve.iqm, curve.low or (), curve.high or ()):
                yield [env.env, group.label, curve.metric, curve.axis, *point]


def _encoded(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _inert(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        is_negative_number = re.fullmatch(r"-\d+(\.\d+)?(e[-+]\d+)?", cell)
        return cell if is_negative_number else f"'{cell}"
    return cell
