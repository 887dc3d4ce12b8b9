"""Interquartile means and the probability of improvement (Agarwal et al. 2021), over seeds.

Intervals are 95% percentile bootstraps. Their random numbers are fixed, so that a report repeats.
"""

from functools import cache

import numpy as np

RESAMPLES = 2000
_TAILS = (0.025, 0.975)

Interval = tuple[float, float]


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean over the first axis, less its lowest and highest quarters (rounded down)."""
    return np.asarray(np.sort(scores, 0)[_middle(len(scores))].mean(0))


def iqm_interval(scores: np.ndarray) -> np.ndarray:
    """The lower and upper bounds, for every column of `scores` at once."""
    return np.quantile(_iqm_weights(len(scores)) @ np.sort(scores, 0), _TAILS, axis=0)


def improvement(ours: list[float], theirs: list[float]) -> tuple[float, Interval | None]:
    """The chance that a run of ours scores above one of theirs. A tie counts half."""
    wins = (np.sign(np.sort(ours)[:, None] - np.sort(theirs)) + 1) / 2
    if min(wins.shape) < 2:
        return float(wins.mean()), None
    left, right = (_counts(_resamples(size, side), size) for side, size in enumerate(wins.shape))
    low, high = np.quantile((left @ wins * right).sum(1) / wins.size, _TAILS)
    return float(wins.mean()), (float(low), float(high))


def _middle(size: int) -> slice:
    return slice(size // 4, size - size // 4)


@cache
def _iqm_weights(size: int) -> np.ndarray:
    """For each resample, the weights by which its IQM is a sum of the sorted scores."""
    ranks = np.sort(_resamples(size, 0))[:, _middle(size)]
    return np.asarray(_counts(ranks, size) / ranks.shape[1])


@cache
def _resamples(size: int, stream: int) -> np.ndarray:
    return np.random.default_rng(stream).integers(size, size=(RESAMPLES, size))


def _counts(draws: np.ndarray, size: int) -> np.ndarray:
    """How often each row of `draws` holds each number below `size`."""
    flat = (draws + size * np.arange(len(draws))[:, None]).ravel()
    return np.bincount(flat, minlength=size * len(draws)).reshape(-1, size).astype(float)
