"""The deterministic head of DDPG and TD3."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlcli.engine.knob import Knob
from rlcli.heads.base import Distribution, PolicyHead, Sample
from rlcli.settings import Changeable, FractionBelowOne, NonNegative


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
