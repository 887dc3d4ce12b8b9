"""Recurrent layers that forget at episode starts, which torch's own cannot do mid-sequence."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from rlcli.nets.composite import Composite
from rlcli.nets.layers import Layers

Parts = tuple[Tensor, ...]  # of a state; the first is the output


class Recurrent(Composite):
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
        return self._unroll(self.prepare(x), state, first)

    @staticmethod
    def side_by_side(
        layers: Sequence["Recurrent"], xs: Sequence[Tensor], states: Sequence[Tensor], first: Tensor
    ) -> Tensor:
        """The outputs of layers of one kind and size, stacked, in the calls that one would make."""
        prepared = (layer.prepare(x) for layer, x in zip(layers, xs, strict=True))
        stacked = [torch.stack(alike) for alike in zip(*prepared, strict=True)]
        return layers[0]._unroll(stacked, torch.stack([*states]), first)[0]

    def _unroll(
        self, prepared: Sequence[Tensor], state: Tensor, first: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`prepared` and `state` may have a first axis more, for several layers."""
        projected, weight, *bias = prepared
        weights, parts = (weight.mT, *bias), state.chunk(self.states, -1)
        if first is None:
            parts = self.cell(projected, parts, weights)
            return parts[0], torch.cat(parts, -1)
        outputs, goes_on = [], (~first).float()[..., None]
        for step, kept in zip(projected.chunk(len(first), -2), goes_on, strict=True):
            parts = self.cell(step, tuple(part * kept for part in parts), weights)
            outputs.append(parts[0])
        return torch.cat(outputs, -2), torch.cat(parts, -1)

    def prepare(self, x: Tensor) -> tuple[Tensor, ...]:
        """All steps' inputs, projected at once; the state's weight; its bias, if not added yet."""
        raise NotImplementedError

    def cell(self, projected: Tensor, parts: Parts, weights: Sequence[Tensor]) -> Parts:
        """One step."""
        raise NotImplementedError


def _add_product(base: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return base.addmm(x, weight) if weight.dim() == 2 else base.baddbmm(x, weight)


class GRU(Recurrent):
    gates, states = 3, 1

    def prepare(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.from_input(x), self.from_state.weight, self.from_state.bias[None]

    def cell(self, projected: Tensor, parts: Parts, weights: Sequence[Tensor]) -> Parts:
        (output,), (weight, bias) = parts, weights
        reset_x, keep_x, new_x = projected.chunk(3, -1)
        reset_h, keep_h, new_h = _add_product(bias, output, weight).chunk(3, -1)
        candidate = new_x.addcmul((reset_x + reset_h).sigmoid(), new_h).tanh()
        return (candidate.lerp(output, (keep_x + keep_h).sigmoid()),)


class LSTM(Recurrent):
    gates, states = 4, 2

    def __init__(self, in_features: int, size: int, layers: Layers = Layers()) -> None:
        super().__init__(in_features, size, layers)
        # One sigmoid serves all four gates, since tanh(x) = 2 sigmoid(2x) - 1.
        slopes = torch.tensor([1.0, 1, 2, 1]).repeat_interleave(size)
        self.slopes = nn.Buffer(slopes, persistent=False)

    def prepare(self, x: Tensor) -> tuple[Tensor, ...]:
        from_input, from_state = self.from_input, self.from_state
        return linear(x, from_input.weight, from_input.bias + from_state.bias), from_state.weight

    def cell(self, projected: Tensor, parts: Parts, weights: Sequence[Tensor]) -> Parts:
        (output, memory), (weight,) = parts, weights
        gates = _add_product(projected, output, weight).mul_(self.slopes).sigmoid_()
        write, keep, candidate, read = gates.chunk(4, -1)
        memory = (keep * memory).sub_(write).addcmul_(write, candidate, value=2)
        return read * memory.tanh(), memory
