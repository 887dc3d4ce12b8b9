"""`rlcli record` writes what was played, in a form that Minari's own loader opens."""

import json
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import run_tools
import space_envs
from hypothesis import HealthCheck, given, settings
from run_tools import Command, small
from space_strategies import any_spaces

import rlcli
from rlcli.run.record import read_options, record
from rlcli.spaces import split


def recorded(policy, **options):
    return minari.MinariDataset(run_tools.recorded(policy, **options) / "data")


def test_the_episodes_play_again_from_their_seeds(monkeypatch):
    words = "demo_envs:lean env=CartPole env.max_episode_steps=30 episodes=3 out=data/lean-v0"
    made = json.loads(Command("record", *words.split(), "--json").ends(0))
    monkeypatch.setenv("MINARI_DATASETS_PATH", "data")
    dataset, env = minari.load_dataset("lean-v0"), gym.make("CartPole-v1", max_episode_steps=30)
    assert (made["steps"], made["return_mean"], dataset.spec.total_steps) == (90, 30, 90)
    for episode, notes in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        first, _ = env.reset(seed=notes["seed"])
        obs, *outcome, _ = zip(*map(env.step, episode.actions), strict=True)
        assert np.array_equal(episode.observations, [first, *obs])
        assert np.array_equal([episode.rewards, episode.terminations, episode.truncations], outcome)


def test_a_run_plays_its_own_env():
    run = rlcli.train(small("a2c", "env=CartPole env.frame_stack=2 encoder=gru steps=4"))
    policy = rlcli.load(run)
    for episode in recorded(run.path):
        policy.reset()
        assert [policy.act(obs) for obs in episode.observations[:-1]] == episode.actions.tolist()
        assert episode.terminations[-1]
    with pytest.raises(rlcli.UsageError, match="does not fit"):
        recorded(run.path, env="Pendulum")


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(any_spaces, any_spaces)
def test_every_space_is_written(monkeypatch, observation, action):
    class Generated(space_envs.Sampler):
        def __init__(self):
            super().__init__(observation, action)

    monkeypatch.setattr(space_envs, "Generated", Generated, raising=False)
    dataset = recorded("random", env="space_envs:Generated", episodes=1)
    assert (dataset.observation_space, dataset.action_space) == (observation, action)
    for space, tree, rows in (
        (observation, dataset[0].observations, 4),
        (action, dataset[0].actions, 3),
    ):
        for part in split(space, "part"):
            values = part.pick(tree)
            assert (values.shape, values.dtype) == ((rows, *part.shape), part.space.dtype)


def test_masks_are_kept():
    for episode in recorded("demo_envs:last_door", env="demo_envs:Doors"):
        masks = episode.infos["action_mask"]
        assert episode.actions.tolist() == [1 + np.flatnonzero(mask)[-1] for mask in masks[:-1]]


def test_a_batched_simulator_gives_whole_episodes():
    for episode in recorded("random", env="rlcli/CartPole-v1"):
        assert episode.terminations[-1]
        assert (abs(episode.observations[:, 2]) > 0.2095).nonzero()[0] == [len(episode)]


@pytest.mark.parametrize(
    ("policy", "options", "problem"),
    [
        ("random", {"env": "CartPole", "out": None}, "out=DIR"),
        ("random", {}, "env=NAME"),
        ("absent", {}, "no run folder"),
        ("random", {"env": "CartPole", "out": "full"}, "not empty"),
        ("demo_envs:not_a_number", {"env": "Pendulum"}, "not finite"),
    ],
)
def test_bad_input_leaves_nothing_behind(policy, options, problem):
    Path("full/notes").mkdir(parents=True)
    with pytest.raises(rlcli.UsageError, match=problem):
        record(policy, read_options({"out": "new"} | options))
    assert sorted(map(str, Path().rglob("*"))) == ["full", "full/notes"]
