"""Losses, as pure functions. Each returns one value for each sample."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """PPO's policy loss (Schulman et al. 2017, eq. 7)."""
    gain = ratio * advantage
    clipped = ratio.detach().clamp(1 - clip_range, 1 + clip_range) * advantage
    return -torch.where(clipped < gain, clipped, gain)  # `minimum`, with a shorter backward pass


def clipped_value_error(
    value: Tensor, old_value: Tensor, target: Tensor, clip_range: Tensor
) -> Tensor:
    """The squared error, with no gain from moving further than `clip_range` from the old value."""
    clipped = old_value + (value - old_value).clamp(-clip_range, clip_range)
    return torch.maximum((value - target).square(), (clipped - target).square())


def quantile_huber(
    quantiles: Tensor, fractions: Tensor, targets: Tensor, kappa: Tensor | float
) -> Tensor:
    """Quantile regression (Dabney et al. 2018, eq. 3), summed over the quantiles.

    `targets` is [batch, N']. `quantiles` is [batch, N], and `fractions` broadcasts to that.
    """
    error = targets[:, None, :] - quantiles[:, :, None]
    size = error.abs()
    inner = size.clamp(max=kappa)
    huber = inner * (size - inner / 2)
    tilt = (fractions[..., None] - (error < 0).to(error.dtype)).abs()
    return (tilt * huber).mean(2).sum(1) / kappa


def standardized(values: Tensor, weight: Tensor) -> Tensor:
    """`values` with mean 0 and std 1 under weights that sum to 1. A lone value is kept."""
    centred = values - (weight * values).sum()
    std = (weight * centred.square()).sum().sqrt()
    return torch.where(weight < 1, centred / (std + 1e-8), values)
