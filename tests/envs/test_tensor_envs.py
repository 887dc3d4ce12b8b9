"""Tensor envs follow their references, and fusing them with the policy changes nothing."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from run_tools import assert_close_weights, curves, same_weights, weights
from space_envs import BRIEF, maker_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import rlcli
from rlcli.config.composer import Composer
from rlcli.engine.backend import Backend
from rlcli.errors import RunError, UsageError
from rlcli.run.setup import make_plan, set_up

LADDER = "env=tensor_envs:Ladder env.num_envs=4"
UNFUSED = "env.wrappers=[gymnasium.vector.VectorWrapper]"


@pytest.mark.parametrize(
    ("name", "fields"), [("CartPole-v1", ["motion"]), ("Pendulum-v1", ["angle", "spin"])]
)
def test_each_step_is_gymnasium_s(name, fields):
    ours, theirs = maker_of(f"rlcli/{name}", num_envs=2)(), gym.make(name)
    assert ours.single_observation_space == theirs.observation_space
    assert ours.single_action_space == theirs.action_space
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    ours.reset(seed=0), theirs.reset(seed=0), ours.action_space.seed(0)
    endings = 0
    for _ in range(250):
        state = torch.cat([ours.get_buffer(f"state_{field}")[0].view(-1) for field in fields])
        theirs.unwrapped.state = state.double().numpy()
        actions = ours.action_space.sample()
        _, reward, terminated, truncated, info = ours.step(torch.as_tensor(actions))
        expected = theirs.step(actions[0])
        np.testing.assert_allclose(info["final_obs"][0], expected[0], atol=1e-5)
        assert reward[0].item() == pytest.approx(expected[1], abs=1e-4)
        assert (terminated[0], truncated[0]) == expected[2:4]
        if any(expected[2:4]):
            endings += 1
            theirs.reset()
    assert endings


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_episodes_start_as_gymnasium_s_do(name):
    starts = maker_of(f"rlcli/{name}", num_envs=2000)().reset(seed=0)[0].numpy()
    theirs = gym.make(name)
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(2000)])
    ours, expected = (np.quantile(x, [0, 0.25, 0.5, 0.75, 1], axis=0) for x in (starts, expected))
    assert (abs(ours - expected) < 0.06 * np.ptp(expected, axis=0)).all()


def test_gymnasium_s_own_are_meant_unless_the_namespace_is_typed():
    assert [maker_of(name).name for name in ("cartpole", "Pendulum", "rlcli/pendulum")] == [
        "CartPole-v1",
        "Pendulum-v1",
        "rlcli/Pendulum-v1",
    ]


@pytest.mark.parametrize(
    "words",
    [
        "algo=a2c algo.rollout_steps=12 env.frame_stack=2 env.clip_reward=true",
        "algo=ppo algo.rollout_steps=6 algo.epochs=1 encoder=gru env.normalize_obs=true",
        "algo=a2c algo.rollout_steps=8 env.normalize_reward=true",
        "algo=dqn algo.warmup_steps=60 algo.batch_size=8 algo.n_step=2 env.frame_stack=3",
    ],
)
def test_fused_steps_learn_what_a_vector_env_s_would(train, words):
    fused, plain = (
        train(words, "steps=96 algo.hidden=[8] algo.optimizer=sgd algo.lr=0.1", LADDER, more)
        for more in ("", UNFUSED)
    )
    assert_close_weights(fused, plain)
    for tag in "train/return", "train/length", "train/is_success":
        assert curves(fused)[tag] == curves(plain)[tag]


def test_a_compiled_run_follows_the_eager_one_and_resumes_exactly(train, monkeypatch):
    def only_fused(backend, accelerate=Backend.accelerate):  # which saves two builds
        backend.steps[:] = backend.steps[1:2]
        accelerate(backend)

    monkeypatch.setattr(Backend, "accelerate", only_fused)
    words = "algo=a2c algo.hidden=[8] algo.rollout_steps=2 env=rlcli/Pendulum-v1 env.num_envs=3"
    words += " env.max_episode_steps=5"
    whole, half = (train(words, f"steps={steps}", compile=True) for steps in (72, 36))
    assert whole.result["backend"] == "compiled"
    assert same_weights(weights(whole), weights(rlcli.resume(half, steps=72, quiet=True)))
    assert_close_weights(whole, train(words, "steps=72"))


def test_an_env_that_keeps_state_in_python_is_not_compiled(capsys):
    words = f"{BRIEF['a2c']} {LADDER} env.kwargs.flaw=counts preset=none compile=true"
    assert rlcli.train(words.split()).result["backend"] == "eager"
    assert "Ladder cannot be compiled" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flaw", "error", "message"),
    [
        ("column", UsageError, r"reward must be a tensor of shape \[4\], and is .* \[4, 1\]"),
        ("floats", UsageError, r'state "rung" must be torch.int64 \[4\]'),
        ("blank", RunError, r"\(env 2\) at step 4: reward is not finite"),
    ],
)
def test_faults_are_named(train, flaw, error, message):
    with pytest.raises(error, match=message):
        train(BRIEF["a2c"], LADDER, f"env.kwargs.flaw={flaw}")


@pytest.mark.parametrize("env", ["tensor_envs:Ladder", "rlcli/CartPole-v1", "rlcli/Pendulum-v1"])
def test_no_tensor_of_a_step_is_on_the_host_when_the_agent_is_not(env):
    class Devices(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            tensors = (x for x in tree_leaves((args, result)) if isinstance(x, torch.Tensor))
            seen.update(x.device.type for x in tensors)
            return result

    seen, words = set(), ["algo=a2c", f"env={env}", "preset=none", "compile=false"]
    with set_up(make_plan(Composer().job(words).config)) as setup:
        source = setup.source
        for module in setup.learner.backend.module, source._soundness:
            module.to("meta")  # which has shapes and no values to read
        for name in "_obs", "_state", "_record", "_call":
            setattr(source, name, tree_map(lambda x: x.to("meta"), getattr(source, name)))
        with Devices():
            source._unroll.function()
    assert seen == {"meta"}
