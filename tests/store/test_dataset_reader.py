"""`demos=` reads anyone's Minari dataset, and names what is wrong with a bad one."""

import json
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import space_envs
from hypothesis import HealthCheck, given, settings
from minari.data_collector import EpisodeBuffer
from run_tools import Command, recorded, small
from space_strategies import any_spaces

import rlcli
from rlcli.spaces import Spaces
from rlcli.store.dataset_reader import DatasetReader, find_dataset


def episodes_of(name, env):
    spaces = Spaces(env.observation_space, env.action_space)
    return list(DatasetReader(find_dataset(name), spaces))


def edit_metadata(folder, **changes):
    path = Path(folder, "data", "metadata.json")
    values = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: x for key, x in values.items() if x is not None}))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_dataset_that_minari_made_is_read_by_its_id(monkeypatch, data_format):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    env = gym.make("CartPole-v1")
    seen = [env.reset(seed=0)[0]]
    while not (step := env.step(1))[2]:
        seen.append(step[0])
    ones, ends = [1] * len(seen), np.arange(len(seen)) == len(seen) - 1
    outcome = {"rewards": ones, "terminations": ends, "truncations": ends & False, "infos": {}}
    buffer = EpisodeBuffer(observations=np.array([*seen, step[0]]), actions=ones, **outcome)
    minari.create_dataset_from_buffers("team/falls-v0", [buffer], env, data_format=data_format)
    (episode,) = episodes_of("team/falls-v0", env)
    assert np.array_equal(episode.frames["observation"], [*seen, step[0]])
    assert episode.actions["action"].tolist() == episode.rewards.tolist() == [1] * len(seen)
    assert episode.terminated


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(any_spaces, any_spaces)
def test_every_space_that_is_recorded_can_be_cloned(monkeypatch, observation, action):
    class Generated(space_envs.Sampler):
        def __init__(self):
            super().__init__(observation, action)

    monkeypatch.setattr(space_envs, "Generated", Generated, raising=False)
    words = f"env=space_envs:Generated demos={recorded('random', env='space_envs:Generated')}"
    run = rlcli.train(small("a2c", words, "steps=0 imitation.max_updates=2"), quiet=True)
    assert run.result["return_mean"] == 3


@pytest.mark.parametrize(
    ("env", "column", "value", "problem"),
    [
        ("Pendulum", "actions", 2.1, "action is outside Box"),
        ("Pendulum", "actions", np.nan, "action is not finite"),
        ("Pendulum", "observations", np.inf, "observation is not finite"),
        ("Pendulum", "rewards", np.nan, "the reward is not finite"),
        ("Pendulum", "terminations", True, "it goes on past a termination"),
        ("CartPole", "actions", 2, "action is outside Discrete"),
        ("demo_envs:Doors", "infos/action_mask", False, "the mask forbids the action"),
    ],
)
def test_a_bad_value_is_named_by_its_episode_and_step(env, column, value, problem):
    folder = recorded("random", env=env)
    with h5py.File(folder / "data" / "main_data.hdf5", "a") as file:
        file[f"episode_1/{column}"][3] = value
    with pytest.raises(rlcli.UsageError, match=f"in episode 1: at step 3, {problem}"):
        rlcli.train(small("ppo", f"env={env} demos={folder} out=run"))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"total_episodes": 0}, "is empty"),
        ({"total_episodes": 3}, "unusable in episode 2"),
        ({"total_steps": 250}, "episode 1: it goes past the 250 steps"),
        ({"total_steps": 10**12}, r"1,000,000,000,000 steps .* would take 16,000.0 GB"),
        ({"data_format": "pickle"}, "cannot be read"),
        ({"action_space": '{"type": "Discrete", "n": 2, "start": 0}'}, r"are Discrete\(2\), not"),
    ],
)
def test_bad_metadata_is_refused(changes, problem):
    edit_metadata(folder := recorded("random", env="Pendulum"), **changes)
    with pytest.raises(rlcli.UsageError, match=problem):
        rlcli.train(small("sac", f"env=Pendulum demos={folder}"))


def test_a_file_that_was_cut_short_exits_2():
    path = (folder := recorded("random", env="Pendulum")) / "data" / "main_data.hdf5"
    path.write_bytes(path.read_bytes()[:5000])
    assert "episode 0" in Command("train", *small("sac", f"env=Pendulum demos={folder}")).ends(2)


def test_the_env_that_a_dataset_names_is_never_imported(monkeypatch):
    Path("planted.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(".")
    spec = gym.envs.registration.EnvSpec("Planted-v0", "planted:Env").to_json()
    edit_metadata(folder := recorded("random", env="Pendulum"), env_spec=spec)
    assert len(episodes_of(str(folder), gym.make("Pendulum-v1"))) == 2
    edit_metadata(folder, action_space=None)
    with pytest.raises(rlcli.UsageError, match="does not give its spaces"):
        episodes_of(str(folder), gym.make("Pendulum-v1"))
    assert not Path("imported").exists()
