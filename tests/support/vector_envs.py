"""Batched simulators."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv


class Diarist(gym.Env):
    """Shows each number once, and writes down every step. An action's mask follows the number."""

    observation_space = Dict(number=Box(0, np.inf, ()), time=Discrete(5))
    action_space = Discrete(3)

    def __init__(self, first):
        self.number, self.steps, self.episodes = first, [], []

    def show(self):
        self.number += 1
        mask = np.arange(3) != self.number % 3
        return {"number": np.float32(self.number), "time": self.time}, {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.total = 0, 0
        return self.show()

    def step(self, action):
        assert action != self.number % 3
        before, self.time = self.number, self.time + 1
        reward = 1.0 + action
        terminated, truncated = self.np_random.random() < 0.25, self.time == 4
        obs, info = self.show()
        self.total += reward
        self.steps.append((before, action, reward, terminated, truncated))
        if terminated or truncated:
            info |= {"is_success": True} if terminated else {}
            self.episodes.append((self.total, self.time, {"is_success": 1} if terminated else {}))
        return obs, reward, terminated, truncated, info


class Diarists(SyncVectorEnv):
    def __init__(self, num_envs, mode, final=True):
        makers = [lambda n=n: Diarist(10_000 * n) for n in range(num_envs)]
        super().__init__(makers, autoreset_mode=mode)
        self.final = final

    def step(self, actions):
        *results, info = super().step(actions)
        return *results, {k: v for k, v in info.items() if self.final or k != "final_obs"}


class Foreign:
    """An array of a library that offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def from_dlpack(array):
    return Foreign(np.from_dlpack(array))


class Field(VectorEnv):
    """Walkers who are paid for steps to the right, and fall off at 2. It reuses its arrays."""

    single_observation_space = Box(-np.inf, np.inf, (2,))
    single_action_space = Box(-1, 1, (1,))

    def __init__(
        self, num_envs, mode="SameStep", kind="numpy", max_episode_steps=5, render_mode=None
    ):
        self.num_envs, self.mode, self.kind = num_envs, mode, kind
        self.max_episode_steps = max_episode_steps
        self.metadata = {"autoreset_mode": AutoresetMode(mode), "render_modes": ["rgb_array"]}
        self.state, self.over = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)

    def give(self, array):
        if self.kind == "torch":
            import torch

            return torch.from_numpy(array)
        return Foreign(array) if self.kind == "dlpack" else array

    def take(self, array):
        assert type(array) is type(self.give(self.over))
        return np.from_dlpack(array)

    def begin(self, rows):
        self.state[rows] = [[1, 0]] * self.np_random.uniform(-1, 1, (rows.sum(), 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rows = self.take(options["reset_mask"]) if options else np.ones(self.num_envs, bool)
        self.begin(rows)
        self.over[rows] = False
        return self.give(self.state), {}

    def step(self, actions):
        reward = self.take(actions)[:, 0].copy()
        assert reward.dtype == np.float32
        assert not (self.mode == "Disabled" and self.over.any())
        self.state += np.stack([reward, np.ones_like(reward)], 1)
        self.begin(self.over)
        terminated, truncated = self.state[:, 0] > 2, self.state[:, 1] >= self.max_episode_steps
        self.over = terminated | truncated
        info = {"is_success": self.give(terminated)}
        if self.mode == "SameStep":
            info = {"final_observation": self.give(self.state.copy()), "final_info": info}
            self.begin(self.over)
            self.over[:] = False
        return *map(self.give, (self.state, reward, terminated, truncated)), info

    def render(self):
        return [np.full((16, 16, 3), n, np.uint8) for n in range(self.num_envs)]

    def state_dict(self):
        return {"state": self.state, "over": self.over}

    def load_state_dict(self, state):
        self.state, self.over = state["state"], state["over"]


class Lone(Field):
    """Starts once in a process, and in one process at a time."""

    has_started = False

    def __init__(self, num_envs):
        assert not Lone.has_started
        Lone.has_started = True
        Path("lone.lock").touch(exist_ok=False)
        super().__init__(num_envs)

    def close_extras(self):
        Path("lone.lock").unlink()


gym.register("Field-v0", vector_entry_point="vector_envs:Field", max_episode_steps=3)
gym.register("Both-v0", "run_envs:Walk", vector_entry_point="vector_envs:Field")
