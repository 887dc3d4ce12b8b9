"""Envs and encoders for the tests of eval, video and export."""

import os
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Sampled(gym.Env):
    """Random observations, in episodes of 5 steps."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 5, False, self.info()

    def info(self):
        return {}


class Nested(Sampled):
    def __init__(self):
        inner = Dict(far=Box(999, 1001, (2,), np.float64), flags=MultiBinary(3))
        self.observation_space = Dict(
            inner=inner,
            level=Discrete(3, start=-1),
            lit=Box(0, 1, (2,), bool),
            short=Box(-5, 5, (), np.int16),
        )
        push = Box(np.array([-1.0, 0.0]), np.array([1.0, 5.0]), dtype=np.float64)
        self.action_space = Tuple([push, Discrete(3, start=-1), MultiBinary(2)])


class Masked(Sampled):
    def __init__(self):
        self.observation_space, self.action_space = Box(-1, 1, (3,)), MultiDiscrete([3, 2])

    def info(self):
        draw = self.np_random.integers
        return {"action_mask": np.r_[np.arange(3) != draw(3), np.arange(2) != draw(3)]}


class Pixels(Sampled):
    def __init__(self):
        self.observation_space = Box(0, 255, (16, 20, 3), np.uint8)
        self.action_space = Box(-3, 3, (2, 3))


class Counting(torch.nn.Module):
    """Keeps state in Python, which no graph can follow."""

    calls = 0

    def forward(self, x):
        Counting.calls += 1
        return x + Counting.calls % 3


class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Lottery(gym.Env):
    """An episode lasts 1 step or 30, with equal odds, and each step pays `pay`."""

    metadata: ClassVar = {"render_modes": ["rgb_array", "human"], "render_fps": 10}
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, pay=1.0, length=None, fps=10, noisy=False, render_mode=None):
        self.pay, self.length, self.noisy, self.render_mode = pay, length, noisy, render_mode
        self.metadata = self.metadata | {"render_fps": fps}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.last = 0, self.length or self.np_random.choice([1, 30])
        if self.noisy:
            print("from Python")
            os.write(1, b"from C\n")
        return np.random.random(1).astype(np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.render_mode == "human":
            print("shown")
        obs = np.random.random(1).astype(np.float32)
        return obs, self.pay, self.steps == self.last, False, {"is_success": self.last == 1}

    def render(self):
        """Odd sides, and a grey that tells the step."""
        np.random.random()
        return np.full((33, 47, 3), self.steps * 8 % 256, np.uint8)


class Blank(Lottery):
    def render(self):
        return None
