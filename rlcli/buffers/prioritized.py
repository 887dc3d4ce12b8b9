"""Prioritised replay (Schaul et al. 2016)."""

from typing import Any

import numpy as np

from rlcli.buffers.replay import OPEN, Replay, UniformSampler

_BRANCHES = 32
_MAX_ROOTS = 1024
_MIN_ERROR = 1e-6  # so that every transition keeps a chance


class PrioritizedSampler(UniformSampler):
    """Draws in proportion to error ** alpha; beta rises to 1 over the run."""

    def __init__(
        self, replay: Replay, batch_size: int, rng: np.random.Generator, alpha: float, beta: float
    ) -> None:
        super().__init__(replay, batch_size, rng)
        self.alpha, self.beta = alpha, beta
        self.tree = SumTree(replay.capacity)
        self.top_priority = 1.0
        self._oldest = self._present = 0  # the positions that the tree knows of

    def draw(self, progress: float) -> None:
        self._catch_up()
        self.slots[:] = self.tree.draw(len(self.slots), self.rng)
        priorities = self.tree.leaves[self.slots]
        beta = self.beta + (1 - self.beta) * progress
        self.weights[:] = (priorities.min() / priorities) ** beta

    def report(self, errors: np.ndarray) -> None:
        priorities = (errors + _MIN_ERROR) ** self.alpha
        self.top_priority = max(self.top_priority, float(priorities.max()))
        self.tree.set(self.slots, priorities)

    def _catch_up(self) -> None:
        """Drop the transitions that have aged out, and give new ones the top priority."""
        replay = self.replay
        if self._oldest < replay.oldest:
            self.tree.set(np.arange(self._oldest, replay.oldest) % replay.capacity, 0)
        if self._present < replay.present:
            new = np.arange(max(self._present, replay.oldest), replay.present) % replay.capacity
            self.tree.set(new, self.top_priority * (replay.arrays["status"][new] != OPEN))
        self._oldest, self._present = replay.oldest, replay.present

    def state_dict(self) -> dict[str, Any]:
        leaves, known = self.tree.leaves[: self.replay.written], (self._oldest, self._present)
        return super().state_dict() | {"leaves": leaves, "top": self.top_priority, "known": known}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.tree.set(np.arange(len(state["leaves"])), state["leaves"])
        self.top_priority, (self._oldest, self._present) = state["top"], state["known"]


class SumTree:
    """A wide, shallow tree, since NumPy pays by the level and hardly by the branch."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first; each is [parents, branches]
        while size > _MAX_ROOTS or not self._levels:
            size = -(-size // _BRANCHES)
            self._levels.append(np.zeros((size, _BRANCHES), np.float32))
        self._roots = np.zeros(size, np.float32)
        self.leaves = self._levels[0].reshape(-1)

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[indices] = values
            indices = indices // _BRANCHES
            if len(indices) > len(level):
                indices = np.unique(indices)
            values = level[indices].sum(1)  # summed afresh, so that rounding errors never build up
        self._roots[indices] = values

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        # A new number at each level: carrying a remainder down can round onto an empty leaf.
        first, *rest = rng.random((1 + len(self._levels), count))
        totals = self._roots.cumsum(dtype=np.float64)
        indices: np.ndarray = totals.searchsorted(first * totals[-1], side="right")
        for level, fractions in zip(reversed(self._levels), rest, strict=True):
            totals = level[indices].cumsum(1)
            branches = (totals > (fractions * totals[:, -1])[:, None]).argmax(1)
            indices = indices * _BRANCHES + branches
        return indices
