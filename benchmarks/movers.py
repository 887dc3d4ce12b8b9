"""A batched simulator on torch tensors, as a user would bring it. Peers' venvs import it too."""

from typing import Any

import gymnasium as gym
import torch
from torch import Tensor

JOINTS, TIME_LIMIT = 8, 100


class Movers(gym.vector.VectorEnv):
    """Damped point masses, to be brought to rest at the origin. Episodes end at any step."""

    single_observation_space = gym.spaces.Box(-torch.inf, torch.inf, (2 * JOINTS,))
    single_action_space = gym.spaces.Box(-1, 1, (JOINTS,))

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tensor, dict]:
        self.noise = torch.Generator().manual_seed(seed or 0)
        self.state = torch.randn(self.num_envs, 2 * JOINTS, generator=self.noise)
        self.time = torch.arange(self.num_envs) % TIME_LIMIT
        return self.state, {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict]:
        position, speed = self.state.chunk(2, 1)
        speed = 0.9 * speed + 0.2 * actions.clamp(-1, 1)
        final = torch.cat([position + 0.1 * speed, speed], 1)
        self.time = (self.time + 1) % TIME_LIMIT
        late = self.time == 0
        self.state = final.clone()
        self.state[late] = torch.randn(int(late.sum()), 2 * JOINTS, generator=self.noise)
        reward = -final.square().mean(1)
        return self.state, reward, torch.zeros_like(late), late, {"final_obs": final}
