import gc
import json
import weakref
from pathlib import Path

import engine_parts
import numpy as np
import pytest
import torch
from run_tools import assert_close_weights, weights
from torch import nn

import rlcli
from rlcli.engine.backend import Backend
from rlcli.engine.cpu import cache, compiler
from rlcli.engine.cpu.governor import Governor
from rlcli.engine.step import Compiled

SMALL_SAC = "algo=sac env=Pendulum algo.hidden=[16] algo.batch_size=8 algo.warmup_steps=10 steps=20"
SMALL_A2C = "algo=a2c env=CartPole algo.hidden=[16] algo.rollout_steps=5 steps=40"
MAIN_JOB = ["train", "algo=sac", "env=Pendulum", "steps=600", "compile=true", "eval.episodes=1"]


def assert_same_weights(first, second):
    np.testing.assert_equal(weights(first), weights(second))


@pytest.mark.parametrize(
    "settings",
    [
        "algo=sac env=Pendulum preset=auto algo.warmup_steps=30 steps=52",
        "algo=td3 env=Pendulum algo.hidden=[256,64] algo.batch_size=128 algo.warmup_steps=30 "
        "algo.n_step=3 env.frame_stack=2 algo.optimizer=adamw head.smoothing=0.5 steps=40",
        "algo=iqn env=Taxi algo.hidden=[16] algo.warmup_steps=30 algo.prioritized=true "
        "algo.munchausen=0.9 algo.double=true head.dueling=true algo.optimizer=sgd steps=70",
        "algo=ppo env=Pendulum algo.hidden=[16] encoder=gru algo.sequence_length=3 algo.epochs=2 "
        "algo.rollout_steps=20 algo.batch_size=9 env.normalize_obs=true steps=40",
        SMALL_A2C + " encoder.preprocessor={_target_:engine_parts.Regularized}",
        "algo=tqc env=Pendulum preset=general algo.hidden=[16,32] algo.residual=true "
        "algo.batch_size=8 algo.warmup_steps=30 algo.policy_delay=1 steps=50",
    ],
    ids=["sac", "td3", "iqn", "ppo", "a2c with dropout and batch norm", "general tqc"],
)
@pytest.mark.slow(unless="sac")
def test_compiled_and_eager_training_agree(train, settings):
    compiled, eager = train(settings, compile=True), train(settings)
    assert (compiled.result["backend"], eager.result["backend"]) == ("compiled", "eager")
    assert compiled.result["updates"] == eager.result["updates"] >= 8
    assert_close_weights(compiled, eager)


@pytest.mark.slow
def test_a_cold_a_warm_and_a_damaged_cache_give_the_same_weights(cli, monkeypatch, build_cache):
    def run(folder):
        notices = cli(*MAIN_JOB, f"out={folder}").stderr
        assert json.loads(Path(folder, "result.json").read_text())["backend"] == "compiled"
        return notices

    run("first")
    assert "Compiling" not in run("warm")

    libraries = [*build_cache.glob("steps/*/*.so")]
    for library in libraries:
        copy = Path("cache", library.relative_to(build_cache))
        copy.parent.mkdir(parents=True)
        copy.write_bytes(library.read_bytes()[:4096])
    monkeypatch.setenv("RLCLI_CACHE_DIR", str(Path("cache").resolve()))
    assert "Compiling" in run("cold")
    assert_same_weights("first", "warm")
    assert_same_weights("cold", "warm")


@pytest.fixture
def cache_keys(train, monkeypatch):
    """The builds that a run would look for."""

    def keys(*settings):
        found = []

        def look(traced, threads):
            traces = [trace for trace, _ in traced]
            found.extend(cache.entries_for(traces, threads, compiler.find_compiler()))
            raise RuntimeError("only looking")

        monkeypatch.setattr(compiler, "compile_traces", look)
        train(*settings, compile=True)
        assert found
        return found

    return keys


def test_numbers_that_sweeps_change_need_no_new_build(cache_keys):
    numbers = "algo.lr=0.1 algo.gamma=0.5 seed=7 algo.lr_schedule=cosine steps=30"
    assert cache_keys(SMALL_SAC) == cache_keys(
        SMALL_SAC, numbers, "algo.tau=0.3 algo.temperature=2"
    )
    ppo = "algo=ppo env=CartPole algo.rollout_steps=16 steps=16"
    clipping = "algo.clip_range=0.1 algo.entropy_weight=0.1 algo.epochs=2 algo.max_grad_norm=9"
    assert cache_keys(ppo) == cache_keys(ppo, numbers, clipping)


@pytest.mark.parametrize(
    "change",
    [
        "algo.activation=tanh",
        "algo.hidden=[17]",
        "algo.batch_size=9",
        "algo.n_step=2",
        "algo.optimizer_eps=1e-3",
        "algo.optimizer_options.betas=[0.8,0.9]",
        "algo.critic_layer_norm=true",
        "head.init_log_std=-1",
        "head.squash=false",
        "threads=2",
    ],
)
def test_a_baked_in_setting_gets_its_own_build(cache_keys, change):
    assert cache_keys(SMALL_SAC)[-1] != cache_keys(SMALL_SAC, change)[-1]


def with_preprocessor(name):
    return f"{SMALL_A2C} encoder.preprocessor={{_target_:{name}}}"


def test_an_edited_network_gets_its_own_builds(cache_keys, monkeypatch):
    before = cache_keys(with_preprocessor("engine_parts.Scaled"))
    assert before == cache_keys(with_preprocessor("engine_parts.Scaled"))
    monkeypatch.setattr(engine_parts.Scaled, "factor", 3.0)
    assert set(before).isdisjoint(cache_keys(with_preprocessor("engine_parts.Scaled")))


def train_aloud(*settings):
    words = " ".join(settings).split()
    return rlcli.train(words, "preset=none", "eval.episodes=1")


@pytest.mark.parametrize(
    ("module", "compile_setting", "reason"),
    [
        ("Counter", "true", "two traces of it differ"),
        ("NumPyNoise", "true", "two traces of it differ"),
        ("ReadsValue", "true", "reads a tensor's value"),
        ("Scaled", "auto", "pass compile=true"),
    ],
)
def test_a_module_that_may_keep_python_state_runs_eagerly(capsys, module, compile_setting, reason):
    run = train_aloud(with_preprocessor(f"engine_parts.{module}"), f"compile={compile_setting}")
    (notice,) = [line for line in capsys.readouterr().err.splitlines() if "eagerly" in line]
    assert run.result["backend"] == "eager"
    assert module in notice
    assert reason in notice


@pytest.mark.parametrize(
    ("compiler", "reason"), [("no-such-compiler", "no C++ compiler"), ("false", "build.log")]
)
@pytest.mark.slow(unless="no-such.*")
def test_without_a_working_compiler_the_run_is_the_eager_one(
    train, capsys, monkeypatch, compiler, reason
):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("RLCLI_CACHE_DIR", str(Path("cache").resolve()))
    run = train_aloud(SMALL_SAC, "compile=true")
    assert reason in capsys.readouterr().err
    assert run.result["backend"] == "eager"
    assert_same_weights(run, train(SMALL_SAC))


def test_a_cache_that_cannot_be_written_costs_only_speed(train, capsys, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("RLCLI_CACHE_DIR", "file/cache")
    run = train_aloud(SMALL_SAC, "compile=true")
    assert run.result["backend"] == "eager"
    assert "Running eagerly" in capsys.readouterr().err
    assert_same_weights(run, train(SMALL_SAC))


def test_auto_decides_by_the_length_of_the_run_alone(train, monkeypatch):
    asked = []
    monkeypatch.setattr("rlcli.engine.backend.Backend.accelerate", lambda self: asked.append(self))
    stop = [lambda event: event.stop()]
    never = "algo.warmup_steps=10000"
    for length, expected in [
        ("steps=186", False),  # 176 updates, and acting counts as 23.25 more
        ("steps=187", True),
        (f"steps=3200 env.num_envs=2 {never}", False),
        (f"steps=3202 env.num_envs=2 {never}", True),
    ]:
        asked.clear()
        run = train(SMALL_SAC, length, "log.every=5", compile="auto", callbacks=stop)
        assert run.config["compile"] is expected
        assert bool(asked) is expected


def test_closing_a_backend_frees_what_its_steps_hold_without_the_garbage_collector():
    def start():
        backend, buffer = Backend(nn.Linear(1, 1), torch.device("cpu")), torch.zeros(3)
        step = backend.step(lambda: ({"x": buffer + 1},))
        step.accelerate(Compiled(Governor(step.compute, lambda threaded: None)))
        step()
        return backend, weakref.ref(buffer)

    gc.disable()
    try:
        backend, buffer = start()
        assert buffer() is not None
        backend.close()
        assert buffer() is None
    finally:
        gc.enable()
