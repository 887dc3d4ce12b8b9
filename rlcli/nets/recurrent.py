"""Recurrent layers that forget at episode starts, which torch's own cannot do mid-sequence."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from rlcli.nets.layers import Layers

# From one step's projected input and the state's parts to the next parts, of which the first is
# the output.
Cell = Callable[..., tuple[Tensor, ...]]


class Recurrent(nn.Module):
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
        projected, cell = self.prepare(x)
        parts = state.chunk(self.states, -1)
        if first is None:
            parts = cell(projected, *parts)
            return parts[0], torch.cat(parts, -1)
        outputs, goes_on = [], (~first).float()[..., None]
        for step, kept in zip(torch.unflatten(projected, 0, first.shape), goes_on, strict=True):
            parts = cell(step, *(part * kept for part in parts))
            outputs.append(parts[0])
        return torch.cat(outputs), torch.cat(parts, -1)

    def prepare(self, x: Tensor) -> tuple[Tensor, Cell]:
        """Do for all steps at once what needs no state; the cell does the rest."""
        raise NotImplementedError


class GRU(Recurrent):
    gates, states = 3, 1

    def prepare(self, x: Tensor) -> tuple[Tensor, Cell]:
        weight, bias = self.from_state.weight.T, self.from_state.bias

        def cell(projected: Tensor, output: Tensor) -> tuple[Tensor]:
            reset_x, keep_x, new_x = projected.chunk(3, -1)
            reset_h, keep_h, new_h = bias.addmm(output, weight).chunk(3, -1)
            candidate = new_x.addcmul((reset_x + reset_h).sigmoid(), new_h).tanh()
            return (candidate.lerp(output, (keep_x + keep_h).sigmoid()),)

        return self.from_input(x), cell


class LSTM(Recurrent):
    gates, states = 4, 2

    def __init__(self, in_features: int, size: int, layers: Layers = Layers()) -> None:
        super().__init__(in_features, size, layers)
        # One sigmoid serves all four gates, since tanh(x) = 2 sigmoid(2x) - 1.
        slopes = torch.tensor([1.0, 1, 2, 1]).repeat_interleave(size)
        self.slopes = nn.Buffer(slopes, persistent=False)

    def prepare(self, x: Tensor) -> tuple[Tensor, Cell]:
        from_input, from_state, slopes = self.from_input, self.from_state, self.slopes
        weight = from_state.weight.T

        def cell(projected: Tensor, output: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
            gates = projected.addmm(output, weight).mul_(slopes).sigmoid_()
            write, keep, candidate, read = gates.chunk(4, -1)
            memory = (keep * memory).sub_(write).addcmul_(write, candidate, value=2)
            return read * memory.tanh(), memory

        return linear(x, from_input.weight, from_input.bias + from_state.bias), cell
