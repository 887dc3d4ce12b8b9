"""Naming an env, and what happens when it is missing, old or broken."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from space_envs import BRIEF, Sampler, maker_of

import rlcli
from rlcli.errors import RunError, UsageError


@pytest.mark.parametrize(
    ("typed", "recorded"),
    [
        ("pendulum", "Pendulum-v1"),
        ("CartPole-v0", "CartPole-v0"),
        ("Blackjack", "Blackjack-v1"),
        ("Pong", "ALE/Pong-v5"),
        ("PongNoFrameskip-v4", "PongNoFrameskip-v4"),
        ("space_envs:Counter", "space_envs:Counter"),
        ("space_envs:SpaceToys/Counter", "space_envs:SpaceToys/Counter-v1"),
    ],
)
def test_names_are_recorded_in_full(typed, recorded):
    importlib.import_module("ale_py")  # whose games include a Blackjack
    assert maker_of(typed).name == maker_of(recorded).name == recorded


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=Pendlum", "Did you mean Pendulum"),
        ("env=LunarLander-v2", "Did you mean LunarLander-v3"),
        ("env=HalfCheetah-v3", "no longer part of Gymnasium. Use HalfCheetah-v5"),
        ("env=nowhere:Env", "there is no module nowhere"),
        ("env=space_envs:Countr", "Did you mean Counter"),
        ("env=envs/mine.py:Env", "Name its module instead: env=envs.mine:Env"),
        ("env=maze.py", "env=maze:EnvClass"),
        ("env=maze.Walk", "Did you mean maze:Walk"),
        ("env=Pendulum env.kwargs.gg=1", "Did you mean env.kwargs.g"),
        ("env=Hopper env.kwargs.healthy_rewrd=1", "Did you mean env.kwargs.healthy_reward"),
        ("env=space_envs:Counter env.kwargs.truncate=1", "Did you mean env.kwargs.truncates"),
        ("env=space_envs:Faulty", "needs env.kwargs.fault=VALUE"),
        ("env=Pendulum env.wrappers=[space_envs.Dubled]", "cannot be imported"),
        ("env=Pendulum env.atari_preprocessing=true", "needs an Atari game"),
        ("env=Pendulum env.life_loss_ends=true", r'needs info\["lives"\]'),
    ],
)
def test_a_wrong_request_is_refused_before_anything_is_written(train, overrides, message):
    with pytest.raises(UsageError, match=message):
        train(BRIEF["a2c"], overrides)
    assert not Path("outputs").exists()


def test_an_error_inside_the_env_s_constructor_is_left_as_it_is(train):
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        train(BRIEF["a2c"], env=lambda: Sampler(colour=1))


@pytest.mark.parametrize(
    ("env", "module", "extra"),
    [
        ("HalfCheetah", "mujoco", "mujoco"),
        ("LunarLander", "Box2D", "box2d"),
        ("ALE/Pong-v5", "cv2", "atari"),
        ("ALE/NotYetRegistered-v5", "ale_py", "atari"),
        ("Pendulum env.vectorizer=envpool", "envpool", "envpool"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(train, monkeypatch, env, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"pip install .*\[{extra}\]"):
        train(BRIEF["a2c"], f"env={env}")


@pytest.mark.parametrize(
    ("env", "evidence"),
    [
        ("space_envs:NotAnEnv", "not a gymnasium.Env"),
        ("space_envs:SpaceToys/NotAnEnv-v1", "not a gymnasium.Env"),
        ("space_envs:OldReset", "reset does not return"),
        ("space_envs:SpaceToys/OldReset-v1", "reset does not return"),
        ("space_envs:BareReset", "reset does not return"),
        ("space_envs:OldStep", "step returns four values"),
        ("space_envs:SpaceToys/OldStep-v1", "step returns four values"),
        ("space_envs:OldStep env.vectorizer=async", "step returns four values"),
        ("legacy:Env", "it imports gym"),
    ],
)
def test_an_old_gym_env_is_told_what_to_change(train, monkeypatch, tmp_path, env, evidence):
    Path("legacy.py").write_text("import gym\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "gym", None)
    with pytest.raises(UsageError, match=rf"(?s){evidence}.*terminated, truncated, info"):
        train(BRIEF["a2c"], f"env={env}")


def test_a_registered_env_in_the_launch_folder_trains_and_evaluates(cli):
    Path("my_env.py").write_text(
        "import gymnasium, space_envs\n"
        "gymnasium.register('Mine-v0', space_envs.Endless, max_episode_steps=9)\n"
    )
    options = "env.max_episode_steps=4", "env.frame_stack=2", "out=run"
    cli("train", "env=my_env:Mine-v0", *BRIEF["ppo"].split(), *options)
    score = json.loads(cli("eval", "run", "episodes=2", "--json").stdout)
    assert (score["lengths"], score["cut_short"]) == ([4, 4], 0)


def test_wrappers_apply_in_order_and_make_env_matches(train):
    wrappers = "env.wrappers=[{_target_:space_envs.Doubled,offset:1},space_envs.Doubled]"
    env = train(BRIEF["a2c"], "env=space_envs:Toy", wrappers).make_env()
    assert [env.reset()[0], env.step(np.int64(0))[0]] == [2, 6]


def test_an_env_may_have_an_argument_that_gymnasium_s_make_has_too(train):
    run = train(BRIEF["a2c"], "env=space_envs:SpaceToys/OwnLimit-v1 env.kwargs.max_episode_steps=7")
    assert run.result["return_mean"] == 7


def test_making_a_mujoco_env_prints_nothing_and_leaves_no_file(capfd):
    maker_of("HalfCheetah")().close()
    assert capfd.readouterr() == ("", "")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("fault", "vectorizer", "problem"),
    [
        ("spoil", "sync", r"observation.place is not finite \(nan\)"),
        ("spoil", "async", r"observation.place is not finite \(nan\)"),
        ("shape", "sync", r"observation.place has shape \(2,\), not \(1,\)"),
        ("shape", "async", r"observation.place has shape \(2,\), not \(1,\)"),
        ("range", "sync", "observation.room lies outside its space"),
        ("missing", "sync", "observation.room cannot be read"),
        ("reward", "sync", r"reward is not finite \(inf\)"),
        ("no_option", "sync", "action_mask allows no action"),
        ("short_mask", "sync", "action_mask has 1 flags, not 2"),
        ("no_info", "sync", r"info is not a dict \(None\)"),
        ("no_mask", "sync", r'info\["action_mask"\] is missing'),
    ],
)
def test_a_bad_value_stops_the_run_and_the_checkpoint_is_sound(train, fault, vectorizer, problem):
    env = f"env=space_envs:Faulty env.kwargs.fault={fault} env.vectorizer={vectorizer}"
    with pytest.raises(RunError, match=rf"space_envs:Faulty \(env 0\) at step 500: {problem}"):
        train(BRIEF["a2c"], env, "steps=1000 algo.rollout_steps=100 checkpoint.every=400 out=run")
    assert all(np.isfinite(array).all() for array in rlcli.load("run").get_weights().values())
    assert rlcli.evaluate("run")["step"] == 400


def test_a_bad_value_stops_an_evaluation_too(train):
    run = train(BRIEF["a2c"], "env=space_envs:Faulty env.kwargs.fault=spoil")
    with pytest.raises(RunError, match=r"in evaluation: observation.place is not finite"):
        rlcli.evaluate(run, "env.kwargs.at=2")


def test_a_policy_is_not_evaluated_on_an_env_with_other_spaces(train):
    run = train(BRIEF["a2c"], "env=space_envs:Toy")
    assert rlcli.evaluate(run, env="space_envs:Lives")["return_mean"] == 30
    with pytest.raises(UsageError, match="does not fit space_envs:Lure"):
        rlcli.evaluate(run, env="space_envs:Lure")


@pytest.mark.parametrize(
    ("algo", "env", "preset"),
    [
        *((algo, "ALE/Breakout-v5", f"{algo}_Atari") for algo in ("ppo", "a2c", "iqn")),
        *((algo, "Walker2d", f"{algo}_MuJoCo") for algo in ("ppo", "sac", "td3")),
        ("iqn", "ALE/Breakout-v5", "general"),
    ],
)
@pytest.mark.slow
def test_family_presets_train(algo, env, preset):
    on_policy = algo in ("ppo", "a2c")
    brief = "algo.rollout_steps=4" if on_policy else "algo.warmup_steps=8 algo.buffer_size=512"
    small = "steps=16 env.num_envs=2 eval.episodes=1 eval.max_steps=5 threads=1 compile=false"
    run = rlcli.train(f"{brief} {small}".split(), algo=algo, env=env, preset=preset, quiet=True)
    assert run.result["updates"] > 0
    policy = rlcli.load(run)
    with run.make_env() as made:
        assert made.action_space.contains(policy.act(made.reset(seed=0)[0]))
    if env.startswith("ALE"):
        first = next(m for m in policy.agent.modules() if isinstance(m, torch.nn.Conv2d))
        assert (first.in_channels, run.config["env"]["clip_reward"]) == (4, True)
