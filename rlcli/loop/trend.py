"""A run's learning curve in bounded memory, and tests of where it is heading.

The tests compare means in standard errors, so the env's units do not matter.
"""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

_MAX_WINDOWS = 64
_FEWEST_EPISODES = 5  # for a standard error to mean anything
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Returns:
    """Statistics of some episodes' returns. Adding two pools them."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # of the deviations from the mean, summed
    low: float = math.inf
    high: float = -math.inf
    at_low: int = 0  # how many returns equal the lowest
    steps: int = 0

    @classmethod
    def of(cls, returns: ArrayLike, steps: int = 0) -> Self:
        if not len(x := np.asarray(returns, float)):
            return cls()
        squares, low, high = float(x.var()) * len(x), float(x.min()), float(x.max())
        at_low = int(np.count_nonzero(x - low <= _ROUNDING * abs(low)))
        return cls(len(x), float(x.mean()), squares, low, high, at_low, steps)

    def __add__(self, other: "Returns") -> "Returns":
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        low, high = min(self.low, other.low), max(self.high, other.high)
        mean = self.mean + gap * other.count / count
        squares = self.squares + other.squares + gap * gap * self.count * other.count / count
        at_low = sum(x.at_low for x in (self, other) if math.isclose(x.low, low, rel_tol=_ROUNDING))
        return Returns(count, mean, squares, low, high, at_low, self.steps + other.steps)

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / max(self.count - 1, 1))

    def beats(self, other: "Returns", errors: float) -> bool:
        """Whether the mean is above `other`'s by this many standard errors (Welch's t)."""
        if not (self.count and other.count):
            return False
        error = math.hypot(*(x.std / math.sqrt(x.count) for x in (self, other)))
        return self.mean - other.mean > errors * error + _ROUNDING * abs(other.mean)


@dataclass
class Window:
    step: int  # of its last log
    updates: int  # by its first log
    probe: dict[str, float]  # taken at its first log
    returns: Returns = Returns()
    logs: int = 0


@dataclass
class Trend:
    """Each window covers `stride` logs. When there are too many, they merge in pairs."""

    windows: list[Window] = field(default_factory=list)
    stride: int = 1
    began: int = 0  # the step at which the record starts
    first: float = 0.0  # the first episode's return
    start: Returns = Returns()  # of the first few episodes
    evaluations: list[Returns] = field(default_factory=list)  # the last two

    def needs_window(self) -> bool:
        return not self.windows or self.windows[-1].logs >= self.stride

    def open_window(self, window: Window) -> None:
        if len(self.windows) == _MAX_WINDOWS:
            self.windows = [
                Window(b.step, a.updates, a.probe, a.returns + b.returns, a.logs + b.logs)
                for a, b in zip(self.windows[::2], self.windows[1::2], strict=True)
            ]
            self.stride *= 2
        self.windows.append(window)

    def add(self, step: int, returns: np.ndarray, steps: int, start_episodes: int) -> None:
        """One log's episodes, which took `steps` in all."""
        if len(returns) and not self.start.count:
            self.first = float(returns[0])
        self.start += Returns.of(returns[: start_episodes - self.start.count])
        window = self.windows[-1]
        window.returns += Returns.of(returns, steps)
        window.step, window.logs = step, window.logs + 1

    @property
    def span(self) -> int:
        return self.windows[-1].step - self.began if self.windows else 0

    def between(self, first: float, last: float) -> list[Window]:
        """The windows that end between these fractions of the record."""
        return [w for w in self.windows if first < (w.step - self.began) / self.span <= last]

    def returns(self, first: float = 0, last: float = 1) -> Returns:
        return sum((window.returns for window in self.between(first, last)), Returns())

    @property
    def recent(self) -> Returns:
        return self.returns(2 / 3)

    def has_improved(self, errors: float) -> bool:
        """Long spans see through noise, and short ones see a quick start or a late one."""
        start, recent = self.start, self.recent
        if self.first < min(recent.low, recent.mean - 4 * recent.std) and recent.beats(start, 0):
            return True  # it learned within its first few episodes
        pairs = product([start, self.returns(0, 1 / 3)], [recent, self.returns(0.9)])
        return any(
            now.beats(then, errors) and min(then.count, now.count) >= _FEWEST_EPISODES
            for then, now in pairs
        )

    def has_worsened(self) -> bool:
        start, recent = self.start, self.recent
        is_large = start.mean - recent.mean > recent.std / 2
        return is_large and start.beats(recent, 4) and start.beats(self.returns(0.9), 2)

    def is_rising(self) -> bool:
        """Whether it still gains at half its average pace, or nearly so at the very end."""
        before, last = self.returns(0.6, 0.8), self.returns(0.8)
        gain = last.mean - self.start.mean
        if min(before.count, last.count) < _FEWEST_EPISODES or not last.beats(self.start, 3):
            return False
        ninth, tenth = self.returns(0.8, 0.9), self.returns(0.9)
        has_levelled = ninth.count and tenth.mean - ninth.mean < 0.04 * gain
        return last.beats(before, 3) and last.mean - before.mean > 0.1 * gain and not has_levelled
