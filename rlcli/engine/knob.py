"""Numbers that sweeps and schedules change, held as tensors so that one build serves them all."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import nn

Schedule = Literal["constant", "linear", "cosine"]

# The fraction of the way still to go, given the fraction of the time gone.
_REMAINING: dict[Schedule, Callable[[float], float]] = {
    "constant": lambda gone: 1.0,
    "linear": lambda gone: 1.0 - gone,
    "cosine": lambda gone: (1.0 + math.cos(math.pi * gone)) / 2,
}


class Knob(nn.Module):
    """Goes from `start` to `end` along `schedule`, over `steps` env steps or else the whole run."""

    def __init__(
        self,
        start: float,
        schedule: Schedule = "constant",
        *,
        end: float = 0.0,
        steps: int | None = None,
    ) -> None:
        super().__init__()
        self.start, self.schedule, self.end, self.steps = start, schedule, end, steps
        self.current = self.scheduled = start
        self._factor = 1.0
        # Not saved: the config is its one source, so that an override on resume takes effect.
        self.value = nn.Buffer(torch.tensor(float(start)), persistent=False)

    def set(self, number: float) -> None:
        self.scheduled, number = number, number * self._factor
        if number != self.current:
            self.value.fill_(number)
            self.current = number

    def rescale(self, factor: float) -> None:
        """From now on, be this multiple of what is scheduled."""
        self._factor = factor
        self.set(self.scheduled)

    def advance(self, step: int, run_steps: int) -> None:
        gone = min(1.0, step / (self.steps or run_steps or 1))
        self.set(self.end + (self.start - self.end) * _REMAINING[self.schedule](gone))
