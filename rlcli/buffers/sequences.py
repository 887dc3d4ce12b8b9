"""Batches of sequences from the replay buffer, for RNNs."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rlcli.buffers.replay import OPEN, Reader, Tensors, Transitions

# From observations, a recurrent state and episode starts to features and the next state.
Network = Callable[[Tensors, Tensors, Tensor | None], tuple[Tensor, Tensors]]


class Features(NamedTuple):
    now: Callable[[], Tensor]
    next: Callable[[], Tensor]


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
        """What `network` makes of the observations, and of the next ones."""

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
