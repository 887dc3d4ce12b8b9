"""Reading values off runs' logs: a score at one step, and a group's learning curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlcli.reports.runs import SECONDS, STEP, VALUE, Record
from rlcli.reports.statistics import iqm, iqm_interval

Axis = Literal["steps", "seconds"]
AXES: dict[Axis, int] = {"steps": STEP, "seconds": SECONDS}
_POINTS = 100
_WINDOW = 0.1  # of the steps so far, over which a training metric is averaged


@dataclass(frozen=True)
class Curve:
    metric: str
    axis: Axis
    x: list[float]
    iqm: list[float]
    low: list[float] | None  # one seed gives no band
    high: list[float] | None


def score_at(record: Record, metric: str, step: int) -> float | None:
    """The metric at `step`, or None where the log does not reach: it is never extrapolated."""
    if metric not in record.series or step > record.steps:
        return None
    steps, _, values = record.series[metric]
    recent = values[(steps > (1 - _WINDOW) * step) & (steps <= step)]
    if len(recent) and not metric.startswith("eval/"):
        return float(recent.mean())
    return float(np.interp(step, steps, values)) if steps[0] <= step <= steps[-1] else None


def curve(records: Sequence[Record], metric: str, axis: Axis) -> Curve | None:
    """The IQM and its band over the range that all runs cover, so no run's end shows as a jump."""
    logs = [_downsampled(run.series[metric]) for run in records if metric in run.series]
    if not logs:
        return None
    xs = [log[AXES[axis]] for log in logs]
    start, stop = max(x[0] for x in xs), min(x[-1] for x in xs)
    if start > stop:
        return None
    grid = np.unique(np.concatenate(xs).clip(start, stop))
    if len(grid) > _POINTS + 1:
        grid = np.linspace(start, stop, _POINTS + 1)
    values = np.array([np.interp(grid, x, log[VALUE]) for x, log in zip(xs, logs, strict=True)])
    low, high = iqm_interval(values).tolist() if len(logs) > 1 else (None, None)
    return Curve(metric, axis, grid.tolist(), iqm(values).tolist(), low, high)


def _downsampled(series: np.ndarray) -> np.ndarray:
    """Downsample a long log by averaging bins, since single points are noisy."""
    count = series.shape[1]
    if count <= _POINTS:
        return series
    edges = np.linspace(0, count, _POINTS + 1).astype(int)
    return np.asarray(np.add.reduceat(series, edges[:-1], axis=1) / np.diff(edges))
