"""All vectorizers give the same transitions, and none leaves a process behind."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from space_envs import BRIEF, Toy, maker_of, opened

import rlcli
from rlcli.config.composer import Composer
from rlcli.envs.vectorizers import choose_vectorizer
from rlcli.errors import RunError, UsageError
from rlcli.loop.episodes import Episode
from rlcli.run.setup import make_plan, set_up


def collect(overrides, steps):
    """Observations, rewards, terminations, endings and next observations, each [time, env]."""
    words = f"algo=a2c preset=none compile=false env.num_envs=2 {overrides}".split()
    with set_up(make_plan(Composer().job(words).config)) as setup:
        source, rows = setup.source, []
        source.reset(seed=0)
        for _ in range(steps):
            source.step()
            step = source.transition
            obs, final, following = (
                frames["observation"][:, -1] for frames in (step.obs, step.final_obs, step.next_obs)
            )
            after = np.where(step.ended[:, None], final, following)
            rows.append([x.copy() for x in (obs, step.reward, step.terminated, step.ended, after)])
    return *map(np.array, zip(*rows, strict=True)), list(source.episodes)


@pytest.mark.parametrize("vectorizer", ["sync", "async"])
@pytest.mark.parametrize("truncates", [False, True])
def test_no_transition_joins_two_episodes_and_a_reset_is_no_step(vectorizer, truncates):
    env = f"env=space_envs:Counter env.kwargs.truncates={truncates} env.vectorizer={vectorizer}"
    obs, _, terminated, ended, next_obs, episodes = collect(env, 9)
    assert obs[..., 0].T.tolist() == [[0, 1, 2] * 3] * 2
    assert next_obs[..., 0].T.tolist() == [[1, 2, 3] * 3] * 2
    assert ended.T.tolist() == [[False, False, True] * 3] * 2
    assert (terminated == (ended & (not truncates))).all()
    assert episodes == [Episode(3.0, 3, {"is_success": 1.0})] * 6


@pytest.mark.parametrize("vectorizer", ["sync", "async", "native", "envpool"])
@pytest.mark.parametrize("limit", [3, 14])
def test_cartpole_transitions_follow_its_physics_under_every_vectorizer(vectorizer, limit):
    """At 14, some episodes fall before the limit, some on its very step, and some reach it."""
    env = f"env=CartPole env.vectorizer={vectorizer} env.max_episode_steps={limit} env.num_envs=8"
    obs, reward, terminated, ended, next_obs, episodes = collect(env, 150)
    np.testing.assert_allclose(next_obs[..., ::2], obs[..., ::2] + 0.02 * obs[..., 1::2], atol=1e-6)
    assert (reward == 1).all()
    assert (terminated == (np.abs(next_obs[..., 2]) > np.radians(12))).all()
    assert (obs[1:][~ended[:-1]] == next_obs[:-1][~ended[:-1]]).all()

    starts = np.concatenate([obs[0], obs[1:][ended[:-1]]])
    assert np.abs(starts).max() <= 0.05
    assert len(np.unique(starts, axis=0)) == len(starts)
    lengths = np.array([episode.length for episode in episodes])
    assert set(lengths[~terminated[ended]]) == {limit} == {lengths.max()}
    assert (limit in lengths[terminated[ended]]) == (limit == 14)


@pytest.mark.parametrize("vectorizer", ["sync", "native", "envpool"])
def test_atari_games_are_whole_and_lives_end_only_the_learning_target(vectorizer):
    with opened("Breakout", vectorizer, num_envs=2, life_loss_ends=True) as envs:
        envs.reset([0, 1], [1, 2])
        assert envs.frames["observation"].shape == (2, 84, 84)
        assert envs.frames["observation"].dtype == np.uint8
        lives = [envs.lives.tolist()]
        # Env 0 serves and hides in a corner; env 1 never serves, so its game goes on.
        while not (endings := envs.step({"action": np.array([1 + len(lives) % 2, 0])})):
            lives.append(envs.lives.tolist())
        assert (endings.rows.tolist(), envs.terminated.tolist()) == ([0], [True, False])
        assert np.unique(lives, axis=0).tolist() == [[n, 5] for n in range(1, 6)]

        waiting = envs.frames["observation"][1].copy()
        envs.reset([0])
        assert (envs.frames["observation"][1] == waiting).all()
        for _ in range(2):
            assert not envs.step({"action": np.array([0, 0])})
            assert envs.lives.tolist() == [5, 5]


def test_atari_vectorizers_show_the_same_picture_and_raw_rewards():
    """Training may use one vectorizer, and evaluation always steps Gymnasium's own envs."""
    pictures, rewards = [], []
    for vectorizer in "sync", "native", "envpool":
        with opened("Asterix", vectorizer, max_episode_steps=150) as envs:
            envs.reset([0], [1])
            seen = []
            while not envs.step({"action": np.array([0])}):
                seen.append((envs.reward[0], envs.frames["observation"][0].astype(float)))
        assert len(seen) == 149
        rewards.append({reward for reward, _ in seen})
        pictures.append(np.median([picture for _, picture in seen], 0))
    assert rewards == [{0, 50}] * 3
    assert all(np.abs(picture - pictures[0]).mean() < 1 for picture in pictures)


@pytest.mark.parametrize("vectorizer", ["native", "envpool"])
def test_a_seed_fixes_the_episodes_of_batched_envs(vectorizer):
    with opened("CartPole", vectorizer, num_envs=2) as envs:
        starts = []
        for seeds in [1, 2], [3, 4], [1, 2]:
            envs.reset([0, 1], seeds)
            starts.append(envs.frames["observation"].tolist())
    assert starts[0] == starts[2] != starts[1]


def test_workers_train_the_same_weights_as_one_process(train):
    env = "env=Pendulum env.num_envs=3 env.max_episode_steps=5"
    runs = (train(BRIEF["ppo"], env, f"env.vectorizer={name}") for name in ("sync", "async"))
    np.testing.assert_equal(*(rlcli.load(run).get_weights() for run in runs))


def test_a_policy_trained_in_envpool_plays_gymnasium_s_mujoco(train):
    run = train(BRIEF["sac"], "env=Hopper env.num_envs=2 env.vectorizer=envpool")
    assert run.result["return_mean"] > 0


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("CartPole", {"num_envs": 4}, "sync"),
        ("CartPole", {"num_envs": 8}, "native"),
        ("CartPole", {"num_envs": 8, "wrappers": ["space_envs.Doubled"]}, "sync"),
        ("HalfCheetah", {"num_envs": 8}, "sync"),
        ("Ant", {"num_envs": 8}, "async"),
        ("CarRacing", {"num_envs": 1}, "sync"),
        ("CarRacing", {"num_envs": 2}, "async"),
        ("Pong", {"num_envs": 8, "kwargs": {"full_action_space": True}}, "native"),
        ("Pong", {"num_envs": 8, "kwargs": {"mode": 1}}, "async"),
        ("space_envs:Toy", {"num_envs": 512}, "sync"),
    ],
)
def test_auto_weighs_the_cost_of_a_step(monkeypatch, name, settings, expected):
    monkeypatch.setattr("rlcli.machine.cores", lambda: 2)
    assert choose_vectorizer(maker_of(name, **settings)) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=Pendulum env.vectorizer=native", "serves CartPole and preprocessed Atari"),
        ("env=space_envs:Toy env.vectorizer=envpool", "only registered envs"),
        ("env=space_envs:SpaceToys/Counter env.vectorizer=envpool", "has no SpaceToys/Counter"),
        ("env=Pendulum env.vectorizer=envpool env.kwargs.g=3", "takes no env.kwargs.g"),
        ("env=Pong env.vectorizer=native env.kwargs.mode=1", "takes no env.kwargs.mode"),
        ("env=Taxi env.vectorizer=envpool", "Use sync or async"),
    ],
)
def test_a_vectorizer_that_cannot_serve_says_so(train, overrides, message):
    with pytest.raises(UsageError, match=message):
        train(BRIEF["a2c"], overrides)


def test_a_factory_reaches_workers_unless_it_cannot_be_pickled(train):
    options = BRIEF["a2c"], "env.num_envs=2 env.vectorizer=async"
    run = train(*options, env=lambda: gym.wrappers.TimeLimit(Toy(), 2))
    assert run.result["return_mean"] == 2
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to worker processes"):
        train(*options, env=lambda: lock and Toy())


def faulty(fault, pids):
    """Two workers, whose envs each fork a process and note both ids in `pids`."""
    pids.mkdir()
    kwargs = f"env.kwargs.fault={fault} env.kwargs.at=3 env.kwargs.pids={pids.name}"
    return f"{BRIEF['a2c']} env.num_envs=2 env.vectorizer=async {kwargs}".split()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def all_gone(pids):
    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(os.listdir(pids)) == 4
    return not any(runs(int(name)) for name in os.listdir(pids))


def test_workers_find_a_local_file_and_its_error_reaches_the_user(cli, tmp_path):
    Path("my_env.py").write_text("from space_envs import Faulty\nclass Mine(Faulty): pass\n")
    done = cli("train", "env=my_env:Mine", *faulty("raise", tmp_path / "pids"), status=1)
    assert "ZeroDivisionError: the toy broke" in done.stderr
    assert "space_envs.py" in done.stderr
    assert all_gone(tmp_path / "pids")


def test_a_worker_that_dies_ends_the_run(train, tmp_path):
    with pytest.raises(RunError, match="Env worker 0 of space_envs:Faulty died of SIGKILL"):
        train("env=space_envs:Faulty", *faulty("die", tmp_path / "pids"))
    wait_until(lambda: all_gone(tmp_path / "pids"))


def test_hung_workers_do_not_outlive_a_killed_trainer(tmp_path):
    pids = tmp_path / "pids"
    words = ["train", "env=space_envs:Faulty", *faulty("hang", pids), "env.kwargs.at=1"]
    with subprocess.Popen([sys.executable, "-m", "rlcli", *words]) as trainer:
        try:
            wait_until(lambda: len(os.listdir(pids)) == 4)
        finally:
            trainer.kill()
    wait_until(lambda: all_gone(pids))
