"""IQN's network for sb3-contrib, which has only QRDQN. It runs in the peers' venv."""

import math

import torch
from cases import FRACTIONS
from sb3_contrib.qrdqn.policies import QRDQNPolicy, QuantileNetwork
from torch import Tensor, nn

COSINES = 64


class ImplicitHead(nn.Module):
    """Draws a fraction around each of the fixed ones that QRDQN's loss assumes."""

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.embedding, self.output = nn.Linear(COSINES, features), nn.Linear(features, actions)
        self.frequencies = math.pi * torch.arange(1, COSINES + 1) / FRACTIONS
        self.strata = torch.arange(float(FRACTIONS))[:, None]

    def forward(self, features: Tensor) -> Tensor:
        drawn = self.strata + torch.rand(len(features), FRACTIONS, 1)
        embedded = self.embedding((drawn * self.frequencies).cos()).relu()
        return self.output(features[:, None] * embedded)


class ImplicitPolicy(QRDQNPolicy):
    def make_quantile_net(self) -> QuantileNetwork:
        network = super().make_quantile_net()
        network.quantile_net[-1] = ImplicitHead(self.net_arch[-1], int(self.action_space.n))
        return network
