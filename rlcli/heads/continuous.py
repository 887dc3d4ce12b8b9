"""Heads for continuous actions: a diagonal Gaussian, a squashed one, and a deterministic one."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rlcli.engine.knob import Knob
from rlcli.heads.base import Distribution, PolicyHead, Sample
from rlcli.settings import Changeable, FractionBelowOne, Initializes, NonNegative, Real

InitialLogStd = Annotated[Real, Initializes("head.log_std")]
_LOG_STD_RANGE = (-20.0, 2.0)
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

    def imitation_loss(self, action: Tensor, noise: float) -> Tensor:
        excess = noise * (self.log_std - math.log(noise)).relu()
        return super().imitation_loss(action, noise) + excess.square().sum(-1)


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
        log_std = torch.full([action_size], float(init_log_std))
        self.log_std = None if state_dependent_std else nn.Parameter(log_std)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Normal:
        outputs = self.project(features)
        if self.log_std is not None:
            return Normal(outputs, self.log_std.expand_as(outputs))
        return Normal(*_mean_and_log_std(outputs, self.init_log_std))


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
        actions = {"raw_action": sample.raw, "action": sample.action}
        return self.parameters() | {"neg_log_prob": -sample.log_prob} | actions


class Squashed(PolicyHead):
    """A Gaussian whose samples pass through tanh (Haarnoja et al. 2018, appendix C)."""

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
        return self.distribution(*_mean_and_log_std(self.project(features), self.init_log_std))


def _mean_and_log_std(outputs: Tensor, init_log_std: float) -> tuple[Tensor, Tensor]:
    mean, log_std = outputs.chunk(2, -1)
    return mean, (log_std + init_log_std if init_log_std else log_std).clamp(*_LOG_STD_RANGE)


@dataclass(frozen=True)
class NoisyPoint(Distribution):
    """One action. Samples add exploration noise to it, and have no log-probability."""

    action: Tensor
    noise: Tensor

    def parameters(self) -> dict[str, Tensor]:
        return {"action": self.action}

    def mode(self) -> Tensor:
        return self.action

    def sample(self, latent: Tensor | None = None) -> Sample:
        latent = torch.randn_like(self.action) if latent is None else latent
        raw = self.action + self.noise * latent
        return Sample(self, latent, raw, raw.clamp(-1, 1))


class Deterministic(PolicyHead):
    serves = "continuous"

    def __init__(
        self,
        in_features: int,
        action_size: int,
        *,
        noise: Changeable[NonNegative] = 0.1,
        smoothing: FractionBelowOne = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(in_features, action_size, **options)
        self.noise, self.smoothing = Knob(noise), smoothing

    def forward(self, features: Tensor, mask: Tensor | None = None) -> NoisyPoint:
        return NoisyPoint(self.project(features).tanh(), self.noise.value)
