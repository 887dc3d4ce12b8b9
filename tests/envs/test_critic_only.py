"""Privileged observations reach critics, and nothing that acts."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from space_envs import BRIEF

import rlcli
from rlcli.errors import UsageError

HIDDEN = "env.critic_only=[pay,map]"


class Lottery(gym.Env):
    """Pays what `pay` shows, whatever the action."""

    def __init__(self, discrete=False, side=2):
        self.action_space = Discrete(2) if discrete else Box(-1, 1, (1,))
        picture = Box(0, 255, (side, side), np.uint8)
        self.observation_space = Dict(map=picture, pay=Discrete(2, start=1), seen=Box(0, 1, (2,)))

    def reset(self, *, seed=None, options=None):
        self.obs = self.observation_space.sample() | {"map": self.observation_space["map"].low}
        return self.obs, {}

    def step(self, action):
        return self.obs, self.obs["pay"], True, False, {}


@pytest.mark.parametrize(
    "words",
    [
        f"{BRIEF['sac']} env.frame_stack=2",
        f"{BRIEF['td3']} env.normalize_obs=true",
        f"{BRIEF['ppo']} encoder=gru env.kwargs.side=16 encoder.cnn_features=4",
    ],
)
def test_a_policy_acts_alike_with_any_of_them_or_none(train, words):
    policy = rlcli.load(train(words, HIDDEN, env=Lottery))
    policy.spaces.observation.seed(0)
    obs, actions, values = policy.spaces.observation.sample(), [], []
    for pay in 1, 2:
        policy.reset()
        values.append(policy.value(obs | {"pay": pay}))
        actions.append(policy.act(obs | {"pay": pay}))
    policy.reset()
    assert actions[0] == actions[1] == policy.act({"seen": obs["seen"]})
    assert values[0] != values[1]
    with pytest.raises(UsageError, match=r"observation\.map cannot be read"):
        policy.value({"seen": obs["seen"]})


def test_the_critic_learns_from_them_and_an_export_does_without(train):
    words = "algo=a2c algo.hidden=[16] algo.lr=0.02 algo.rollout_steps=16 env.frame_stack=2"
    run = rlcli.resume(train(words, "steps=640", HIDDEN, env=Lottery), steps=1280, quiet=True)
    obs = {"map": np.zeros((2, 2, 2), np.uint8), "pay": [1, 2], "seen": np.full((2, 2), 0.5)}
    assert rlcli.load(run).value(obs) == pytest.approx([1, 2], abs=0.25)
    names = [each["name"] for each in rlcli.export(run)["inputs"]]
    assert names == ["observation.seen", "state.observation.seen", "state.started"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{BRIEF['a2c']} env.critic_only=[pays]", "This one has map, pay, seen"),
        (f"{BRIEF['a2c']} env.critic_only=[map,pay,seen]", "but not all"),
        (f"{BRIEF['a2c']} {HIDDEN} algo.shared_trunk=true", "a trunk of its own"),
        (f"{BRIEF['dqn']} {HIDDEN} env.kwargs.discrete=true", "a trunk of its own"),
    ],
)
def test_what_cannot_be_hidden_is_refused(train, words, message):
    with pytest.raises(UsageError, match=message):
        train(words, env=Lottery)
