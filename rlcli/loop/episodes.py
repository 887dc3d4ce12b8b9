"""Whole episodes with their raw rewards, as logs and evaluations report them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np


class Episode(NamedTuple):
    total_reward: float
    length: int
    info: dict[str, float]


class Episodes:
    """Episodes held as arrays, since thousands may end in one step."""

    def __init__(self, info_keys: Sequence[str]) -> None:
        self._keys = list(info_keys)
        self._batches = [(np.zeros(0), np.zeros(0, np.int64), np.zeros((0, len(info_keys))))]

    def add(self, returns: np.ndarray, lengths: np.ndarray, info: np.ndarray) -> None:
        """`info` has a column for each key, with NaN where a value is not known."""
        self._batches.append((returns, lengths, info))

    def take(self) -> Self:
        """Hand over all episodes so far."""
        taken = type(self)(self._keys)
        taken._batches, self._batches = self._batches, taken._batches
        return taken

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The returns, the lengths and the info values."""
        if len(self._batches) > 1:
            returns, lengths, info = map(np.concatenate, zip(*self._batches, strict=True))
            self._batches = [(returns, lengths, info)]
        return self._batches[0]

    @property
    def returns(self) -> np.ndarray:
        return self.columns()[0]

    def __len__(self) -> int:
        return len(self.returns)

    def __iter__(self) -> Iterator[Episode]:
        for total_reward, length, values in zip(*(x.tolist() for x in self.columns()), strict=True):
            pairs = zip(self._keys, values, strict=True)
            yield Episode(total_reward, length, {k: v for k, v in pairs if math.isfinite(v)})

    def named(self) -> dict[str, np.ndarray]:
        returns, lengths, info = self.columns()
        return dict(zip(self._keys, info.T, strict=True)) | {"return": returns, "length": lengths}

    def load(self, saved: dict[str, np.ndarray] | list[Any]) -> None:
        """Add what `named` gave, perhaps with other keys, or an earlier release's list."""
        if isinstance(saved, list):
            rows = [info | {"return": total, "length": length} for total, length, info in saved]
            names = *self._keys, "return", "length"
            saved = {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}
        info = np.full((len(saved["return"]), len(self._keys)), np.nan)
        for column, key in zip(info.T, self._keys, strict=True):
            column[:] = saved.get(key, np.nan)
        self.add(saved["return"], saved["length"].astype(np.int64), info)


def summarize(episodes: Episodes, prefix: str) -> dict[str, float]:
    """The mean return, length and info values, each over the episodes that have it."""
    known = {name: column[np.isfinite(column)] for name, column in episodes.named().items()}
    return {prefix + name: float(column.mean()) for name, column in known.items() if len(column)}
