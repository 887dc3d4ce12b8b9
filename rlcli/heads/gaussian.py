"""The diagonal Gaussian head."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from rlcli.heads.base import Distribution, PolicyHead, Sample
from rlcli.settings import Initializes, Real

InitialLogStd = Annotated[Real, Initializes("head.log_std")]
LOG_STD_RANGE = (-20.0, 2.0)
_LOG_SQRT_TAU = math.log(math.tau) / 2


@dataclass(frozen=True)
class Normal(Distribution):
    mean: Tensor
    log_std: Tensor

    def parameters(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "log_std": self.log_std}

    def squash(self, raw: Tensor) -> Tensor:
        return raw

    def mode(self) -> Tensor:
        return self.squash(self.mean)

    def sample(self, latent: Tensor | None = None) -> Sample:
        if latent is None:
            latent = torch.randn(self.mean.shape, dtype=self.mean.dtype, device=self.mean.device)
        raw = self.mean + self.log_std.exp() * latent
        return Sample(self, latent, raw, self.squash(raw))

    def raw_log_prob(self, raw: Tensor) -> Tensor:
        return self.log_density(raw, (raw - self.mean) * (-self.log_std).exp()).sum(-1)

    def sample_log_prob(self, sample: Sample) -> Tensor:
        # From the latent itself: with a tiny std, it cannot be recovered from the raw action.
        return self.log_density(sample.raw, sample.latent).sum(-1)

    def log_density(self, raw: Tensor, latent: Tensor) -> Tensor:
        return -0.5 * latent.square() - self.log_std - _LOG_SQRT_TAU

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + _LOG_SQRT_TAU).sum(-1)


class Gaussian(PolicyHead):
    """Its log-std is one learned vector or, if `state_dependent_std`, an output of the network."""

    serves = "continuous"

    def __init__(
        self,
        in_features: int,
        action_size: int,
        *,
        init_log_std: InitialLogStd = 0.0,
        state_dependent_std: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(in_features, action_size * (1 + state_dependent_std), **options)
        self.init_log_std = init_log_std
        self.log_std = (
            None
            if state_dependent_std
            else nn.Parameter(torch.full([action_size], float(init_log_std)))
        )

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Normal:
        outputs = self.project(features)
        if self.log_std is not None:
            return Normal(outputs, self.log_std.expand_as(outputs))
        return Normal(*mean_and_log_std(outputs, self.init_log_std))


def mean_and_log_std(outputs: Tensor, init_log_std: float) -> tuple[Tensor, Tensor]:
    mean, log_std = outputs.chunk(2, -1)
    return mean, (log_std + init_log_std if init_log_std else log_std).clamp(*LOG_STD_RANGE)
