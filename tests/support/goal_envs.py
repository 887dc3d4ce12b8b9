"""Goal envs, for the tests of hindsight replay."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

TIME_LIMIT, GOAL, FALL = range(3)


class Trail(gym.Env):
    """Says where each step belongs. A goal is an episode's name and a time in it.

    Its methods take one goal. Given a batch, they give one wrong answer and no error.
    """

    observation_space = Dict(
        observation=Box(0, 9, (2,)),  # the episode's length, and how it ends
        achieved_goal=Box(-1, 1e6, (2,)),
        desired_goal=Box(-1, 1e6, (2,)),
    )

    def __init__(self, discrete=False):
        self.action_space = Discrete(2) if discrete else Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        name, self.length, self.ending = self.np_random.integers([0, 1, 0], [10**6, 9, 3])
        self.place = np.float32([name, 0])
        self.goal = np.float32([name, self.length if self.ending == GOAL else -1])
        return self._observation(), {}

    def step(self, action):
        self.place = self.place + np.float32([0, 1])
        ended, is_cut = self.place[1] == self.length, self.ending == TIME_LIMIT
        reward = self.compute_reward(self.place, self.goal, {})
        return self._observation(), reward, ended and not is_cut, ended and is_cut, {}

    def _observation(self):
        plan = np.float32([self.length, self.ending])
        return {"observation": plan, "achieved_goal": self.place, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(achieved - desired))

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())

    def state_dict(self):
        return {name: getattr(self, name) for name in ("length", "ending", "place", "goal")}

    def load_state_dict(self, state):
        vars(self).update(state)


class Undecided(Trail):
    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


class Taxed(Trail):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - 0.5, *rest


class NeedsInfo(Trail):
    def compute_terminated(self, achieved, desired, info):
        return info["fell"]


class BitFlip(gym.Env):
    def __init__(self, bits):
        self.observation_space = Dict(
            achieved_goal=MultiBinary(bits), desired_goal=MultiBinary(bits)
        )
        self.action_space, self.bits = Discrete(bits), bits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        return {"achieved_goal": self.state, "desired_goal": self.goal}, {}

    def step(self, action):
        self.state[action] ^= 1
        done = self.compute_terminated(self.state, self.goal, {})
        obs = {"achieved_goal": self.state, "desired_goal": self.goal}
        return obs, done - 1.0, done, False, {"is_success": done}

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)
