"""The implicit quantile head (Dabney et al. 2018)."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn

from rlcli.errors import UsageError
from rlcli.heads.base import Head
from rlcli.nets.layers import Layers

MAX_ACTIONS = 4096


class Quantiles(NamedTuple):
    values: Tensor  # [batch, actions, fractions]
    fractions: Tensor  # [batch, fractions]


class Quantile(Head):
    """Quantiles of each action's return. With several choices, an action is a combination."""

    serves = "discrete"

    def __init__(
        self,
        in_features: int,
        choices: Sequence[int],
        *,
        layers: Layers = Layers(),
        cosines: Annotated[int, Meta(ge=1, le=1024)] = 64,
        dueling: bool = False,
        **options: Any,
    ) -> None:
        if (actions := math.prod(choices)) > MAX_ACTIONS:
            raise UsageError(
                f"The quantile head scores every combination of choices, at most {MAX_ACTIONS:,}, "
                f"and this action space has {actions:,}. Use algo=ppo or algo=a2c."
            )
        super().__init__(in_features, actions + dueling, layers=layers, **options)
        self.dueling = dueling
        self.embedding = layers.linear(cosines, in_features)
        self.frequencies = nn.Buffer(math.pi * torch.arange(1, cosines + 1), persistent=False)
        combinations = torch.cartesian_prod(*map(torch.arange, choices)).view(actions, -1)
        first_options = torch.tensor([0, *choices[:-1]]).cumsum(0)
        self.combinations = nn.Buffer(combinations, persistent=False)
        self.mask_columns = nn.Buffer(combinations + first_options, persistent=False)

    def forward(self, features: Tensor, fractions: Tensor | int = 32) -> Quantiles:
        """`fractions` is [batch or 1, count], or else how many to draw for each row."""
        if isinstance(fractions, int):
            fractions = torch.rand(len(features), fractions, device=features.device)
        embedded = self.embedding((fractions[..., None] * self.frequencies).cos()).relu()
        values = self.project((features[:, None] * embedded).flatten(0, 1))
        values = torch.unflatten(values, 0, (-1, fractions.shape[1]))
        if self.dueling:
            state_value, advantage = values[..., :1], values[..., 1:]
            values = state_value + advantage - advantage.mean(-1, keepdim=True)
        return Quantiles(values.transpose(1, 2), fractions)

    def allowed(self, mask: Tensor) -> Tensor:
        """From a flag for every option to a flag for every action."""
        return mask[:, self.mask_columns].all(-1)
