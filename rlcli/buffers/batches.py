"""Batches read from the replay buffer by following its links."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rlcli.buffers.replay import OPEN, TERMINATED, Replay

Tensors = dict[str, Tensor]
# From observations, a recurrent state and episode starts to features and the next state.
Network = Callable[[Tensors, Tensors, Tensor | None], tuple[Tensor, Tensors]]


class Reader:
    """Reads slots as tensors, and follows the links between them."""

    def __init__(self, replay: Replay, columns: Tensors) -> None:
        """`columns` are those of `replay`, wherever they are, or an excerpt of them."""
        self._replay, self._columns, self._capacity = replay, columns, len(columns["status"])

    def read(self, name: str, slots: Tensor) -> Tensor:
        return self._columns[name].index_select(0, slots)

    def ahead(self, slots: Tensor) -> Tensor:
        """The slots one step on; an episode's last one stays."""
        distance = torch.where(self.read("status", slots) != OPEN, self.read("ahead", slots), 0)
        return (slots + distance) % self._capacity

    def onward(self, slots: Tensor, steps: int) -> list[Tensor]:
        """`slots`, those 1 after, ..., and those `steps` after."""
        path = [slots]
        for _ in range(steps):
            path.append(self.ahead(path[-1]))
        return path

    def before(self, slots: Tensor, steps: int) -> list[Tensor]:
        """The slots `steps` before, ..., and 1 before; an episode's first one repeats."""
        path = [slots]
        for _ in range(steps):
            path.insert(0, (path[0] - self.read("behind", path[0])) % self._capacity)
        return path[:-1]

    def observe(self, slots: Tensor) -> Tensors:
        stack = self._replay.frame_stack
        if stack > 1:
            slots = torch.stack([*self.before(slots, stack - 1), slots], 1).flatten()
        names = self._replay.frame_names
        return {name: torch.unflatten(self.read(name, slots), 0, (-1, stack)) for name in names}


class Features(NamedTuple):
    now: Callable[[], Tensor]
    next: Callable[[], Tensor]


class Transitions:
    """A row for each of `slots`, with what followed it within `n_step` steps.

    `reward` is the discounted sum over those steps, which stop early at an episode's end or at
    the present. `discount` applies to the value of `next_obs`, and is zero after a termination.
    `weight` is the importance weight of prioritised replay.
    """

    def __init__(
        self, reader: Reader, slots: Tensor, weight: Tensor, gamma: Tensor, n_step: int
    ) -> None:
        self._reader, self.weight = reader, weight
        self.starts = self.slots = slots
        self.action = reader.read("action", slots)
        steps, reward = torch.zeros_like(slots), torch.zeros(slots.shape, device=slots.device)
        discount = torch.ones_like(reward)
        for _ in range(n_step):
            status = reader.read("status", slots)
            acted = status != OPEN
            reward = reward + torch.where(acted, discount * reader.read("reward", slots), 0)
            discount = torch.where(acted, discount * gamma, discount) * (status != TERMINATED)
            slots, steps = reader.ahead(slots), steps + acted
        self.reward, self.discount, self._next_slots, self._steps = reward, discount, slots, steps

    @cached_property
    def obs(self) -> Tensors:
        return self._reader.observe(self.slots)

    @cached_property
    def next_obs(self) -> Tensors:
        return self._reader.observe(self._next_slots)

    def features(self, network: Network, state: Tensors) -> Features:
        """What `network` makes of the observations, and of the next ones."""
        return Features(
            now=lambda: network(self.obs, state, None)[0],
            next=lambda: network(self.next_obs, state, None)[0],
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
        self._burn_in = reader.before(starts, burn_in)
        self._window = reader.onward(starts, length + n_step - 1)
        grid = torch.stack(self._window[:length])
        # Past the end of an episode, its last slot repeats.
        moved = torch.cat([torch.ones_like(grid[:1], dtype=torch.bool), grid[1:] != grid[:-1]])
        self._real = moved & (reader.read("status", grid.flatten()) != OPEN).view_as(grid)
        weight = (weight * self._real / self._real.float().mean()).flatten()
        super().__init__(reader, grid.flatten(), weight, gamma, n_step)
        self.starts = starts

    def features(self, network: Network, state: Tensors) -> Features:
        def run(steps: list[Tensor], state: Tensors) -> tuple[Tensor, Tensors]:
            slots = torch.cat(steps)
            first = (self._reader.read("behind", slots) == 0).view(len(steps), -1)
            return network(self._reader.observe(slots), state, first)

        if self._burn_in:
            with torch.no_grad():
                _, state = run(self._burn_in, state)
        features, _ = run(self._window, state)
        rows = torch.arange(len(self.slots), device=self.slots.device)
        next_rows = rows + self._steps * self._real.shape[1]
        return Features(lambda: features[: len(rows)], lambda: features.index_select(0, next_rows))

    def per_sample(self, errors: Tensor) -> Tensor:
        return (errors.view_as(self._real) * self._real).sum(0) / self._real.sum(0).clamp(min=1)
