"""A Gaussian and a categorical head side by side, for actions with both kinds of part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlcli.heads.base import Distribution, PolicyHead, Sample
from rlcli.heads.categorical import Choices, Options
from rlcli.heads.continuous import InitialLogStd, Normal


@dataclass(frozen=True)
class Joint(Distribution):
    """An action, like a latent, is the continuous columns followed by the discrete ones."""

    continuous: Normal
    discrete: Choices

    def parameters(self) -> dict[str, Tensor]:
        return self.continuous.parameters() | self.discrete.parameters()

    def mode(self) -> Tensor:
        return torch.cat([self.continuous.mode(), self.discrete.mode().float()], -1)

    def sample(self, latent: Tensor | None = None) -> Sample:
        if latent is None:
            numbers, choices = self.continuous.sample(), self.discrete.sample()
        else:
            normal, uniform = self._split(latent)
            numbers = self.continuous.sample(normal)
            choices = self.discrete.sample(uniform.view_as(self.discrete.logits))
        action = torch.cat([numbers.action, choices.action.float()], -1)
        latent = torch.cat([numbers.latent, choices.latent.flatten(1)], -1)
        return Sample(self, latent, action, action)

    def raw_log_prob(self, raw: Tensor) -> Tensor:
        numbers, choices = self._split(raw)
        return self.continuous.raw_log_prob(numbers) + self.discrete.raw_log_prob(choices)

    def entropy(self) -> Tensor:
        return self.continuous.entropy() + self.discrete.entropy()

    def imitation_loss(self, action: Tensor, noise: float) -> Tensor:
        numbers, choices = self._split(action)
        loss = self.continuous.imitation_loss(numbers, noise)
        return loss + self.discrete.imitation_loss(choices, noise)

    def diagnostics(self) -> dict[str, Tensor]:
        return self.continuous.diagnostics() | self.discrete.diagnostics()

    def _split(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        size = self.continuous.mean.shape[-1]
        return columns[:, :size], columns[:, size:]


class Mixed(PolicyHead):
    serves = "mixed"

    def __init__(
        self,
        in_features: int,
        action_size: int,
        choices: Sequence[int],
        *,
        init_log_std: InitialLogStd = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(in_features, action_size + sum(choices), **options)
        self.log_std = torch.nn.Parameter(torch.full([action_size], float(init_log_std)))
        self.options = Options(choices)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Joint:
        outputs, size = self.project(features), len(self.log_std)
        mean, logits = outputs[:, :size], outputs[:, size:]
        return Joint(Normal(mean, self.log_std.expand_as(mean)), self.options.choices(logits, mask))
