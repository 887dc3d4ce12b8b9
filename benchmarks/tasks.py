"""Stock envs in forms that none comes in. `tasks:ID` names them to every trainer."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict


class SplitHopper(gym.ObservationWrapper):
    def __init__(self, **options: Any) -> None:
        super().__init__(gym.make("Hopper-v5", **options))
        place, speed = (Box(-np.inf, np.inf, (size,), np.float64) for size in (5, 6))
        self.observation_space = Dict(place=place, speed=speed)

    def observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return {"place": observation[:5], "speed": observation[5:]}


class MaskedTaxi(gym.Wrapper):
    """Taxi has its masks in `info`, and sb3-contrib asks for them by a method."""

    def __init__(self, **options: Any) -> None:
        super().__init__(gym.make("Taxi-v4", **options))

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, self._info = self.env.reset(**options)
        return observation, self._info

    def step(self, action: int) -> tuple[Any, ...]:
        *outcome, self._info = self.env.step(action)
        return *outcome, self._info

    def action_masks(self) -> np.ndarray:
        return self._info["action_mask"]


for kind in SplitHopper, MaskedTaxi:
    gym.register(
        f"{kind.__name__}-v0",
        lambda kind=kind, **options: kind(**options),  # Gymnasium refuses a wrapper class
        order_enforce=False,  # the env inside has both wrappers already
        disable_env_checker=True,
    )
