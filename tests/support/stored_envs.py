"""The env of the stored runs that see images. Like them, it never changes."""

import gymnasium as gym
import numpy as np


class Spot(gym.Env):
    """A bright column that the action should point at."""

    observation_space = gym.spaces.Box(0, 255, (6, 6, 1), np.uint8)

    def __init__(self, discrete=True):
        self.action_space = gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        reward = float((np.sum(action) > 0) == (self.column > 2))
        return self._draw(), reward, False, False, {}

    def _draw(self):
        self.column = int(self.np_random.integers(6))
        image = np.zeros((6, 6, 1), np.uint8)
        image[:, self.column] = 255
        return image

    def state_dict(self):
        return {"column": self.column}

    def load_state_dict(self, state):
        self.column = state["column"]
