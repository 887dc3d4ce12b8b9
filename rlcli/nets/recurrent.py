"""RNN layers that reset at episode starts, which torch's own cannot do mid-sequence."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from rlcli.nets.layers import Layers
from rlcli.settings import Needs

RECURRENT = Needs("encoder=gru or encoder=lstm", lambda agent: agent.is_recurrent)

Parts = tuple[Tensor, ...]  # of a recurrent state; the first is the output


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
        projected, parts = self.project(x), state.chunk(self.states, -1)
        weight = self.from_state.weight.T  # once, so that all steps share one transposed copy
        if first is None:
            parts = self.cell(projected, parts, weight)
            return parts[0], torch.cat(parts, -1)
        outputs, continues = [], (~first).float()[..., None]
        for step, kept in zip(projected.chunk(len(first)), continues, strict=True):
            parts = self.cell(step, tuple(part * kept for part in parts), weight)
            outputs.append(parts[0])
        return torch.cat(outputs), torch.cat(parts, -1)

    def project(self, x: Tensor) -> Tensor:
        """The inputs' part of the gates, for all steps at once."""
        return linear(x, self.from_input.weight, self.from_input.bias)

    def cell(self, projected: Tensor, parts: Parts, weight: Tensor) -> Parts:
        """One step."""
        raise NotImplementedError


class GRU(Recurrent):
    gates, states = 3, 1

    def cell(self, projected: Tensor, parts: Parts, weight: Tensor) -> Parts:
        (output,) = parts
        reset_x, keep_x, new_x = projected.chunk(3, -1)
        reset_h, keep_h, new_h = self.from_state.bias.addmm(output, weight).chunk(3, -1)
        candidate = new_x.addcmul((reset_x + reset_h).sigmoid(), new_h).tanh()
        return (candidate.lerp(output, (keep_x + keep_h).sigmoid()),)


class LSTM(Recurrent):
    gates, states = 4, 2

    def __init__(self, in_features: int, size: int, layers: Layers = Layers()) -> None:
        super().__init__(in_features, size, layers)
        # One sigmoid serves all four gates, since tanh(x) = 2 sigmoid(2x) - 1.
        slopes = torch.tensor([1.0, 1, 2, 1]).repeat_interleave(size)
        self.slopes = nn.Buffer(slopes, persistent=False)

    def project(self, x: Tensor) -> Tensor:
        return linear(x, self.from_input.weight, self.from_input.bias + self.from_state.bias)

    def cell(self, projected: Tensor, parts: Parts, weight: Tensor) -> Parts:
        output, cell = parts
        gates = projected.addmm(output, weight).mul_(self.slopes).sigmoid_()
        write, keep, candidate, read = gates.chunk(4, -1)
        cell = (keep * cell).sub_(write).addcmul_(write, candidate, value=2)
        return read * cell.tanh(), cell
