"""Envs with scripted policies, for the tests of baselines and demonstrations."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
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


class Mixed(Toy):
    """Pays for copying a number, and for naming its sign and the time. The units are large."""

    observation_space = Dict(level=Box(-np.inf, np.inf, (1,)), time=Discrete(4))
    action_space = Dict(amount=Box(0, 500, (1,)), labels=MultiDiscrete([2, 3], start=[5, 0]))

    def observe(self):
        self.level = self.np_random.choice([-1, 1]) * self.np_random.uniform(50, 200)
        return {"level": np.float32([9000 + self.level]), "time": self.time}

    def pay(self, action):
        wanted = answer({"level": np.array([9000 + self.level]), "time": self.time})
        return float(
            np.array_equal(action.get("labels", wanted["labels"]), wanted["labels"])
            and abs(action.get("amount", wanted["amount"]) - wanted["amount"]).item() < 30
        )


class Amounts(Mixed):
    action_space = Dict(amount=Mixed.action_space["amount"])


class Labels(Mixed):
    action_space = Dict(labels=Mixed.action_space["labels"])


def answer(obs):
    level = obs["level"] - 9000
    return {"amount": 250 + level, "labels": [5 + (level[0] > 0), obs["time"]]}


class Cue(Toy):
    """Pays at the last step for recalling the first observation."""

    def begin(self):
        self.cue = self.np_random.integers(2)

    def observe(self):
        return np.float32([(self.time == 0) * (2 * self.cue - 1)])

    def pay(self, action):
        return float(self.time == self.length - 1 and action == self.cue)


_seen = [0]


def recall(obs):
    _seen[0] = int(obs[0] > 0) if obs[0] else _seen[0]
    return _seen[0]


class Lock(Toy):
    """Pays only for a whole combination, which is one of 65,536."""

    observation_space, action_space, length = Discrete(9), Discrete(4), 8

    def begin(self):
        self.is_right = True

    def observe(self):
        return self.time

    def pay(self, action):
        self.is_right &= action == combination(self.time)
        return float(self.is_right and self.time == self.length - 1)


def combination(obs):
    return (3, 1, 0, 2, 2, 3, 0, 1)[obs]
