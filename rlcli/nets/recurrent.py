"""Recurrent layers that forget at episode starts, which torch's own cannot do mid-sequence."""

import torch
from torch import Tensor, nn

from rlcli.nets.layers import Layers


class _Recurrent(nn.Module):
    gates: int
    states: int

    def __init__(self, in_features: int, size: int, layers: Layers = Layers()) -> None:
        super().__init__()
        self.from_input = layers.initialize(nn.Linear(in_features, self.gates * size), gain=1)
        self.from_state = layers.initialize(nn.Linear(size, self.gates * size), gain=1)
        self.state_size = self.states * size

    def forward(self, x: Tensor, state: Tensor, first: Tensor | None) -> tuple[Tensor, Tensor]:
        """Run `x`, [time * batch, features] in time order, on from `state`, [batch, state_size].

        `first`, [time, batch], marks the steps that begin an episode; None means a single step.
        """
        projected = self.from_input(x)  # for all steps at once
        if first is None:
            return self.cell(projected, state)
        outputs = []
        for step, starts in zip(projected.unflatten(0, first.shape), first, strict=True):
            output, state = self.cell(step, state.masked_fill(starts[:, None], 0))
            outputs.append(output)
        return torch.cat(outputs), state

    def cell(self, projected: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class GRU(_Recurrent):
    gates, states = 3, 1

    def cell(self, projected: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        reset_x, keep_x, new_x = projected.chunk(3, -1)
        reset_h, keep_h, new_h = self.from_state(state).chunk(3, -1)
        candidate = (new_x + (reset_x + reset_h).sigmoid() * new_h).tanh()
        state = candidate + (keep_x + keep_h).sigmoid() * (state - candidate)
        return state, state


class LSTM(_Recurrent):
    gates, states = 4, 2

    def cell(self, projected: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, memory = state.chunk(2, -1)
        write, keep, candidate, read = (projected + self.from_state(output)).chunk(4, -1)
        memory = keep.sigmoid() * memory + write.sigmoid() * candidate.tanh()
        output = read.sigmoid() * memory.tanh()
        return output, torch.cat([output, memory], -1)
