"""Whole episodes with their raw rewards, as logs and evaluations report them."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple


class Episode(NamedTuple):
    total_reward: float
    length: int
    info: dict[str, float]


def summarize(episodes: Iterable[Episode], prefix: str) -> dict[str, float]:
    """The mean return, length and info values, each over the episodes that have it."""
    columns: dict[str, list[float]] = {}
    for total_reward, length, info in episodes:
        for name, value in (info | {"return": total_reward, "length": length}).items():
            columns.setdefault(f"{prefix}{name}", []).append(value)
    return {name: fmean(values) for name, values in columns.items()}
