"""What a source of experience hands to a buffer."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from torch import Tensor

from rlcli.engine.nested import map_leaves
from rlcli.placement import on_host
from rlcli.spaces import Arrays


@dataclass
class Transition:
    """One step of every env, with a row for each. The source overwrites its arrays in place.

    A source with a longer stride gives the rows of its steps one after another, except in
    `next_obs` and `next_state`, which follow its last step.

    Observations are stacks of frames, [envs, frames, ...]. States are the agent's recurrent ones.
    """

    obs: Arrays
    state: Arrays
    first: np.ndarray  # `obs` began an episode
    choice: Arrays  # what the agent's `explore` asked to store
    reward: np.ndarray
    terminated: np.ndarray  # nothing follows to bootstrap from
    ended: np.ndarray  # the env was reset, after a termination or a time limit
    final_obs: Arrays  # what came before that reset, in the rows that `ended`
    final_state: Arrays
    next_obs: Arrays  # what the agent acts on next
    next_state: Arrays
    any_ended: bool = True  # False lets a buffer skip `ended`, which with few envs is most steps
    # Rows not to learn from, which also count as `ended` and `terminated`. If an episode led up to
    # one, it stops at that row's `obs` as at a time limit.
    skipped: np.ndarray | None = None
    # Strides end at multiples of their length, so a run that resumes within one takes only the
    # rest of it. This many steps at its start then hold nothing new.
    stale: int = 0

    @property
    def num_envs(self) -> int:
        return len(next(iter(self.next_obs.values())))

    def on_host(self) -> Self:
        """With NumPy copies of any tensors."""
        groups = {name: value for name, value in vars(self).items() if isinstance(value, dict)}
        return replace(self, **{name: on_host(arrays) for name, arrays in groups.items()})  # type: ignore[arg-type]

    def fresh(self) -> Self:
        """Without the stale steps."""
        return self._rows(slice(self.stale * self.num_envs, None)) if self.stale else self

    def split(self) -> list[Self]:
        """A view of each step of the stride."""
        if (count := self.num_envs) == len(self.reward):
            return [self]
        steps = [self._rows(slice(row, row + count)) for row in range(0, len(self.reward), count)]
        for step, following in pairwise(steps):
            step.next_obs, step.next_state = following.obs, following.state
        return steps

    def _rows(self, rows: slice) -> Self:
        fields = {k: v for k, v in vars(self).items() if not k.startswith("next_")}
        views = map_leaves(np.ndarray | Tensor, lambda x: x[rows], fields)
        return replace(self, **views | {"any_ended": True, "stale": 0})
