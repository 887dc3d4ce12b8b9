"""A run's exploration has a random stream of its own, whatever its env does to torch's."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from learning_envs import ONE, Constant

import rlcli

SEEDERS = {
    "manual_seed": lambda: torch.manual_seed(42),
    "set_rng_state": lambda: torch.set_rng_state(torch.Generator().manual_seed(42).get_state()),
}


class Bandit(Constant):
    """Four arms, of which the last pays. It seeds torch at each reset, and draws at each step."""

    def __init__(self, seed_torch, notes):
        self.action_space, self.seed_torch, self.notes = gym.spaces.Discrete(4), seed_torch, notes

    def reset(self, *, seed=None, options=None):
        self.seed_torch()
        return super().reset(seed=seed)

    def step(self, action):
        self.notes.append((int(action), torch.rand(()).item()))
        return ONE, float(action == 3), True, False, {}


@pytest.mark.parametrize("seeder", SEEDERS)
@pytest.mark.parametrize(
    "settings",
    [
        "algo=ppo algo.rollout_steps=64 algo.lr=0.02",
        "algo=dqn algo.warmup_steps=100 algo.lr=0.02 algo.hidden=[8]",
    ],
)
def test_an_env_that_seeds_torch_is_explored_and_keeps_its_own_numbers(train, settings, seeder):
    notes = []
    run = train(settings, "steps=320", env=lambda: Bandit(SEEDERS[seeder], notes))
    arms, draws = zip(*notes, strict=True)
    assert np.bincount(arms[:64], minlength=4).min() >= 5
    assert set(draws[:320]) == {torch.rand((), generator=torch.Generator().manual_seed(42)).item()}
    assert rlcli.load(run).act(ONE) == 3


def test_seeds_still_differ_with_an_env_that_seeds_torch(train):
    def arms(seed):
        notes = []
        train("algo=a2c steps=40", seed=seed, env=lambda: Bandit(SEEDERS["manual_seed"], notes))
        return notes

    assert arms(0) == arms(0) != arms(1)
