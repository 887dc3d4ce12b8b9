"""What users stored opens in every later release."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from run_tools import curves, read_json, same_weights, small, weights

import rlcli
from rlcli.algos import A2C
from rlcli.store import tree
from rlcli.store.checkpoint import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stored_with(file):
    paths = sorted(FIXTURES.glob(f"*/*/{file}"))
    return [path.parent.relative_to(FIXTURES).as_posix() for path in paths]


STORED = stored_with("expected.json")


def assert_acts_as(run, expected, tolerance=1e-5):
    policy, is_iqn = rlcli.load(run), "iqn" in Path(run, "config.yaml").read_text()
    for observation, value, action in zip(*expected.values(), strict=True):
        found = policy.quantiles(observation, [0.3]) if is_iqn else policy.value(observation)
        np.testing.assert_allclose(found, value, atol=tolerance)
        np.testing.assert_allclose(policy.act(observation), action, atol=tolerance)


def test_every_format_has_stored_runs():
    assert {name.split("/")[0] for name in STORED} == {f"format-{n + 1}" for n in range(FORMAT)}


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_acts_as_it_did(name):
    assert_acts_as(FIXTURES / name, read_json(FIXTURES / name, "expected.json"))


@pytest.mark.parametrize("name", stored_with("resumed.json"))
def test_a_stored_run_goes_on_as_its_own_release_would_have(name):
    """That takes its optimisers' state, target networks, replay buffer and generators."""
    run = shutil.copytree(FIXTURES / name, Path("run"))
    rlcli.resume(run, steps=60, trust=True)
    assert_acts_as(run, read_json(run, "resumed.json"), tolerance=5e-4)  # Adam amplifies rounding


@pytest.mark.parametrize("name", stored_with("sweep.json"))
def test_a_stored_sweep_is_finished_and_reported(name, cli):
    shutil.copytree(FIXTURES / name, "sweep")
    cli("resume", "sweep", "steps=60")
    assert [read_json(f"sweep/{job}")["steps"] for job in (0, 1)] == [60, 60]
    assert [step for step, _ in curves("sweep/0")["train/lr"]] == [30, 60]
    (group,) = rlcli.report("sweep")["envs"][0]["groups"]
    assert len(group["scores"]) == 2


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_is_evaluated_resumed_and_trained_again(name):
    """If this fails on a missing setting, give that setting a default in its class."""
    run, trust = shutil.copytree(FIXTURES / name, Path("run")), "cnn" in name  # names an env
    assert len(rlcli.evaluate(run, episodes=2, trust=trust)["returns"]) == 2
    assert rlcli.resume(run, trust=trust).result == read_json(FIXTURES / name)

    result = rlcli.resume(run, steps=60, trust=trust).result
    assert result["updates"] > read_json(FIXTURES / name)["updates"]
    assert not same_weights(weights(run), weights(FIXTURES / name))
    assert [step for step, _ in curves(run)["train/lr"]] == [30, 60]
    again = rlcli.train(config_from=FIXTURES / name, init_from=FIXTURES / name, trust=trust)
    assert again.result["steps"] == 30


def test_a_setting_from_a_later_release_takes_its_old_meaning_in_a_stored_run(monkeypatch):
    rlcli.train(small("a2c", "steps=120"), out="twin")
    rlcli.train(small("a2c", "steps=40"), out="run")

    class Later(A2C.Settings):
        novelty: float = 0.0
        shape: tuple[int, ...] = (1, 2)
        fixed = (*A2C.Settings.fixed, "shape")

    monkeypatch.setattr(A2C, "Settings", Later)
    assert rlcli.resume("run", steps=80).config["algo"]["novelty"] == 0
    assert rlcli.resume("run", "algo.novelty=1", steps=120).config["algo"]["novelty"] == 1
    assert same_weights(weights("run"), weights("twin"))
    assert rlcli.train("algo.novelty=2", config_from="twin").config["algo"]["novelty"] == 2
    with pytest.raises(rlcli.UsageError, match=r"algo\.shape cannot change"):
        rlcli.resume("twin", "algo.shape=[3]")


LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.floats(width=32).map(np.float32)
    | arrays(
        st.sampled_from(["f4", "f8", "i8", "u1", "?"]), st.sampled_from([(), (0, 2), (2, 3)])
    ).map(np.transpose)
    | arrays("f4", 2).map(torch.from_numpy)
)
KEYS = st.integers() | st.sampled_from(["", "a", "a/a", "$array", "$tuple"])


def containers(items):
    lists = st.lists(items, max_size=3)
    return lists | lists.map(tuple) | st.dictionaries(KEYS, items, max_size=3)


@given(st.recursive(LEAVES, containers, max_leaves=8))
def test_nested_data_comes_back_as_it_was(data):
    assert repr(tree.loads(*tree.dumps(data))) == repr(data)
