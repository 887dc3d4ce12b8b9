"""What logs and evaluations count as an episode, and where its randomness comes from."""

import json
from functools import partial

import numpy as np
import pytest
from space_envs import BRIEF, Dice
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlcli
from rlcli.errors import RunError
from rlcli.loop.episodes import Episodes, summarize


def curve(run, tag):
    return [event.value for event in EventAccumulator(str(run.path)).Reload().Scalars(tag)]


@pytest.mark.parametrize("algo", ["ppo", "iqn"])
def test_three_lives_are_one_episode_with_its_raw_score(train, algo):
    learn = {
        "ppo": "algo.rollout_steps=12 algo.epochs=4 algo.gae_lambda=1",
        "iqn": "algo.warmup_steps=48 algo.tau=0.2",
    }
    game = "env=space_envs:Lives env.clip_reward=true env.life_loss_ends=true env.num_envs=4"
    run = train(f"algo={algo} steps=960 algo.hidden=[32,32] algo.lr=1e-2", learn[algo], game)
    assert set(curve(run, "train/return")) == {30} == {run.result["return_mean"]}
    assert set(curve(run, "train/length")) == {6} == set(rlcli.evaluate(run)["lengths"])

    # What is learned is one life's clipped reward: neither 10 nor 3.
    policy = rlcli.load(run)
    value = policy.value([0]) if algo == "ppo" else policy.quantiles([0], [0.5]).mean()
    assert value == pytest.approx(1, abs=0.3)


def draws(train, *overrides):
    """A run on `Dice`, and every random number that any of its envs saw."""
    log = []
    run = train(BRIEF["ppo"], "steps=96 env.num_envs=4", *overrides, env=partial(Dice, log))
    return run, np.array(log[1:]).ravel()  # the first comes from the look at its spaces


def test_no_random_stream_is_shared_between_runs_envs_or_evaluation(train):
    first, again, second = (draws(train, f"seed={seed} eval.episodes=4")[1] for seed in (0, 0, 1))
    assert (first == again).all()
    assert len({*first, *second}) == len(first) + len(second)


def test_evaluation_does_not_change_training(train):
    plain, _ = draws(train)
    evaluated, _ = draws(train, "eval.every=20 eval.deterministic=false")
    assert len(curve(evaluated, "eval/return")) > 3
    np.testing.assert_equal(rlcli.load(plain).get_weights(), rlcli.load(evaluated).get_weights())


def test_parallel_evaluation_does_not_favour_short_episodes(train):
    run = train(BRIEF["a2c"], "env=space_envs:Uneven")
    one, some, all_at_once = (rlcli.evaluate(run, episodes=100, num_envs=n) for n in (1, 64, 100))
    assert one["lengths"] == some["lengths"] == all_at_once["lengths"]
    assert one["return_mean"] == pytest.approx(5, abs=1)


def test_a_box2d_episode_does_not_depend_on_those_before_it(train):
    run = train(BRIEF["a2c"], "env=BipedalWalker env.max_episode_steps=80")
    env, seen = run.make_env(), []
    for seed in 0, 1, 2, 0:
        env.reset(seed=seed)
        env.action_space.seed(seed)
        seen.append([env.step(env.action_space.sample())[1] for _ in range(80)])
    assert seen[0] == seen[3]


def test_an_episode_that_never_ends_is_cut_short_and_said_to_be(cli, train):
    run = train(BRIEF["a2c"], "env=space_envs:Endless")
    assert (run.result["return_mean"], run.result["eval_cut_short"]) == (10_000, 1)
    done = cli("eval", run.path, "max_steps=7", "--json")
    assert "cut short" in done.stderr
    score = json.loads(done.stdout)
    assert (score["lengths"], score["cut_short"], score["info"]) == ([7], 1, {"is_success": 0})


@pytest.mark.parametrize("vectorizer", ["sync", "async"])
def test_chosen_info_values_are_logged_and_reported(train, vectorizer):
    keys = "env.info_keys=[is_success,height,absent]"
    run = train(BRIEF["a2c"], f"env=space_envs:Counter env.vectorizer={vectorizer}", keys)
    for tag, value in ("is_success", 1), ("height", 2.5):
        assert curve(run, f"train/{tag}") == curve(run, f"eval/{tag}") == [value]
    assert rlcli.evaluate(run)["info"] == run.result["info"] == {"is_success": 1, "height": 2.5}


def test_an_info_value_that_is_no_number_is_named(train):
    with pytest.raises(RunError, match=r'info\["name"\] is not a number'):
        train(BRIEF["a2c"], "env=space_envs:Counter env.info_keys=[name]")


def test_unlogged_episodes_are_restored_from_any_release_and_with_other_keys():
    before = Episodes(["won", "height"])
    before.load([(1.5, 3, {"won": 1.0}), (2.5, 5, {"height": 4.0, "dropped": 0.0})])
    before.add(np.array([5.0]), np.array([1]), np.array([[0.0, np.inf]]))
    assert summarize(before, "") == {"won": 0.5, "height": 4, "return": 3, "length": 3}
    after = Episodes(["new", "won"])
    after.load(before.take().named())
    assert list(after) == [(1.5, 3, {"won": 1}), (2.5, 5, {}), (5, 1, {"won": 0})]
    assert (len(before), summarize(before, "")) == (0, {})
