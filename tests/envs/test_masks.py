"""A masked action is never chosen. The toys raise if one is, in training and in evaluation."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from space_envs import BRIEF

import rlcli
from rlcli.envs.frames import flat_mask
from rlcli.errors import UsageError

LEARN = {
    "ppo": "algo=ppo steps=512 algo.rollout_steps=16 algo.epochs=2 algo.lr=1e-2",
    "a2c": "algo=a2c steps=512 algo.lr=1e-2 algo.rollout_steps=5 algo.max_grad_norm=0.5",
    "iqn": "algo=iqn steps=512 algo.warmup_steps=64 algo.lr=1e-2",
    "dqn": "algo=dqn steps=512 algo.warmup_steps=64 algo.lr=1e-2",
}


class Strict(gym.Wrapper):
    def reset(self, **kwargs):
        obs, self.info = self.env.reset(**kwargs)
        return obs, self.info

    def step(self, action):
        assert self.info["action_mask"][action], "a masked action was taken"
        *outcome, self.info = self.env.step(action)
        return *outcome, self.info


@pytest.mark.parametrize("algo", LEARN)
@pytest.mark.parametrize("env", ["Lure", "LureByMethod"])
def test_the_best_allowed_action_is_learned(train, algo, env):
    run = train(LEARN[algo], f"env=space_envs:{env} env.num_envs=4 algo.hidden=[16]")
    assert run.result["return_mean"] == 3
    assert rlcli.evaluate(run, episodes=20, deterministic=False)["return_mean"] > 2

    policy, many = rlcli.load(run), np.zeros((200, 1))
    assert policy.act([0], mask=[0, 1, 1]) == 1
    assert policy.act([0], mask=[0, 0, 1]) == 2
    assert set(policy.act(many, deterministic=False, mask=[0, 0, 1])) == {2}
    assert list(policy.act(many[:3], mask=np.eye(3))) == [0, 1, 2]


@pytest.mark.parametrize("variant", ["", "algo.double=true", "algo.munchausen=0.9"])
def test_iqn_targets_leave_out_masked_actions(train, variant):
    options = "env=space_envs:Trap env.num_envs=8 algo.hidden=[32] algo.gamma=1 algo.tau=0.2"
    policy = rlcli.load(train(LEARN["iqn"], options, variant, "steps=1200"))
    closed, opened = (policy.quantiles([start], [0.3, 0.5, 0.7])[1].mean() for start in (-2, 0))
    assert (closed, opened) == pytest.approx((0, 10), abs=1.5)


@pytest.mark.parametrize("algo", LEARN)
def test_taxi_trains_with_its_mask(train, algo):
    run = train(BRIEF[algo], "steps=200 env=Taxi env.wrappers=[test_masks.Strict]")
    assert rlcli.load(run).spaces.masked
    assert rlcli.evaluate(run, deterministic=False, max_steps=50)["return_mean"] >= -50


@pytest.mark.parametrize("vectorizer", ["sync", "async"])
def test_masks_may_be_nested_like_the_action_space(train, vectorizer):
    run = train(BRIEF["ppo"], f"env=space_envs:Shifting env.num_envs=2 env.vectorizer={vectorizer}")
    policy, env = rlcli.load(run), run.make_env()
    obs, info = env.reset(seed=0)
    assert env.step(policy.act(obs, mask=info["action_mask"]))[1] == 1

    a, b = np.eye(3)[[2, 0]], (np.eye(2)[[1, 0]], np.eye(4)[[0, 3]])
    actions = policy.act(np.zeros((2, 1)), mask={"b": b, "a": a})
    assert (actions["a"].tolist(), actions["b"].tolist()) == ([2, 0], [[1, 0], [0, 3]])


@pytest.mark.parametrize(
    ("space", "mask", "flags"),
    [
        (Discrete(4), np.array([[1, 0], [0, 1]]), [1, 0, 0, 1]),
        (MultiDiscrete([2, 3]), ([1, 0], [0, 1, 1]), [1, 0, 0, 1, 1]),
        (Tuple([Box(0, 1), Discrete(2), Discrete(2)]), (None, None, [0, 1]), [1, 1, 0, 1]),
        (Dict(b=Discrete(2), a=Discrete(1)), {"b": [0, 1]}, None),
    ],
)
def test_masks_are_flattened_in_the_order_of_the_space(space, mask, flags):
    flags = flags or [flag for key in space for flag in mask.get(key, [1])]
    assert flat_mask(mask, space).tolist() == flags


def test_a_policy_refuses_masks_that_it_cannot_follow(train):
    policy = rlcli.load(train(BRIEF["a2c"], "env=space_envs:Lure"))
    for mask, message in [
        ([0, 0, 0], "allows no action"),
        ([1, 1], "has 2 flags, and the actions have 3"),
        ([], "has 0 flags"),
        ("yes", "cannot be read"),
    ]:
        with pytest.raises(UsageError, match=message):
            policy.act([0], mask=mask)
