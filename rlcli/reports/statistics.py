"""IQMs over seeds, their curves, and probabilities of improvement (Agarwal et al. 2021).

Intervals are 95% percentile bootstraps. Their random numbers are fixed, so that a report repeats.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from rlcli.reports.runs import SECONDS, STEP, VALUE, Record

AXES = {"steps": STEP, "seconds": SECONDS}
RESAMPLES = 2000
_POINTS = 100  # of a curve
_TAILS = (0.025, 0.975)

Interval = tuple[float, float]
Scores = list[float] | np.ndarray


@dataclass(frozen=True)
class Curve:
    metric: str
    axis: str
    x: list[float]
    iqm: list[float]
    low: list[float] | None  # one seed gives no band
    high: list[float] | None


def iqm(scores: Scores) -> np.ndarray:
    """The mean over the first axis, less its lowest and highest quarters (rounded down)."""
    trimmed = len(scores) // 4
    return np.asarray(np.sort(scores, 0)[trimmed : len(scores) - trimmed].mean(0))


def iqm_interval(scores: Scores) -> np.ndarray:
    """The lower and upper bounds, for every column of `scores` at once."""
    return np.quantile(_iqm_weights(len(scores)) @ np.sort(scores, 0), _TAILS, axis=0)


def improvement(ours: list[float], theirs: list[float]) -> tuple[float, Interval | None]:
    """The chance that a run of ours scores above one of theirs. A tie counts half."""
    wins = (np.sign(np.sort(ours)[:, None] - np.sort(theirs)) + 1) / 2
    if min(wins.shape) < 2:
        return float(wins.mean()), None
    left, right = (_resamples(size, side) for side, size in enumerate(wins.shape))
    low, high = np.quantile((left @ wins * right).sum(1) / wins.size, _TAILS)
    return float(wins.mean()), (float(low), float(high))


def curve(records: Sequence[Record], metric: str, axis: str) -> Curve | None:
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


@cache
def _iqm_weights(size: int) -> np.ndarray:
    """For each resample, the weights by which its IQM is a sum of the sorted scores."""
    trimmed = size // 4
    kept_up_to = _resamples(size, 0).cumsum(1).clip(trimmed, size - trimmed)
    return np.diff(kept_up_to, prepend=trimmed) / (size - 2 * trimmed)


@cache
def _resamples(size: int, stream: int) -> np.ndarray:
    """For each resample of `size` scores, how often it holds each of them."""
    draws = np.random.default_rng(stream).integers(size, size=(RESAMPLES, size))
    return np.array([np.bincount(row, minlength=size) for row in draws], float)
