"""Batches read from the replay buffer by following its links. Each field is read on first use."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rlcli.buffers.reader import Reader, Tensors
from rlcli.buffers.replay import OPEN, TERMINATED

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
        self, reader: Reader, slots: Tensor, weight: Tensor, gamma: Tensor, n_step: int
    ) -> None:
        self._reader, self._read = reader, reader.read
        self._gamma, self._n_step = gamma, n_step
        self.slots, self.weight = slots, weight

    @cached_property
    def obs(self) -> Tensors:
        return self._reader.observe(self.slots)

    @cached_property
    def next_obs(self) -> Tensors:
        return self._reader.observe(self.outcome.slots)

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
            slots, steps = self._reader.ahead(slots), steps + acted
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


class Sequences(Transitions):
    """`length` transitions on from each start, in time order, for recurrent networks.

    The state starts at zero and warms up over the `burn_in` steps before (Kapturowski et al. 2019).
    """

    def __init__(
        self,
        reader: Reader,
        starts: Tensor,
        weight: Tensor,
        gamma: Tensor,
        n_step: int,
        *,
        length: int,
        burn_in: int,
    ) -> None:
        super().__init__(reader, starts, weight, gamma, n_step)
        self._lead_in = reader.before(starts, burn_in)
        self._window = reader.onward(starts, length + n_step - 1)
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
            return network(self._reader.observe(slots), state, first)

        if self._lead_in:
            with torch.no_grad():
                _, state = run(self._lead_in, state)
        features, _ = run(self._window, state)
        rows = torch.arange(len(self.slots), device=self.slots.device)
        later = rows + self.outcome.steps * self._real.shape[1]
        return Features(lambda: features[: len(rows)], lambda: features.index_select(0, later))

    def per_sample(self, errors: Tensor) -> Tensor:
        return (errors.view_as(self._real) * self._real).sum(0) / self._real.sum(0).clamp(min=1)
