"""The squashed Gaussian head of SAC (Haarnoja et al. 2018, appendix C)."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rlcli.heads.base import PolicyHead
from rlcli.heads.gaussian import Normal, mean_and_log_std
from rlcli.settings import FractionBelowOne, Real


class SquashedNormal(Normal):
    def squash(self, raw: Tensor) -> Tensor:
        return raw.tanh()

    def log_density(self, raw: Tensor, latent: Tensor) -> Tensor:
        # log(1 - tanh(raw) ** 2), in a form that stays exact where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))
        return super().log_density(raw, latent) - log_slope

    def log_prob(self, action: Tensor) -> Tensor:
        edge = 1 - torch.finfo(action.dtype).eps  # the bounds themselves lie at infinity
        return self.raw_log_prob(action.clamp(-edge, edge).atanh())

    def entropy(self) -> Tensor:
        """An unbiased estimate from one sample; there is no closed form."""
        return -self.sample().log_prob

    def diagnostics(self) -> dict[str, Tensor]:
        sample = self.sample()
        drawn = {
            "neg_log_prob": -sample.log_prob,
            "raw_action": sample.raw,
            "action": sample.action,
        }
        return self.parameters() | drawn


class Squashed(PolicyHead):
    """One layer gives the mean and log-std of a Gaussian, whose samples pass through tanh."""

    serves = "continuous"

    def __init__(
        self,
        in_features: int,
        action_size: int,
        *,
        init_log_std: Real = 0.0,
        squash: bool = True,
        smoothing: FractionBelowOne = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(in_features, 2 * action_size, **options)
        self.init_log_std, self.smoothing = init_log_std, smoothing
        self.distribution = SquashedNormal if squash else Normal

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Normal:
        return self.distribution(*mean_and_log_std(self.project(features), self.init_log_std))
