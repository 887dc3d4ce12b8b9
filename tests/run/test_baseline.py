"""A baseline plays the policy's own episodes, and is compared with it pair by pair."""

import shutil
import sys
from pathlib import Path

import demo_envs
import numpy as np
import pytest
from run_tools import Command, assert_twins, curves, same_weights, small, weights
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout

import rlcli

LOTTERY = "env=demo_envs:Lottery steps=8 eval.episodes=6"


@pytest.fixture
def lottery():
    return rlcli.train(small("a2c", LOTTERY))


def test_luck_drops_out_of_the_difference(lottery):
    low = rlcli.evaluate(lottery, baseline="demo_envs:nothing")
    high = rlcli.evaluate(lottery, baseline=demo_envs.too_much, num_envs=4)
    assert np.std(low["returns"]) > 50
    # Three steps of 5, clipped to 2.
    assert np.subtract(high["baseline_returns"], low["baseline_returns"]) == pytest.approx(6)
    assert low["baseline_difference_ci95"] == pytest.approx([3, 3], abs=0.5)
    assert low["returns"] == rlcli.evaluate(lottery)["returns"]


def test_the_interval_is_that_of_a_paired_t_test(lottery):
    score = rlcli.evaluate(lottery, baseline="random")
    test = stats.ttest_rel(score["returns"], score["baseline_returns"])
    assert score["baseline_difference_ci95"] == pytest.approx(test.confidence_interval(0.95))
    assert score["baseline_difference"] == pytest.approx(np.mean(test.confidence_interval()))
    again = rlcli.evaluate(lottery, baseline="random", num_envs=4)
    assert again["baseline_returns"] == score["baseline_returns"]


def test_a_run_ties_with_itself():
    run = rlcli.train(small("ppo", "env=Pendulum encoder=gru env.frame_stack=2 steps=12"))
    score = rlcli.evaluate(run, baseline=run.path, episodes=3, num_envs=2, max_steps=9)
    assert score["baseline_returns"] == score["returns"]
    assert score["baseline"] == str(run.path.absolute() / "checkpoints/12")


def test_masks_reach_functions_and_bind_random_actions():
    run = rlcli.train(small("a2c", "env=demo_envs:Doors steps=4"))
    means = [
        rlcli.evaluate(run, baseline=name, episodes=60)["baseline_return"] / 8
        for name in ("random", "demo_envs:last_door")
    ]
    assert means == pytest.approx([2.5, 10 / 3], abs=0.15)  # the larger of two of 1 to 4
    with pytest.raises(rlcli.UsageError, match=r"returned 5.*out of range"):
        rlcli.evaluate(run, baseline="demo_envs:fifth_door")


@pytest.mark.parametrize("baseline", ["random", "demo_envs:lean"])
def test_a_batched_simulator_has_baselines_too(baseline):
    words = f"env=rlcli/CartPole-v1 env.num_envs=2 steps=8 baseline={baseline} eval.max_steps=60"
    result = rlcli.train(small("a2c", words, "eval.episodes=5 eval.num_envs=3")).result
    assert (result["baseline_return"] == 60) == (baseline != "random")


def test_training_learns_the_same_and_resumes_exactly():
    words = small("sac", "env=Pendulum eval.every=32 eval.max_steps=5 env.max_episode_steps=9")
    plain = rlcli.train(words)
    whole = rlcli.train(words, baseline=plain.path)
    assert same_weights(weights(whole), weights(plain))
    logged = curves(whole)
    assert [step for step, _ in logged["eval/baseline_return"]] == [32, 64, 96]
    assert logged["eval/baseline_difference"][-1] == (96, 0)

    def interrupt(event):
        if event.step == 60:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rlcli.train(words, baseline=plain.path, out="stopped", callbacks=[interrupt])
    assert_twins(rlcli.resume("stopped"), whole)


def test_the_commands_show_it():
    words = small("a2c", LOTTERY, "steps=16 eval.every=8 baseline=demo_envs:nothing out=run")
    assert "the policy is better" in Command("train", *words).ends(0)
    assert "the policy is worse" in Command("eval", "run", "baseline=demo_envs:too_much").ends(0)
    expected = curves("run")["eval/baseline_return"][0][1]
    (env,) = rlcli.report("run", out="page.html")["envs"]
    assert env["baselines"] == {"demo_envs:nothing": pytest.approx(expected)}
    assert 'class="baseline"' in Path("page.html").read_text()
    (event,) = EventAccumulator("run").Reload().Tensors("custom_scalars__config__")
    (chart,) = Layout.FromString(event.tensor_proto.string_val[0]).category[0].chart
    assert chart.multiline.tag == ["^eval/return$", "^eval/baseline_return$"]


@pytest.mark.parametrize(
    ("baseline", "problem"),
    [
        ("demo_envs:not_a_number", "not finite"),
        ("demo_envs:two_numbers", "no action in Box"),
        ("demo_envs:two_arguments", "cannot be called with one observation"),
        ("demo_envs:absent", "cannot be imported"),
        ("demo_envs.nothing", "a run, random or module:function"),
    ],
)
def test_a_wrong_baseline_is_refused_before_training(baseline, problem):
    with pytest.raises(rlcli.UsageError, match=problem):
        rlcli.train(small("a2c", LOTTERY, f"baseline={baseline} out=run"))
    assert not Path("run/checkpoints").exists()


def test_a_run_with_other_spaces_is_refused(lottery):
    with pytest.raises(rlcli.UsageError, match="does not fit"):
        rlcli.train(small("a2c", "env=CartPole"), baseline=lottery.path)


def test_a_function_is_fingerprinted_and_needs_trust(tmp_path, monkeypatch):
    Path("own_rule.py").write_text("def act(obs):\n    return 0\n")
    run = rlcli.train(small("a2c", "env=CartPole steps=4 baseline=own_rule:act out=run"))
    assert '"own_rule"' in (run.path / "origin.json").read_text()
    del sys.modules["own_rule"]
    shutil.rmtree(tmp_path / ".data")  # now it is someone else's
    with pytest.raises(rlcli.UsageError, match=r"own_rule:act.*trust=true"):
        rlcli.resume("run", steps=8)
    assert "own_rule" not in sys.modules
    assert "baseline_return" in rlcli.resume("run", steps=8, trust=True).result
