"""The implicit quantile head (Dabney et al. 2018)."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn

from rlcli.heads.q import ActionValueHead
from rlcli.nets.layers import Layers


class Quantiles(NamedTuple):
    values: Tensor  # [batch, actions, fractions]
    fractions: Tensor  # [batch, fractions]


class Quantile(ActionValueHead):
    """Quantiles of each action's return."""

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
