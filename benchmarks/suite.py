"""The wide suite's envs, and how a policy is scored on them. SB3's venv imports this file too."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from practical import Heating, Inventory, Scheduling, Trading

EVALUATION_SEED = 1_000_000  # every policy plays the same episodes


def dm_control(domain: str, task: str) -> gym.Env:
    os.environ.setdefault("MUJOCO_GL", "disable")
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    # It would print one of NumPy's at each step, and that would be timed.
    warnings.simplefilter("ignore", DeprecationWarning)
    return DmControlCompatibilityV0(suite.load(domain, task))


def minatar(game: str) -> gym.Env:
    from minatar.gym import BaseEnv

    return BaseEnv(game, use_minimal_action_set=True)


def two_way() -> gym.Env:
    from highway_env.envs import TwoWayEnv

    return TwoWayEnv({"simulation_frequency": 5})  # as in highway-fast


for name, make, time_limit in (
    ("CartpoleSwingup", partial(dm_control, "cartpole", "swingup"), 1000),
    ("ReacherEasy", partial(dm_control, "reacher", "easy"), 1000),
    ("MinBreakout", partial(minatar, "breakout"), 1000),
    ("MinSpaceInvaders", partial(minatar, "space_invaders"), 1000),
    ("TwoWay", two_way, 15),
    ("Inventory", Inventory, 90),
    ("Heating", Heating, 192),
    ("Scheduling", Scheduling, 100),
    ("Trading", Trading, 200),
):
    gym.register(f"{name}-v0", make, max_episode_steps=time_limit)


class OtherUnits(gym.Wrapper):
    """Shift and scale each observation by numbers of its own, and scale the rewards."""

    def __init__(self, env: gym.Env, reward_factor: float) -> None:
        super().__init__(env)
        env.action_space.seed(0)
        seen = [env.reset(seed=0)[0]]
        while len(seen) < 1000:
            obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
            seen.append(env.reset()[0] if terminated or truncated else obs)
        std = np.std(seen, axis=0, dtype=np.float64)
        self.shift = std * np.resize([10_000, -100, -10_000], len(std))
        self.factor, self.reward_factor = np.geomspace(0.001, 1000, len(std)), reward_factor
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, std.shape, np.float64)

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        obs, info = self.env.reset(**options)
        return (obs + self.shift) * self.factor, info

    def step(self, action: Any) -> tuple[Any, ...]:
        obs, reward, *rest = self.env.step(action)
        return (obs + self.shift) * self.factor, reward * self.reward_factor, *rest


@dataclass(frozen=True)
class Task:
    env: str
    continuous: bool
    reference: float | Callable[[Any], Any]  # a good return, or a heuristic to measure
    held_out: bool = False
    episodes: int = 20
    sb3_steps: int = 30_000  # of its PPO and DQN

    @property
    def name(self) -> str:
        return self.env.removeprefix("suite:").rpartition("-")[0]

    @property
    def algos(self) -> tuple[str, str]:
        return "ppo", "sac" if self.continuous else "iqn"


TASKS = {
    task.name: task
    for task in (
        Task("Pendulum-v1", True, -150),
        Task("MountainCarContinuous-v0", True, 90),
        Task("suite:CartpoleSwingup-v0", True, 850, episodes=5),
        Task("suite:Inventory-v0", True, Inventory.heuristic),
        Task("LunarLander-v3", False, 200),
        Task("suite:MinBreakout-v0", False, 10),
        Task("suite:Scheduling-v0", False, Scheduling.heuristic),
        Task("LunarLanderContinuous-v3", True, 200, held_out=True),
        Task("suite:ReacherEasy-v0", True, 950, held_out=True, episodes=10),
        Task("suite:Heating-v0", True, Heating.heuristic, held_out=True),
        Task("Acrobot-v1", False, -100, held_out=True),
        Task("suite:MinSpaceInvaders-v0", False, 50, held_out=True),
        Task("suite:TwoWay-v0", False, 15, held_out=True, sb3_steps=6_000),
        Task("suite:Trading-v0", False, Trading.heuristic, held_out=True),
    )
}


def mean_return(make: Callable[[], gym.Env], act: Callable[[Any], Any], episodes: int) -> float:
    """Play the episodes side by side. `act` maps a batch of observations to a batch of actions."""
    envs = [make() for _ in range(episodes)]
    space = envs[0].observation_space
    obs = [env.reset(seed=EVALUATION_SEED + i)[0] for i, env in enumerate(envs)]
    playing, total = list(range(episodes)), 0.0
    while playing:
        actions = act(concatenate(space, obs, create_empty_array(space, episodes)))
        for i in playing.copy():
            obs[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
            total += float(reward)
            if terminated or truncated:
                playing.remove(i)
    return total / episodes


@cache
def anchors(task: Task) -> dict[str, float]:
    """The returns that normalised scores of 0 and 1 stand for."""
    make = partial(gym.make, task.env)
    actions = make().action_space
    actions.seed(0)
    random = mean_return(
        make, lambda _: [actions.sample() for _ in range(task.episodes)], task.episodes
    )
    if callable(reference := task.reference):
        reference = mean_return(make, partial(np.apply_along_axis, reference, 1), task.episodes)
    return {"random": random, "reference": reference}
