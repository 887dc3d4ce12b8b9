"""`rlcli eval`, on envs whose returns are known."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from results_parts import Lottery
from scipy import stats

import rlcli
from rlcli.cli.main import main

LOTTERY = "algo=a2c env=results_parts:Lottery steps=20"


def test_episodes_follow_the_seed_and_not_the_number_of_envs(train):
    run = train(LOTTERY)
    alone, together = (rlcli.evaluate(run, episodes=40, num_envs=count) for count in (1, 16))
    assert alone == together
    assert alone["returns"] == alone["lengths"]
    assert alone["info"] == {"is_success": alone["lengths"].count(1) / 40}
    assert rlcli.evaluate(run, episodes=10)["returns"] == alone["returns"][:10]
    assert rlcli.evaluate(run, episodes=40, seed=1)["returns"] != alone["returns"]


def test_short_episodes_are_not_favoured_and_the_interval_is_students(train):
    score = rlcli.evaluate(train(LOTTERY), episodes=400, num_envs=200)
    assert score["return_mean"] == pytest.approx(15.5, abs=2.5)  # the first 400 to end give 1.0
    expected = stats.ttest_1samp(score["returns"], 0).confidence_interval(0.95)
    assert score["return_ci95"] == pytest.approx(list(expected))


def test_sampled_actions_repeat_by_seed(train):
    run = train("algo=a2c env=CartPole steps=20")
    first, again = (rlcli.evaluate(run, episodes=5, deterministic=False) for _ in range(2))
    assert first == again
    assert first["returns"] != rlcli.evaluate(run, episodes=5)["returns"]


def test_env_overrides(train):
    run = train(f"{LOTTERY} env.kwargs.length=4 eval.env.kwargs.pay=2")
    assert rlcli.evaluate(run)["returns"] == [8]
    assert rlcli.evaluate(run)["return_ci95"] is None
    assert rlcli.evaluate(run, "env.kwargs.pay=3")["returns"] == [12]
    assert rlcli.evaluate(run, "env.max_episode_steps=3")["returns"] == [6]
    cut = rlcli.evaluate(run, max_steps=2)
    assert (cut["returns"], cut["cut_short"]) == ([4], 1)
    assert rlcli.evaluate(run, env="results_parts:Blank")["env"] == "results_parts:Blank"
    other = rlcli.evaluate(run, env=lambda **kwargs: Lottery(pay=5, length=1))
    assert (other["env"], other["returns"]) == ("<factory lambda>", [5])


def test_a_run_from_a_factory_keeps_its_own_evaluation_env(train):
    settings = "algo=a2c steps=20 eval.env.id=results_parts:Lottery eval.env.kwargs.length=2"
    run = train(settings, env=lambda **kwargs: Lottery(length=7))
    assert rlcli.evaluate(run)["returns"] == [run.result["return_mean"]] == [2]


def test_a_named_env_is_never_passed_over_for_a_factory(train):
    named, factory = "env=results_parts:Lottery", lambda **kwargs: Lottery(length=7)
    run = train("algo=a2c steps=20", env=factory)
    assert rlcli.evaluate(run, named)["env"] == "results_parts:Lottery"
    longer = rlcli.resume(run, env="results_parts:Lottery", steps=40)
    assert (longer.config["env"]["id"], longer.factory) == ("results_parts:Lottery", None)
    for call in (
        partial(train, "algo=a2c"),
        partial(rlcli.evaluate, run),
        partial(rlcli.resume, run),
    ):
        with pytest.raises(rlcli.UsageError, match="env is given twice"):
            call(named, env=factory)


def test_an_env_in_place_of_its_factory_is_explained(train):
    with pytest.raises(rlcli.UsageError, match="env=lambda"):
        train("algo=a2c", env=Lottery())


@pytest.mark.slow
def test_choosing_a_checkpoint(train):
    run = train(f"{LOTTERY} eval.every=5 checkpoint.every=10 env.kwargs.length=1")
    steps = [rlcli.evaluate(run, checkpoint=which)["step"] for which in ("latest", 10, "best")]
    assert steps == [20, 10, 5]
    assert rlcli.evaluate(shutil.copytree(run.path / "checkpoints/10", "copy"))["step"] == 10


def test_many_checkpoints_print_json_and_nothing_else(train, cli):
    run = train(f"{LOTTERY} checkpoint.every=10", out="a=b é")
    words = "episodes=3", "env.kwargs.noisy=true", "env.kwargs.length=2", "--json"
    done = cli("eval", run.path / "checkpoints/10", run.path, *words)
    scores = json.loads(done.stdout)
    assert [(score["step"], score["returns"]) for score in scores] == [(10, [2] * 3), (20, [2] * 3)]
    assert "from Python" in done.stderr
    assert "from C" in done.stderr


def test_small_returns_keep_their_digits(train, cli):
    run = train(f"{LOTTERY} env.kwargs.length=1 env.kwargs.pay=0.0125")
    line = cli("eval", run.path, "episodes=2").stdout
    assert "return 0.0125 (95% interval 0.0125 to 0.0125) over 2 episodes" in line


def test_render_human_shows_every_step(train, capsys):
    score = rlcli.evaluate(train(LOTTERY), episodes=3, render="human")
    assert capsys.readouterr().out.count("shown") == np.sum(score["lengths"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("episode=5", "Did you mean episodes?"),
        ("episodes=0", "episodes=0 is not valid"),
        ("checkpoint=7", "no checkpoint 7"),
        ("cvar=0.5", "applies to iqn"),
        ("env=CartPole", "does not fit"),
        ("env.kwargs.pey=1", "Did you mean env.kwargs.pay?"),
        ("render=humane", "human"),
        ("out=clip.mp4", "needs video=true"),
        ("video=true out=clip.avi", "ends in .mp4"),
        ("render=human num_envs=2", "one episode at a time"),
    ],
)
def test_bad_settings(train, setting, message):
    with pytest.raises(rlcli.UsageError) as refusal:
        rlcli.evaluate(train(LOTTERY), setting.split())
    assert message in str(refusal.value)


def test_every_path_is_checked_before_any_is_played(train, tmp_path, capsys):
    run = train(LOTTERY)
    assert main(["eval", str(run.path), str(tmp_path)]) == 2
    assert main(["eval", str(run.path), str(run.path), "video=true", "out=one.mp4"]) == 2
    assert capsys.readouterr().out == ""


def test_copies_with_unequal_episodes_play_equal_shares(train):
    """The first 10 episodes to end would have a mean length of 1."""
    run, lengths = train(LOTTERY), iter([1, 1, 100])  # the first copy is only probed
    score = rlcli.evaluate(run, episodes=10, num_envs=2, env=lambda: Lottery(length=next(lengths)))
    assert np.mean(score["lengths"]) == 50.5
