"""Gymnasium's CartPole-v1 and Pendulum-v1 as tensor envs, in float32."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from rlcli.envs.tensor_env import TensorEnv, Tensors


class CartPole(TensorEnv):
    """Barto, Sutton and Anderson (1983), without friction, in Euler steps."""

    GRAVITY, FORCE, SECONDS = 9.8, 10.0, 0.02
    TOTAL_MASS, POLE_MASS, HALF_LENGTH = 1.1, 0.1, 0.5
    MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)

    _high = np.array([2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)
    single_observation_space = Box(-_high, _high)
    single_action_space = Discrete(2)
    max_episode_steps = 500

    def initial(self) -> Tensors:
        return {"motion": 0.1 * torch.rand(self.num_envs, 4) - 0.05}

    def advance(self, state: Tensors, action: Tensor) -> tuple[Tensors, Tensor, Tensor]:
        _, speed, angle, spin = state["motion"].unbind(1)
        sin, cos, share = angle.sin(), angle.cos(), self.POLE_MASS / self.TOTAL_MASS
        push = self.FORCE * (2 * action - 1) / self.TOTAL_MASS
        push = push + share * self.HALF_LENGTH * spin**2 * sin
        inertia = self.HALF_LENGTH * (4 / 3 - share * cos**2)
        spin_rate = (self.GRAVITY * sin - push * cos) / inertia
        acceleration = push - share * self.HALF_LENGTH * spin_rate * cos
        rates = torch.stack([speed, acceleration, spin, spin_rate], 1)
        motion = state["motion"] + self.SECONDS * rates
        failed = (motion[:, 0].abs() > self.MAX_POSITION) | (motion[:, 2].abs() > self.MAX_ANGLE)
        return {"motion": motion}, torch.ones(self.num_envs), failed

    def observe(self, state: Tensors) -> Tensor:
        return state["motion"]


class Pendulum(TensorEnv):
    """A rod of 1 m and 1 kg, whose angle is zero when it stands upright."""

    GRAVITY, SECONDS, MAX_SPIN, MAX_TORQUE = 10.0, 0.05, 8.0, 2.0

    _high = np.array([1, 1, MAX_SPIN], np.float32)
    single_observation_space = Box(-_high, _high)
    single_action_space = Box(-MAX_TORQUE, MAX_TORQUE, (1,))
    max_episode_steps = 200

    def initial(self) -> Tensors:
        angle, spin = 2 * torch.rand(2, self.num_envs) - 1
        return {"angle": math.pi * angle, "spin": spin}

    def advance(self, state: Tensors, action: Tensor) -> tuple[Tensors, Tensor, bool]:
        torque = action[:, 0].clamp(-self.MAX_TORQUE, self.MAX_TORQUE)
        angle, spin = (state["angle"] + math.pi) % math.tau - math.pi, state["spin"]
        cost = angle**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = spin + self.SECONDS * 3 * (self.GRAVITY / 2 * angle.sin() + torque)
        spin = spin.clamp(-self.MAX_SPIN, self.MAX_SPIN)
        return {"angle": angle + self.SECONDS * spin, "spin": spin}, -cost, False

    def observe(self, state: Tensors) -> Tensor:
        return torch.stack([state["angle"].cos(), state["angle"].sin(), state["spin"]], 1)
