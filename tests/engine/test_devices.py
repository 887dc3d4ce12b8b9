"""Choosing a device, and keeping every tensor on it."""

import numpy as np
import pytest
import torch
from device_cases import CASES, OFF_POLICY, each_algorithm, plan_for
from run_tools import assert_close_weights, weights
from simulated_gpu import simulated_gpu

import rlcli
from rlcli.console import say
from rlcli.engine import internals
from rlcli.engine.device import computing
from rlcli.engine.nested import leaves, map_leaves
from rlcli.run.auto import choose_compile, choose_device
from rlcli.run.setup import set_up


@pytest.mark.parametrize(
    ("wanted", "gpus", "work", "expected"),
    [
        ("auto", 0, 10**9, "cpu"),
        ("auto", 2, 10**9, "cuda:0"),
        ("auto", 2, 10**3, "cpu"),
        ("cpu", 2, 10**9, "cpu"),
        ("cuda", 1, 0, "cuda:0"),
        ("cuda:1", 2, 0, "cuda:1"),
        (1, 2, 0, "cuda:1"),
    ],
)
def test_the_device_follows_the_setting_and_the_work(monkeypatch, wanted, gpus, work, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert choose_device(wanted, work) == torch.device(expected)


@pytest.mark.parametrize(
    ("settings", "threads"),
    [
        ("algo=sac env=Pendulum", 8),
        ("algo=sac env=Pendulum algo.hidden=[32,32]", 1),
        ("algo=sac env=Pendulum algo.hidden=[128,128]", 2),
        ("algo=sac env=Pendulum algo.hidden=[128,128] compile=false", 1),
        ("algo=sac env=Pendulum algo.hidden=[128,128] steps=100", 1),  # too short to compile
        ("algo=sac env=Pendulum algo.hidden=[128,128] threads=3", 3),
        ("algo=sac env=Pendulum algo.hidden=[128,128] env.vectorizer=async", 1),
        ("algo=sac env=Pendulum compile=false", 8),
        ("algo=iqn env=CartPole algo.fractions=8", 2),
        ("algo=iqn env=CartPole algo.fractions=1", 1),
        ("algo=ppo env=CartPole algo.hidden=[128,128] algo.batch_size=512", 2),
        ("algo=ppo env=CartPole algo.hidden=[256,256] algo.batch_size=512", 8),
        ("algo=ppo env=CartPole algo.hidden=[256,256] algo.batch_size=512 encoder=lstm", 2),
    ],
)
def test_threads_go_to_large_matmuls_alone(monkeypatch, settings, threads):
    monkeypatch.setattr("rlcli.machine.cores", lambda: 64)
    with set_up(plan_for(settings, "device=cpu")) as setup:
        assert setup.settled["threads"] == torch.get_num_threads() == threads


def test_windows_runs_eagerly_and_calls_no_c_library(monkeypatch, capsys):
    cpu = torch.device("cpu")
    say("")  # imports what notices need while this is still Linux
    with monkeypatch.context() as windows:
        windows.setattr("platform.libc_ver", lambda: ("", ""))
        windows.setattr("ctypes.CDLL", None)
        windows.setattr("sys.platform", "win32")
        with computing(cpu, 2):
            assert torch.get_num_threads() == 2
        assert not choose_compile(True, torch.nn.Linear(1, 1), cpu, updates=10**6, acts=10**6)
    assert "Windows" in capsys.readouterr().err


def test_a_missing_gpu_is_refused(cli):
    assert "device=auto" in cli("train", "env=CartPole", "device=cuda:99", status=2).stderr


@each_algorithm
def test_steps_keep_to_the_agents_device(settings, monkeypatch):
    """Meta tensors refuse to mix with others or to give their values, much as a capture does."""
    meta = torch.device("meta")
    # Keeps each parameter the same object, as a move to a GPU does.
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    with set_up(plan_for(settings, "device=cpu")) as setup:
        learner = setup.learner
        columns = (getattr(learner, "replay", None) or learner.rollout).columns.tensors
        columns.update({name: tensor.to(meta) for name, tensor in columns.items()})
        setup.plan.agent.to_empty(device=meta)
        for step in learner.backend.steps:
            inputs = map_leaves(torch.Tensor, lambda tensor: tensor.to(meta), step.inputs)
            assert {x.device for x in leaves(torch.Tensor, step.function(*inputs))} == {meta}


def test_running_out_of_memory_is_explained(train):
    def exhaust(event):
        raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(rlcli.RunError, match="cpu ran out of memory"):
        train(CASES["a2c"], "steps=40", callbacks=[exhaust])


@each_algorithm
@pytest.mark.parametrize("free_memory", [2**40, 0], ids=["roomy", "full"])
@pytest.mark.slow(unless=".*(sac|ppo).*")
def test_a_simulated_gpu_learns_exactly_as_the_cpu_does(train, settings, free_memory):
    """Its checkpoint resumes on the CPU and back, with a replay buffer that wraps."""
    wrapping = "algo.buffer_size=40" if OFF_POLICY in settings else ""
    words = settings, wrapping, "env.num_envs=2 env.max_episode_steps=13 device=cpu"
    with simulated_gpu(free_memory):
        run = train(*words, "steps=64")
    run = rlcli.resume(run, steps=96, quiet=True)
    with simulated_gpu(free_memory):
        run = rlcli.resume(run, steps=160, quiet=True)
    expected = train(*words, "steps=64")
    for steps in 96, 160:
        expected = rlcli.resume(expected, steps=steps, quiet=True)
    np.testing.assert_equal(weights(run), weights(expected))


def fail(*arguments):
    raise RuntimeError("no such kernel\nand a long explanation")


@pytest.mark.parametrize(
    ("fuse", "capture", "notice", "backend"),
    [
        (fail, None, "Running without fused kernels: no such kernel", "cuda-graph"),
        (lambda *_: lambda: None, None, "without fused kernels: a compiled step dis", "cuda-graph"),
        (fail, fail, "Running eagerly: compiling failed: no such kernel", "eager"),
        (fail, lambda job: lambda: None, "Running eagerly: a compiled step disagreed", "eager"),
    ],
    ids=["fusing fails", "fused kernels disagree", "capture fails", "the graph disagrees"],
)
def test_a_failure_on_the_gpu_costs_only_speed(
    train, capsys, monkeypatch, fuse, capture, notice, backend
):
    monkeypatch.setattr(internals, "fuse", fuse)
    words = [*CASES["sac"].split(), "preset=none", "steps=50", "eval.episodes=1"]
    with simulated_gpu(**({"capture": capture} if capture else {})):
        run = rlcli.train(words, compile=True, device="cpu")
    assert notice in capsys.readouterr().err
    assert run.result["backend"] == backend
    np.testing.assert_equal(weights(run), weights(train(*words, device="cpu")))


@pytest.mark.slow
def test_fused_kernels_stand_in_on_a_simulated_card(train, capsys, monkeypatch, build_cache):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(build_cache / "inductor"))
    words = [*CASES["sac"].split(), "preset=none", "steps=50", "eval.episodes=1"]
    with simulated_gpu():
        run = rlcli.train(words, compile=True, device="cpu")
    assert "Running" not in capsys.readouterr().err
    assert run.result["backend"] == "cuda-graph"
    assert_close_weights(run, train(*words, device="cpu"))
