"""Users' modules that a compiler could get wrong."""

import numpy as np
import torch
from torch import nn


class Scaled(nn.Linear):
    factor = 2.0

    def __init__(self, in_features):
        super().__init__(in_features, 8)

    def forward(self, x):
        return super().forward(x) * self.factor


class Counter(Scaled):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls


class NumPyNoise(Scaled):
    def forward(self, x):
        return super().forward(x) + torch.from_numpy(np.random.randn(8).astype(np.float32))


class ReadsValue(Scaled):
    def forward(self, x):
        return super().forward(x) * (2 if x.sum().item() > 0 else 1)


class Regularized(nn.Sequential):
    def __init__(self, in_features):
        super().__init__(nn.Linear(in_features, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0.3))
