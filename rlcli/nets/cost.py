"""Rough sizes of a network, from its parameters alone."""

from typing import NamedTuple

from torch import nn


class Cost(NamedTuple):
    """Of one sample."""

    multiply_adds: int  # in a forward pass
    floats: int  # that an update holds


def weight_count(network: nn.Module) -> int:
    return sum(p.numel() for p in network.parameters() if p.requires_grad)


def cost_of(network: nn.Module) -> Cost:
    """A pass uses most weights once, and holds each unit's sum, output and gradient."""
    trained = ((k, p) for k, p in network.named_parameters() if p.requires_grad)
    units = sum(p.numel() for name, p in trained if name.endswith("bias"))
    return Cost(weight_count(network), 3 * units)
