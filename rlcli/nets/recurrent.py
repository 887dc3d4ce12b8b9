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
        parts = state.chunk(self.states, -1)
        if first is None:
            parts = self.cell(projected, *parts)
            return parts[0], torch.cat(parts, -1)
        outputs, goes_on = [], (~first).float()[..., None]
        for step, kept in zip(projected.unflatten(0, first.shape), goes_on, strict=True):
            parts = self.cell(step, *(part * kept for part in parts))
            outputs.append(parts[0])
        return torch.cat(outputs), torch.cat(parts, -1)

    def cell(self, projected: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """The parts of the next state, of which the first is the output."""
        raise NotImplementedError


class GRU(_Recurrent):
    gates, states = 3, 1

    def cell(self, projected: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        (output,) = state
        reset_x, keep_x, new_x = projected.chunk(3, -1)
        reset_h, keep_h, new_h = self.from_state(output).chunk(3, -1)
        candidate = new_x.addcmul((reset_x + reset_h).sigmoid(), new_h).tanh()
        return (candidate.lerp(output, (keep_x + keep_h).sigmoid()),)


class LSTM(_Recurrent):
    gates, states = 4, 2

    def __init__(self, in_features: int, size: int, layers: Layers = Layers()) -> None:
        super().__init__(in_features, size, layers)
        # One sigmoid serves all four gates, since tanh(x) = 2 sigmoid(2x) - 1.
        slopes = torch.tensor([1.0, 1, 2, 1]).repeat_interleave(size)
        self.slopes = nn.Buffer(slopes, persistent=False)

    def cell(self, projected: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        output, memory = state
        gates = (projected + self.from_state(output)).mul_(self.slopes).sigmoid_()
        write, keep, candidate, read = gates.chunk(4, -1)
        memory = (keep * memory - write).addcmul(write, candidate, value=2)
        return read * memory.tanh(), memory
