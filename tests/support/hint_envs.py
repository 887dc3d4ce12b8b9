"""A tiny env whose options each bring on one way of not learning."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Match(gym.Env):
    """Pays for an action with the sign of the observation, so a bound is always best."""

    def __init__(self, discrete=False, units=1.0, pay=1.0, noise=0.0, blind=False, length=4):
        self.observation_space = Box(-np.inf, np.inf, (1,))
        self.action_space = Discrete(2) if discrete else Box(-1, 1, (1,))
        self.units, self.pay, self.noise, self.blind, self.length = units, pay, noise, blind, length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.sign, decoy = np.sign(self.np_random.random(2) - 0.5)
        return np.array([self.units * (decoy if self.blind else self.sign)], np.float32)

    def step(self, action):
        push = action[0] if action.ndim else 2 * action - 1
        reward = self.pay * float(push * self.sign) + self.noise * self.np_random.normal()
        self.time += 1
        return self.observe(), reward, self.time == self.length, False, {}
