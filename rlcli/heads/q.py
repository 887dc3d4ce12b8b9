"""The Q head: a value for each discrete action."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rlcli.errors import UsageError
from rlcli.heads.base import Head
from rlcli.heads.categorical import FORBIDDEN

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
