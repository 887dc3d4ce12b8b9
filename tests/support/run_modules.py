"""Network parts for the tests of runs. Env workers start sooner without torch."""

import torch


class InfiniteMask(torch.nn.Identity):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.tensor([0.0, -torch.inf]))


class HalfPrecision(torch.nn.Identity):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(1, dtype=torch.bfloat16))
