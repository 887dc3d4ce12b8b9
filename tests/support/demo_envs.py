"""Envs with hand-written policies, for the tests of baselines and demonstrations."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from space_envs import Toy


class Lottery(Toy):
    """Pays a large prize that only the seed decides, and a little for the action."""

    action_space = Box(0, 2, (1,))

    def pay(self, action):
        return 100 * self.np_random.normal() + float(action[0])


def too_much(obs):
    return 5.0


def nothing(obs):
    return [0.0]


def not_a_number(obs):
    return [np.nan]


def two_numbers(obs):
    return [0.0, 1.0]


def two_arguments(obs, more):
    return [0.0]


class Doors(Toy):
    """Pays the number of the door that is taken. Which are open is drawn at each step."""

    observation_space = Dict(time=Discrete(9), noise=Box(-1, 1, (2,), np.float64))
    action_space = Discrete(4, start=1)
    length = 8

    def observe(self):
        return {"time": self.time, "noise": self.np_random.uniform(-1, 1, 2)}

    def info(self):
        self.open = self.np_random.permutation([1, 1, 0, 0])
        return {"action_mask": self.open}

    def pay(self, action):
        assert self.open[action - 1]
        return float(action)


def last_door(obs, mask):
    assert Doors.observation_space.contains(obs)
    return 1 + np.flatnonzero(mask)[-1]


def fifth_door(obs):
    return 5


def lean(obs):
    """Balances CartPole."""
    return int(obs[2] + 0.5 * obs[3] > 0)
