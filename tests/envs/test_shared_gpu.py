"""A simulator on the networks' GPU keeps its observations and actions there."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from run_tools import assert_close_weights, same_weights, weights
from simulated_gpu import simulated_gpu
from space_envs import BRIEF
from torch.overrides import TorchFunctionMode

import rlcli
from rlcli.config.composer import Composer
from rlcli.run.setup import make_plan, set_up

ENVS = 7
FIELD = "env=vector_envs:Field env.kwargs.kind=torch"
COMMON = f"env.num_envs={ENVS} env.frame_stack=3 env.normalize_obs=true env.normalize_reward=true"
CASES = [
    ("ppo", f"{FIELD} env.kwargs.mode=SameStep encoder=gru"),
    ("a2c", f"{FIELD} env.kwargs.mode=Disabled"),
    ("sac", f"{FIELD} env.kwargs.mode=NextStep algo.update_every=8"),
    ("ppo", f"{FIELD} env.kwargs.mode=NextStep env.clip_reward=true"),
    ("td3", "env=vector_envs:Field env.kwargs.kind=dlpack env.info_keys=[is_success,absent]"),
    ("ppo", "env=tensor_envs:Ladder env.wrappers=[tensor_envs.Unfused]"),
    ("ppo", "env=tensor_envs:Ladder"),
    ("dqn", "env=tensor_envs:Ladder algo.prioritized=true algo.priority_beta=1"),
    ("iqn", "env=tensor_envs:Ladder env.wrappers=[tensor_envs.Unfused] algo.update_every=8"),
]


def words_for(algo, env, steps):
    return f"{BRIEF[algo].replace('steps=16', f'steps={steps}', 1)} {COMMON} {env}"


class Crossings(TorchFunctionMode):
    """Notes the shape of each tensor that is read on the host, and counts the arrays sent back."""

    def __init__(self):
        super().__init__()
        self.shapes, self.sent = Counter(), 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("numpy", "cpu", "__array__", "tolist", "item", "__bool__"):
            self.shapes[tuple(args[0].shape)] += 1
        elif function is torch.tensor and np.size(args[0]):
            self.sent += 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("algo", "env"), CASES)
def test_the_host_reads_only_outcomes_and_only_when_an_update_may_be_due(algo, env):
    job = Composer().job(f"{words_for(algo, env, 200)} preset=none compile=false".split())
    with simulated_gpu(), set_up(make_plan(job.config)) as setup:
        source, stride = setup.source, 8 if algo in ("ppo", "a2c") or "every=8" in env else 1
        source.reset(0)
        with Crossings() as in_steps:
            for _ in range(8):
                source._advance()
        with Crossings() as in_a_stride:
            source.step()
            setup.learner.add()
        buffer = setup.learner.replay or setup.learner.rollout
        kinds = {name.split(".")[0]: type(x) for name, x in buffer.columns.arrays.items()}
    assert kinds["observation"] is kinds.get("action", kinds.get("raw_action")) is torch.Tensor
    assert in_steps.shapes == ({(): 8} if "Disabled" in env else {})  # whether to call `reset`
    assert not in_steps.sent
    assert source.steps == stride * ENVS
    assert in_a_stride.shapes[(stride * ENVS,)]
    assert all(len(shape) < 2 for shape in in_a_stride.shapes)


@pytest.mark.parametrize(("algo", "env"), CASES[:3])
def test_a_run_that_the_host_left_within_a_stride_goes_on_as_it_would_have(train, algo, env):
    whole = train(words_for(algo, env, 112))

    def stop(event):
        if event.step == 11 * ENVS:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(words_for(algo, env, 112), f"log.every={ENVS} out=part", callbacks=[stop])
    with simulated_gpu():
        resumed = rlcli.resume("part", quiet=True)
    assert_close_weights(resumed, whole)


@pytest.mark.parametrize(("algo", "env"), CASES)
@pytest.mark.slow(unless="(sac|dqn).*")
def test_it_learns_as_the_host_does_and_resumes_on_either(train, algo, env):
    whole = train(words_for(algo, env, 168))
    with simulated_gpu():
        part = train(words_for(algo, env, 56))
    rlcli.resume(part, steps=112, quiet=True)
    shutil.copytree(part, "crowded")
    for run, free_memory in (part, 2**40), ("crowded", 0):
        with simulated_gpu(free_memory):
            rlcli.resume(run, steps=168, quiet=True)
        assert_close_weights(run, whole)
        # Otherwise the host values time limits step by step, and the GPU a rollout's at once.
        if algo not in ("ppo", "a2c") or env == "env=tensor_envs:Ladder":
            assert same_weights(weights(run), weights(whole))


@pytest.mark.parametrize("more", ["", "env.wrappers=[tensor_envs.Unfused]"])
def test_a_bad_observation_is_named(train, more):
    words = words_for("ppo", f"env=tensor_envs:Ladder env.kwargs.flaw=beyond {more}", 200)
    problem = r"\(env \d\) at step \d+: observation.rung lies outside its space"
    with simulated_gpu(), pytest.raises(rlcli.RunError, match=problem):
        train(words)
