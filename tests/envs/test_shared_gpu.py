"""A simulator on the networks' GPU keeps its observations and actions there."""

import shutil
from collections import Counter

import pytest
import torch
from run_tools import same_weights, weights
from simulated_gpu import simulated_gpu
from space_envs import BRIEF
from torch.overrides import TorchFunctionMode

import rlcli
from rlcli.config.composer import Composer
from rlcli.loop.stop import StopRequest
from rlcli.run.setup import make_plan, set_up

ENVS = 7
FIELD = "env=vector_envs:Field env.kwargs.kind=torch"
COMMON = f"env.num_envs={ENVS} env.frame_stack=3 env.normalize_obs=true env.normalize_reward=true"
CASES = [
    ("ppo", f"{FIELD} env.kwargs.mode=SameStep encoder=gru"),
    ("a2c", f"{FIELD} env.kwargs.mode=Disabled"),
    ("sac", f"{FIELD} env.kwargs.mode=NextStep"),
    ("td3", "env=vector_envs:Field env.kwargs.kind=dlpack"),
    ("ppo", "env=tensor_envs:Ladder env.wrappers=[tensor_envs.Unfused]"),
    ("ppo", "env=tensor_envs:Ladder"),
    ("dqn", "env=tensor_envs:Ladder algo.prioritized=true algo.priority_beta=1"),
]


def words_for(algo, env, steps):
    return f"{BRIEF[algo].replace('steps=16', f'steps={steps}', 1)} {COMMON} {env}"


class Crossings(TorchFunctionMode):
    """Notes the shape of each tensor that is read on the host. The simulator's own reads pass."""

    def __init__(self):
        super().__init__()
        self.shapes = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("numpy", "cpu", "__array__", "tolist", "item", "__bool__"):
            self.shapes[tuple(args[0].shape)] += 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("algo", "env"), CASES)
def test_nothing_but_a_number_for_each_env_is_read_on_the_host(algo, env):
    job = Composer().job(f"{words_for(algo, env, 200)} preset=none compile=false".split())
    with simulated_gpu(), set_up(make_plan(job.config)) as setup, Crossings() as crossings:
        setup.source.reset(0)
        for _ in range(7):
            setup.learner.learn(StopRequest())
            setup.source.step()
            setup.learner.add()
        buffer = setup.learner.replay or setup.learner.rollout
        kinds = {name.split(".")[0]: type(x) for name, x in buffer.columns.arrays.items()}
    assert kinds["observation"] is kinds.get("action", kinds.get("raw_action")) is torch.Tensor
    assert crossings.shapes
    assert {shape for shape in crossings.shapes if len(shape) > 1} <= {(8, ENVS)}  # the values


def test_a_tensor_env_s_whole_rollout_is_played_before_the_host_reads_any_of_it():
    job = Composer().job(f"{words_for(*CASES[5], 200)} preset=none compile=false".split())
    with simulated_gpu(), set_up(make_plan(job.config)) as setup:
        setup.source.reset(0)
        with Crossings() as crossings:
            setup.source.step()
    assert setup.source.steps == 8 * ENVS
    assert {*crossings.shapes} == {(8 * ENVS,), (8,)}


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
        assert same_weights(weights(run), weights(whole))


@pytest.mark.parametrize("more", ["", "env.wrappers=[tensor_envs.Unfused]"])
def test_a_bad_observation_is_named(train, more):
    words = words_for("ppo", f"env=tensor_envs:Ladder env.kwargs.flaw=beyond {more}", 200)
    problem = r"\(env \d\) at step \d+: observation.rung lies outside its space"
    with simulated_gpu(), pytest.raises(rlcli.RunError, match=problem):
        train(words)
