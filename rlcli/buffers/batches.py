"""Batches read from the replay buffer by following its links. Each field is read on first use."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rlcli.buffers.replay import OPEN, TERMINATED, Replay

Tensors = dict[str, Tensor]
# From observations, a recurrent state and episode starts to features and the next state.
Network = Callable[[Tensors, Tensors, Tensor | None], tuple[Tensor, Tensors]]


class Outcome(NamedTuple):
    reward: Tensor  # the discounted sum over up to n steps
    discount: Tensor  # of the value at `slots`; zero after a termination
    slots: Tensor
    steps: Tensor  # how many steps on `slots` are


class Features(NamedTuple):
    now: Callable[[], Tensor]
    later: Callable[[], Tensor]


class Transitions:
    def __init__(
        self, replay: Replay, slots: Tensor, weight: Tensor, gamma: Tensor, n_step: int
    ) -> None:
        self._replay, self._gamma, self._n_step = replay, gamma, n_step
        self.slots, self.weight = slots, weight

    @cached_property
    def obs(self) -> Tensors:
        return self._observe(self.slots)

    @cached_property
    def next_obs(self) -> Tensors:
        return self._observe(self.outcome.slots)

    @cached_property
    def action(self) -> Tensor:
        return self._read("action", self.slots)

    @cached_property
    def outcome(self) -> Outcome:
        """What followed within n steps, stopping early at an episode's end or at the present."""
        slots, steps = self.slots, torch.zeros_like(self.slots)
        reward = torch.zeros(slots.shape, device=slots.device)
        discount = torch.ones_like(reward)
        for _ in range(self._n_step):
            status = self._read("status", slots)
            acted = status != OPEN
            reward = reward + torch.where(acted, discount * self._read("reward", slots), 0)
            discount = torch.where(acted, discount * self._gamma, discount) * (status != TERMINATED)
            slots, steps = self._ahead(slots), steps + acted
        return Outcome(reward, discount, slots, steps)

    def features(self, network: Network, state: Tensors) -> Features:
        """What `network` makes of the observations, and of the next ones."""
        return Features(
            now=lambda: network(self.obs, state, None)[0],
            later=lambda: network(self.next_obs, state, None)[0],
        )

    def per_sample(self, errors: Tensor) -> Tensor:
        """One error for each slot that was sampled."""
        return errors

    def _read(self, name: str, slots: Tensor) -> Tensor:
        return self._replay.columns.tensors[name].index_select(0, slots)

    def _ahead(self, slots: Tensor) -> Tensor:
        distance = torch.where(self._read("status", slots) != OPEN, self._read("ahead", slots), 0)
        return (slots + distance) % self._replay.capacity

    def _trail(self, slots: Tensor, steps: int) -> list[Tensor]:
        """The slots `steps` before, ..., 1 before, and `slots`; an episode's first one repeats."""
        trail = [slots]
        for _ in range(steps):
            behind = self._read("behind", trail[0])
            trail.insert(0, (trail[0] - behind) % self._replay.capacity)
        return trail

    def _observe(self, slots: Tensor) -> Tensors:
        stack = self._replay.frame_stack
        frames = torch.stack(self._trail(slots, stack - 1), 1).flatten() if stack > 1 else slots
        names = self._replay.frame_names
        return {name: torch.unflatten(self._read(name, frames), 0, (-1, stack)) for name in names}


class Sequences(Transitions):
    """`length` transitions on from each start, in time order, for recurrent networks.

    The state starts at zero and warms up over the `burn_in` steps before (Kapturowski et al. 2019).
    """

    def __init__(
        self,
        replay: Replay,
        starts: Tensor,
        weight: Tensor,
        gamma: Tensor,
        n_step: int,
        *,
        length: int,
        burn_in: int,
    ) -> None:
        super().__init__(replay, starts, weight, gamma, n_step)
        self._lead_in, self._window = self._trail(starts, burn_in)[:-1], [starts]
        for _ in range(length + n_step - 1):
            self._window.append(self._ahead(self._window[-1]))
        grid = torch.stack(self._window[:length])
        self.slots = grid.flatten()
        # Past the end of an episode, its last slot repeats.
        moved = torch.cat([torch.ones_like(grid[:1], dtype=torch.bool), grid[1:] != grid[:-1]])
        self._real = moved & (self._read("status", self.slots) != OPEN).view_as(grid)
        self.weight = (weight * self._real / self._real.float().mean()).flatten()

    def features(self, network: Network, state: Tensors) -> Features:
        def run(steps: list[Tensor], state: Tensors) -> tuple[Tensor, Tensors]:
            slots = torch.cat(steps)
            first = (self._read("behind", slots) == 0).view(len(steps), -1)
            return network(self._observe(slots), state, first)

        if self._lead_in:
            with torch.no_grad():
                _, state = run(self._lead_in, state)
        features, _ = run(self._window, state)
        rows = torch.arange(len(self.slots), device=self.slots.device)
        later = rows + self.outcome.steps * self._real.shape[1]
        return Features(lambda: features[: len(rows)], lambda: features.index_select(0, later))

    def per_sample(self, errors: Tensor) -> Tensor:
        return (errors.view_as(self._real) * self._real).sum(0) / self._real.sum(0).clamp(min=1)
