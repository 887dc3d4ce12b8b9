"""A running mean and standard deviation, for normalising observations and rewards."""

import torch
from torch import Tensor, nn

_CLIP = 10.0  # normalised values stay within this many standard deviations


class Moments(nn.Module):
    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.count = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.mean = nn.Buffer(torch.zeros(shape, dtype=torch.float64))
        self.variance = nn.Buffer(torch.zeros(shape, dtype=torch.float64))
        # What steps read. Until there is data, they change nothing.
        self.shift = nn.Buffer(torch.zeros(shape))
        self.scale = nn.Buffer(torch.ones(shape))

    def update(self, samples: Tensor) -> None:
        """Merge in a batch (Chan et al. 1979)."""
        variance, mean = torch.var_mean(samples.to(self.mean), 0, correction=0)
        self.count.add_(len(samples))
        weight, gap = len(samples) / self.count, mean - self.mean
        self.mean.add_(weight * gap)
        self.variance.add_(weight * (variance - self.variance) + weight * (1 - weight) * gap**2)
        self.shift.copy_(self.mean)
        # What has never varied keeps its units: dividing by nothing would blow its first move up.
        self.scale.copy_(torch.where(self.variance > 1e-16, self.variance.rsqrt(), 1))

    def standardize(self, x: Tensor) -> Tensor:
        return self.rescale(x - self.shift)

    def rescale(self, x: Tensor) -> Tensor:
        return (x * self.scale).clamp(-_CLIP, _CLIP)


class BoundedMoments(Moments):
    """Scales down further where that is needed to keep every sample so far within `bound`."""

    def __init__(self, bound: float) -> None:
        super().__init__()
        self.bound = bound
        self.peak = nn.Buffer(torch.zeros((), dtype=torch.float64))

    def update(self, samples: Tensor) -> None:
        super().update(samples)
        self.peak.clamp_(min=samples.abs().max())
        divisor = self.variance.sqrt().maximum(self.peak / self.bound)
        self.scale.copy_(torch.where(divisor > 0, 1 / divisor, 1))
