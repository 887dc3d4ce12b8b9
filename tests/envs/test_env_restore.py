"""Envs saved in mid-episode, and loaded into new ones, go on exactly as they would have."""

import numpy as np
import pytest
from space_envs import opened

from rlcli import seeding
from rlcli.envs import restore
from rlcli.store import tree


def play(envs, steps, seed):
    """Take random actions, and return all that was seen."""
    envs.spaces.action.seed(seed)
    seen = []
    for _ in range(steps):
        actions = np.array([envs.spaces.action.sample() for _ in range(envs.count)])
        endings = envs.step({"action": actions})
        ended = endings.rows.tolist() if endings else []
        seen.append((ended, {name: array.copy() for name, array in envs.arrays.items()}))
        if ended:
            envs.reset(ended)
    return seen


def save(envs):
    return tree.dumps((envs.state_dict(), envs.arrays, seeding.global_states()))


def load(envs, saved):
    state, arrays, generators = tree.loads(*saved)
    for name, array in envs.arrays.items():
        array[:] = arrays[name]
    restored = envs.load_state_dict(state)
    seeding.set_global_states(generators)
    return restored


def started(envs):
    envs.reset(range(envs.count), range(1, 1 + envs.count))
    return envs


@pytest.mark.parametrize(
    ("name", "vectorizer", "limit", "settings"),
    [
        ("CartPole", "sync", 20, {}),
        ("CartPole", "async", 20, {}),
        ("CartPole", "native", 20, {}),
        ("Pendulum", "sync", 20, {"wrappers": ["gymnasium.wrappers.TimeAwareObservation"]}),
        ("Acrobot", "sync", 20, {}),
        ("MountainCarContinuous", "sync", 20, {}),
        ("Taxi", "sync", 20, {"kwargs": {"is_rainy": True}}),
        ("Blackjack", "sync", 20, {}),
        ("LunarLander", "sync", 80, {"kwargs": {"enable_wind": True, "continuous": True}}),
        ("BipedalWalker", "sync", 100, {}),
        ("BipedalWalkerHardcore", "sync", 100, {}),
        ("CarRacing", "sync", 8, {"num_envs": 1}),
        ("HalfCheetah", "async", 40, {}),
        ("Ant", "sync", 40, {}),
        ("Reacher", "sync", 20, {}),
        ("space_envs:Drift", "sync", 20, {}),
        ("space_envs:Drift", "async", 20, {}),
        ("space_envs:Recall", "sync", 6, {"restore": "replay", "kwargs": {"masked": False}}),
    ],
)
def test_restored_envs_go_on_exactly(name, vectorizer, limit, settings):
    settings = {"num_envs": 3, "max_episode_steps": limit} | settings
    with opened(name, vectorizer, **settings) as envs:
        play(started(envs), 2 * limit + limit // 2, seed=0)
        saved = save(envs)
        expected = [play(envs, 1, seed=1), play(envs, limit, seed=2)]

    with opened(name, vectorizer, **settings) as envs:
        assert load(envs, saved)
        np.testing.assert_equal(play(envs, 1, seed=1), expected[0])
        saved = save(envs)  # a restored episode can be saved again
    with opened(name, vectorizer, **settings) as envs:
        assert load(envs, saved)
        np.testing.assert_equal(play(envs, limit, seed=2), expected[1])


@pytest.mark.parametrize("steps", [0, 3])
def test_the_first_episode_is_restored_from_its_seed(steps):
    with opened("Pendulum", "sync") as envs, opened("Pendulum", "sync") as other:
        play(started(envs), steps, seed=0)
        assert load(other, save(envs))
        np.testing.assert_equal(play(other, 250, seed=1), play(envs, 250, seed=1))


@pytest.mark.parametrize(
    ("name", "vectorizer", "settings"),
    [
        ("space_envs:Toy", "sync", {}),  # it might drive hardware
        ("space_envs:Toy", "async", {}),
        ("space_envs:Drift", "sync", {"wrappers": ["space_envs.Doubled"]}),
        ("Pendulum", "sync", {"wrappers": ["space_envs.Doubled"]}),
        ("Pendulum", "sync", {"restore": "never"}),
        ("CartPole", "native", {"restore": "never"}),
        ("Pendulum", "envpool", {}),
        ("Pong", "native", {}),
    ],
)
def test_envs_that_may_hide_state_are_not_saved(name, vectorizer, settings):
    with opened(name, vectorizer, **settings) as envs:
        play(started(envs), 2, seed=0)
        assert envs.state_dict() is None


def test_a_replay_that_ends_elsewhere_is_noticed():
    with opened("space_envs:Drift", "sync", restore="replay") as envs:
        play(started(envs), 2, seed=0)
        assert not load(envs, save(envs))


def test_an_episode_longer_than_the_log_is_not_saved_but_the_next_one_is(monkeypatch):
    monkeypatch.setattr(restore, "MAX_LOGGED_STEPS", 5)
    with opened("Pendulum", "sync", max_episode_steps=8) as envs:
        play(started(envs), 6, seed=0)
        assert envs.state_dict() is None
        play(envs, 4, seed=1)
        assert load(envs, save(envs))
