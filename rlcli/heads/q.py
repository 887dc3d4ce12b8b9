"""Heads that give each discrete action a value, or quantiles of its return."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn

from rlcli.errors import UsageError
from rlcli.heads.base import Head
from rlcli.heads.categorical import FORBIDDEN
from rlcli.nets.layers import Layers

MAX_ACTIONS = 4096


class ActionValueHead(Head):
    """What the Q and quantile heads share. With several choices, an action is a combination."""

    serves = "discrete"

    def __init__(
        self, in_features: int, choices: Sequence[int], *, dueling: bool = False, **options: Any
    ) -> None:
        if (actions := math.prod(choices)) > MAX_ACTIONS:
            raise UsageError(
                f"This head scores every combination of choices, at most {MAX_ACTIONS:,}, "
                f"and this action space has {actions:,}. Use algo=ppo or algo=a2c."
            )
        super().__init__(in_features, actions + dueling, **options)
        self.dueling = dueling
        combinations = torch.cartesian_prod(*map(torch.arange, choices)).view(actions, -1)
        first_options = torch.tensor([0, *choices[:-1]]).cumsum(0)
        self.combinations = nn.Buffer(combinations, persistent=False)
        self.mask_columns = nn.Buffer(combinations + first_options, persistent=False)

    def action_values(self, features: Tensor) -> Tensor:
        values = self.project(features)
        if not self.dueling:
            return values
        state_value, advantage = values[:, :1], values[:, 1:]  # Wang et al. 2016, eq. 9
        return state_value + advantage - advantage.mean(-1, keepdim=True)

    def masked(self, scores: Tensor, mask: Tensor | None) -> Tensor:
        """`scores`, [batch, actions], with those of actions that `mask` rules out made lowest."""
        if mask is None:
            return scores
        return scores.where(mask[:, self.mask_columns].all(-1), FORBIDDEN)


class Q(ActionValueHead):
    """Gives [batch, actions]."""

    def forward(self, features: Tensor) -> Tensor:
        return self.action_values(features)


class Quantiles(NamedTuple):
    values: Tensor  # [batch, actions, fractions]
    fractions: Tensor  # [batch, fractions]


class Quantile(ActionValueHead):
    """The implicit quantile head (Dabney et al. 2018)."""

    def __init__(
        self,
        in_features: int,
        choices: Sequence[int],
        *,
        layers: Layers = Layers(),
        cosines: Annotated[int, Meta(ge=1, le=1024)] = 64,
        **options: Any,
    ) -> None:
        super().__init__(in_features, choices, layers=layers, **options)
        self.embedding = layers.linear(cosines, in_features)
        self.frequencies = nn.Buffer(math.pi * torch.arange(1, cosines + 1), persistent=False)

    def forward(self, features: Tensor, fractions: Tensor | int = 32) -> Quantiles:
        """`fractions` is [batch or 1, count], or else how many to draw for each row."""
        if isinstance(fractions, int):
            fractions = torch.rand(len(features), fractions, device=features.device)
        embedded = self.embedding((fractions[..., None] * self.frequencies).cos()).relu()
        values = self.action_values((features[:, None] * embedded).flatten(0, 1))
        return Quantiles(torch.unflatten(values, 0, (-1, fractions.shape[1])).mT, fractions)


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
