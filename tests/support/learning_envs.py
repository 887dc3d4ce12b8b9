"""Tiny envs whose right values and actions are known, and ways to look inside a run on them."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlcli.config.composer import Composer
from rlcli.run.setup import make_plan

ONE = np.ones(1, np.float32)
ACTIONS = {
    "box": Box(-1, 1, (1,)),
    "discrete": Discrete(2),
    "ragged": MultiDiscrete([2, 3]),
    "mixed": Dict(gear=Discrete(3), pedal=Box(0, 4, (2,))),
    "infinite": Box(-np.inf, np.inf, (1,)),
    "largest": Box(-np.finfo(np.float32).max, np.finfo(np.float32).max, (1,)),
}


def plan_for(overrides):
    """A checked config and its untrained agent."""
    job = Composer().job(["preset=none", "device=cpu", *overrides.split()])
    return make_plan(job.config, job.typed)


def curves(run):
    """Each scalar tag's values, as TensorBoard reads them."""
    events = EventAccumulator(str(run.path)).Reload()
    return {tag: [point.value for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


class Constant(gym.Env):
    """One state that pays 1."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, actions="box", terminates=False):
        self.action_space, self.terminates = ACTIONS[actions], terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return ONE, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return ONE, 1.0, self.terminates, False, {}


class Handover(Constant):
    """Starts at 0, which pays nothing, and stays at 1, which pays 1, until its time limit.

    With gamma 0.5 the values are 1 and 2. Bootstrapping from the next episode's start gives less.
    """

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0 * ONE, {}

    def step(self, action):
        self.time += 1
        return ONE, float(self.time > 1), False, self.time == 2, {}


class Counter(Constant):
    """Observes and pays the step's index, for three steps."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0 * ONE, {}

    def step(self, action):
        self.time += 1
        return self.time * ONE, float(self.time), self.time == 3, False, {}


class Gamble(Constant):
    """Arm 0 pays 0 or 10 with equal odds, and arm 1 pays 4."""

    def __init__(self):
        self.action_space = Discrete(2)

    def step(self, action):
        return ONE, 4.0 if action else 10.0 * self.np_random.integers(2), True, False, {}


class Lopsided(Constant):
    """The best action is [0, 4], within bounds that are neither symmetric nor alike."""

    def __init__(self):
        self.action_space = Box(np.float32([-1, 0]), np.float32([1, 5]))

    def step(self, action):
        assert self.action_space.contains(action)
        return ONE, -float(np.abs(action - [0, 4]).sum()), True, False, {}


class Aim(Constant):
    """The best action is 2."""

    def step(self, action):
        return ONE, -abs(float(action[0]) - 2), True, False, {}


class Combination(Constant):
    """Pays 1 for each part of the action that is right."""

    def step(self, action):
        if isinstance(action, dict):
            reward = (action["gear"] == 2) - np.abs(action["pedal"] - [1, 3]).sum() / 2
        else:
            reward = (action == [1, 2]).sum()
        return ONE, float(reward), True, False, {}


class Faraway(Constant):
    """One step, from an observation near 1,000 to one of 0."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return (1000 + 5 * self.np_random.normal(size=1)).astype(np.float32), {}

    def step(self, action):
        return 0 * ONE, 100 * self.np_random.normal(), True, False, {}


class Dice(Constant):
    """Notes each number that any copy draws from its own generator."""

    def __init__(self, notes, actions="box"):
        super().__init__(actions)
        self.notes = notes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.roll(), {}

    def step(self, action):
        obs = self.roll()
        return obs, float(obs[0] * np.sum(action)), bool(obs[0] < 0.2), False, {}

    def roll(self):
        self.notes.append(self.np_random.random())
        return np.float32(self.notes[-1:])
