"""Vector envs give the transitions that single envs would, however they reset."""

import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from run_tools import Command, curves, read_json, same_weights, weights
from space_envs import BRIEF
from vector_envs import Diarists, Field

import rlcli
from rlcli.buffers.replay import OPEN, Transitions
from rlcli.config.composer import Composer
from rlcli.errors import RunError, UsageError
from rlcli.loop.episodes import summarize
from rlcli.run.setup import make_plan, set_up

MODES = ["NextStep", "SameStep", "Disabled"]
FIELD = "env=vector_envs:Field env.num_envs=4"
each_way = pytest.mark.parametrize(
    ("mode", "final"), [*((mode, True) for mode in MODES), ("SameStep", False)]
)


@contextmanager
def collected(words, steps):
    """A run's parts after `steps` steps of each env, with no update."""
    job = Composer().job(f"preset=none compile=false algo.hidden=[8] {words}".split())
    with set_up(make_plan(job.config)) as setup:
        setup.source.reset(seed=0)
        for _ in range(steps):
            setup.source.step()
            setup.learner.add()
        yield setup


def diarists(mode, final):
    return f"env=vector_envs:Diarists env.kwargs.mode={mode} env.kwargs.final={final}"


@each_way
def test_the_replay_holds_what_each_env_wrote_down(mode, final, capsys):
    words = f"algo=dqn {diarists(mode, final)} env.num_envs=3 env.frame_stack=2 algo.gamma=0.5"
    with collected(words, 40) as setup:
        replay, envs = setup.learner.replay, setup.source.envs.env.envs
        slots = torch.from_numpy(np.flatnonzero(replay.arrays["status"] != OPEN))
        batch = Transitions(setup.learner.feed.reader, slots, None, torch.tensor(0.5), 1)
        episodes = list(setup.source.episodes)
    now, after = (obs["observation.number"].tolist() for obs in (batch.obs, batch.next_obs))
    stored = zip(now, batch.action.tolist(), batch.reward.tolist(), batch.discount, strict=True)
    assert sorted((n[1], action, reward, d == 0) for n, action, reward, d in stored) == [
        (number, action, reward, terminated)
        for env in envs
        for number, action, reward, terminated, truncated in env.steps
        if final or terminated or not truncated
    ]
    for row, (earlier, number) in enumerate(now):
        assert earlier == number - bool(batch.obs["observation.time"][row, 1])
        if batch.discount[row]:
            assert after[row] == [number, number + 1]
            assert batch.next_obs["action_mask"][row, 1].int().argmin() == (number + 1) % 3
    assert sorted(map(repr, episodes)) == sorted(
        f"Episode(total_reward={total}, length={length}, info={dict.fromkeys(info, 1.0)})"
        for env in envs
        for total, length, info in env.episodes
    )
    assert capsys.readouterr().err.count('gives no info["final_obs"]') == (not final)


@each_way
def test_a_rollout_s_returns_are_those_of_each_env_s_own_steps(mode, final):
    words = "algo=a2c algo.rollout_steps=30 algo.gamma=0.5 algo.gae_lambda=1 env.num_envs=3"
    with collected(f"{words} {diarists(mode, final)}", 30) as setup:
        setup.learner._finish_rollout()
        policy, envs = rlcli.Policy(setup.plan.agent), setup.source.envs.env.envs
        rollout, (starts,) = setup.learner.rollout, setup.learner._due
    batch = rollout.minibatch(torch.from_numpy(starts))
    used = batch.weight > 0
    numbers = batch.obs["observation.number"][used, 0].tolist()
    expected = {}
    for env in envs:
        later = policy.value({"number": env.number, "time": env.time})
        for number, _, reward, terminated, truncated in reversed(env.steps):
            if truncated and not (final or terminated):
                later = policy.value({"number": number, "time": 3})
                continue
            if terminated or truncated:
                later = 0 if terminated else policy.value({"number": number + 1, "time": 4})
            later = expected[number] = reward + 0.5 * later
    found = dict(zip(numbers, batch.target[used].tolist(), strict=True))
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("algo", ["ppo", "dqn", "iqn"])
def test_recurrent_agents_train_with_masks_across_resets(train, algo):
    rnn = "encoder=gru encoder.memory_size=4 algo.sequence_length=2 env.num_envs=2 steps=48"
    brief = BRIEF[algo].replace("steps=16", "")
    run = train(brief, rnn, diarists("NextStep", True))
    assert run.result["updates"] > 0
    assert 1 <= rlcli.evaluate(run, episodes=5)["return_mean"] <= 12


@pytest.mark.parametrize("algo", ["tqc", "ddpg"])
def test_the_other_algorithms_train_resume_and_evaluate(train, algo):
    words = f"{BRIEF['sac'].replace('sac', algo).replace('steps=16', '')} {FIELD}"
    whole, half = train(words, "steps=64"), train(words, "steps=32")
    assert same_weights(weights(whole), weights(rlcli.resume(half, steps=64, quiet=True)))
    assert abs(rlcli.evaluate(whole, episodes=4)["return_mean"]) <= 5


def test_a_minibatch_of_nothing_but_resets_is_not_learned_from(train):
    words = "algo=a2c algo.rollout_steps=1 steps=10 env.max_episode_steps=1"
    assert train(words, "env=vector_envs:Field env.kwargs.mode=NextStep").result["updates"] == 5


@pytest.mark.parametrize("mode", MODES)
def test_it_learns_and_each_episode_of_an_evaluation_is_whole(train, mode):
    learn = "algo=a2c algo.hidden=[8] algo.lr=0.03 algo.rollout_steps=4 steps=8000"
    env = f"env=vector_envs:Field-v0 env.num_envs=64 env.kwargs.mode={mode}"
    run = train(learn, env, "env.max_episode_steps=1 eval.episodes=70")
    assert (run.config["env"]["vectorizer"], run.result["eval_episodes"]) == ("native", 70)
    assert run.result["return_mean"] > 0.95
    assert {length for _, length in curves(run)["train/length"]} == {1}
    score = rlcli.evaluate(run, "env.max_episode_steps=3", episodes=30, num_envs=7)
    assert set(score["lengths"]) == {2, 3}
    assert 0 < score["info"]["is_success"] <= 1
    assert score["cut_short"] == 0
    capped = rlcli.evaluate(run, "env.max_episode_steps=3", episodes=9, num_envs=4, max_steps=1)
    assert (capped["lengths"], capped["cut_short"]) == ([1] * 9, 9)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_tensors_and_dlpack_arrays_train_as_numpy_does_and_get_their_own_kind(train, mode):
    words = "algo=a2c algo.hidden=[8] steps=32", FIELD, f"env.kwargs.mode={mode}"
    plain, *others = (train(*words, f"env.kwargs.kind={k}") for k in ("numpy", "torch", "dlpack"))
    for run in others:
        assert same_weights(weights(run), weights(plain))
        assert run.result["info"] == plain.result["info"] != {}


@pytest.mark.parametrize(("algo", "mode"), [*zip(["ppo", "sac", "sac"], MODES, strict=True)])
def test_65_536_envs_run_no_more_lines_of_python_than_a_few(algo, mode):
    def lines(count):
        size = "algo.rollout_steps=6" if algo == "ppo" else "algo.buffer_size=500_000"
        env = f"env=vector_envs:Field env.num_envs={count} env.kwargs.mode={mode}"
        seen = []

        def trace(frame, event, argument):
            seen.append(event)
            return trace

        with collected(f"algo={algo} {size} {env} env.max_episode_steps=2", 0) as setup:
            previous = sys.gettrace()
            sys.settrace(trace)
            try:
                for _ in range(5):
                    setup.source.step()
                    setup.learner.add()
                assert summarize(setup.source.episodes, "")["length"] == 2
            finally:
                sys.settrace(previous)
            if replay := setup.learner.replay:  # its links span more than 16 bits can
                slots = torch.from_numpy(np.flatnonzero(replay.arrays["status"] != OPEN))
                batch = Transitions(setup.learner.feed.reader, slots, None, torch.tensor(1.0), 1)
                moves = (batch.next_obs["observation"] - batch.obs["observation"])[:, 0]
                made = torch.stack([batch.reward, torch.ones_like(batch.reward)], 1)
                assert torch.allclose(
                    moves[batch.discount > 0], made[batch.discount > 0], atol=1e-6
                )
        return len(seen)

    assert lines(65_536) < 1.1 * lines(512)


def test_a_simulator_that_can_exist_only_once_goes_through_every_command():
    words = *BRIEF["a2c"].split(), "env=vector_envs:Lone", "env.num_envs=2", "preset=none"
    said = Command("train", *words, "compile=false", "eval.every=8", "out=run").ends(0)
    assert "evaluated only after training" in said
    assert read_json("run")["eval_episodes"] == 10
    assert "fresh episodes" not in Command("resume", "run", "steps=32", "eval.every=0").ends(0)
    Command("eval", "run", "episodes=3").ends(0)
    assert not Path("lone.lock").exists()


def test_a_factory_of_a_fixed_size_resumes_afresh(train, capsys):
    def make():
        return gym.make_vec("CartPole-v1", 4)

    with pytest.raises(UsageError, match=r"has 4 envs, not 1\. Set env\.num_envs=4"):
        train(BRIEF["a2c"], env=make)
    run = rlcli.resume(train(BRIEF["a2c"], "env.num_envs=4", env=make), steps=64)
    assert "continues from fresh episodes" in capsys.readouterr().err
    score = rlcli.evaluate(run, episodes=6)
    assert score["returns"] == score["lengths"]


def test_a_video_shows_the_first_env(train):
    assert Path(rlcli.evaluate(train(BRIEF["a2c"], FIELD), video=True)["video"]).stat().st_size


@pytest.mark.parametrize(
    ("words", "vectorizer"),
    [("env.num_envs=2", "native"), ("", "sync"), ("env.num_envs=2 env.vectorizer=sync", "sync")],
)
def test_an_id_with_both_entry_points_is_batched_for_several_envs(words, vectorizer):
    with collected(f"algo=a2c env=vector_envs:Both-v0 {words}", 0) as setup:
        assert setup.settled["env"]["vectorizer"] == vectorizer
        assert setup.source.envs.is_batched == (vectorizer == "native")


def undeclared(**kwargs):
    env = Diarists(1, **kwargs)
    env.metadata = {}
    return env


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_an_undeclared_mode_shows_at_the_first_ending(train, mode, capsys):
    words = ["algo=a2c", "preset=none", "steps=40", "compile=false", "eval.every=0"]
    guessed = rlcli.train(words, env=partial(undeclared, mode=mode))
    assert capsys.readouterr().err.count("autoreset_mode") == (mode == "NextStep")
    assert same_weights(weights(guessed), weights(train(*words, env=partial(Diarists, mode=mode))))


def test_a_wrong_guess_of_the_mode_stops_the_run(train):
    with pytest.raises(RunError, match="paid a reward in what was taken for a reset"):
        train(BRIEF["a2c"], env=partial(undeclared, mode="SameStep", final=False))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env.vectorizer=async", "a vector env already"),
        ("env.restore=replay", "needs single envs"),
        ("env.kwargs.num_envs=4", "Leave env.kwargs.num_envs out"),
        ("env.kwargs.mood=1", "Did you mean env.kwargs.mode"),
        ("env.wrappers=[gymnasium.wrappers.ClipAction]", "not a gymnasium.vector.VectorWrapper"),
    ],
)
def test_settings_that_a_vector_env_cannot_follow_are_refused(train, words, message):
    with pytest.raises(UsageError, match=message):
        train(BRIEF["a2c"], FIELD, words, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env.wrappers=[gymnasium.wrappers.vector.NormalizeReward]", "env.normalize_reward=true"),
        ("env.max_episode_steps=3", "ends its own episodes"),
    ],
)
def test_so_are_lost_statistics_and_a_time_limit_from_outside(train, words, message):
    with pytest.raises(UsageError, match=message):
        train(BRIEF["a2c"], words, env=lambda: gym.make_vec("CartPole-v1"))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (0, np.zeros((2, 4)), r"observation has shape \(2, 4\), not \(4, 2\)"),
        (0, np.array([[0, 0]] * 3 + [[0, np.nan]]), r"\(env 3\) at step 4: observation is not fin"),
        (1, 1.0, r"reward has shape \(\), not \(4,\)"),
        (2, None, "terminated is not a number for each env"),
        (4, [{}] * 4, "info is not a dict"),
    ],
)
def test_a_faulty_batch_stops_the_run(train, field, value, message):
    class Faulty(Field):
        def step(self, actions):
            results = list(super().step(actions))
            results[field] = value
            return results

    with pytest.raises(RunError, match=message):
        train(BRIEF["a2c"], "env.num_envs=4", env=Faulty)
