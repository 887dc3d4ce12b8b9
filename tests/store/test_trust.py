"""Someone else's run executes nothing that it chooses, unless the user says trust=true."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from run_tools import Command, same_weights, small, weights

import rlcli
from rlcli.settings import dotted
from rlcli.store.checkpoint import Checkpoint
from rlcli.store.manager import CheckpointManager

# Importing this leaves a mark.
MARKER = "import pathlib\npathlib.Path({mark!r}).touch()\nfrom run_envs import Walk\n"


@pytest.fixture
def mark(tmp_path, monkeypatch):
    Path("planted.py").write_text(MARKER.format(mark=str(tmp_path / "mark")))
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "mark"
    sys.modules.pop("planted", None)


@pytest.fixture(scope="module")
def stock_run(tmp_path_factory):
    words = small("a2c", "env=CartPole steps=8")
    return rlcli.train(words, out=tmp_path_factory.mktemp("stock") / "run").path


def forged(source, changes, name="theirs"):
    """A copy of a run with other settings, and checksums to match."""
    run = shutil.copytree(source, Path(name))
    checkpoint = Checkpoint(run / "checkpoints/8")
    config = dotted.updated(checkpoint.policy["config"], changes)
    parts = {"policy": checkpoint.policy | {"config": config}, "training": checkpoint.training}
    CheckpointManager(run).add("8", parts)
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    return run


IN_NETWORKS = [
    {"algo._target_": "planted.Walk"},
    {"algo.activation": "planted.Walk"},
    {"algo.dense": "planted:Walk"},
    {"algo.optimizer": "planted.Walk"},
    {"algo.activation": "torch.nn.Module.planted"},
    {"head._target_": "planted"},
    {"head.output_activation": "planted.Walk"},
    {"encoder._target_": "planted.Walk"},
    {"encoder.preprocessor._target_": "planted.Walk"},
    {"encoder.preprocessor._target_": "torch.load"},
]
ELSEWHERE = [
    {"env.id": "planted:Walk"},
    {"env.id": "planted:CartPole-v1", "trust": True},
    {"env.wrappers": ["planted.Walk"]},
    {"env.wrappers": [{"_target_": "planted.Walk"}]},
    {"eval.env.id": "planted:Walk"},
    {"eval.env.wrappers": ["planted.Walk"]},
    {"callbacks": ["planted.Walk"]},
]


@pytest.mark.parametrize("changes", IN_NETWORKS + ELSEWHERE, ids=str)
def test_a_strangers_imports_are_listed_and_not_made(stock_run, mark, changes):
    run = forged(stock_run, changes)
    openers = [rlcli.evaluate, rlcli.resume, lambda path: rlcli.train(config_from=path)]
    if changes in IN_NETWORKS:
        openers.append(rlcli.load)
    else:
        assert rlcli.load(run).act([0, 0, 0, 0]) in (0, 1)
    for opener in openers:
        with pytest.raises(rlcli.UsageError, match=r"(planted|torch\.load).*trust=true"):
            opener(run)
    assert not mark.exists()


def test_the_commands_exit_2_until_they_are_given_trust(stock_run, mark):
    run = forged(stock_run, {"env.id": "planted:CartPole-v1", "algo.activation": "planted.Tanh"})
    Path("planted.py").write_text(Path("planted.py").read_text() + "from torch.nn import Tanh\n")
    for command in "eval", "describe", "resume":
        assert "'planted.Tanh'" in Command(command, run).ends(2)
    assert not mark.exists()
    Command("eval", run, "trust=true").ends(0)
    assert mark.exists()


def test_a_checkpoint_is_judged_apart_from_the_config_beside_it(stock_run, mark):
    run = forged(stock_run, {"algo._target_": "planted.Walk"})
    shutil.copy(stock_run / "config.yaml", run)
    with pytest.raises(rlcli.UsageError, match="trust=true"):
        rlcli.resume(run, steps=16)
    assert not mark.exists()


@pytest.mark.parametrize(
    "text", ["!!set {planted.Walk}", "[!!python/name:planted.Walk '']", "[!!binary cGxhbnRlZA==]"]
)
def test_yaml_tags_do_not_slip_past(stock_run, mark, text):
    run = forged(stock_run, {})
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("callbacks: []", f"callbacks: {text}"))
    with pytest.raises(rlcli.UsageError, match="not valid YAML"):
        rlcli.train(config_from=run)
    assert not mark.exists()


def test_a_stored_config_is_never_interpolated(stock_run, monkeypatch):
    monkeypatch.setenv("PRIVATE", "a secret")
    keys = ["${oc.env:PRIVATE}"]
    run = forged(stock_run, {"env.info_keys": keys})
    assert rlcli.resume(run, steps=16).config["env"]["info_keys"] == keys
    assert rlcli.train(config_from=run).config["env"]["info_keys"] == keys


def test_a_strangers_stock_run_opens_without_unpickling(stock_run):
    run = forged(stock_run, {})
    assert Command("resume", run, "steps=16", before=forbid_unpickling).status() == 0
    assert Command("eval", run, before=forbid_unpickling).status() == 0


def forbid_unpickling():
    sys.addaudithook(lambda event, _: event == "pickle.find_class" and os._exit(99))


def test_init_from_takes_a_strangers_weights_and_none_of_its_code(stock_run, mark):
    source = forged(stock_run, {"algo.activation": "planted.Walk"})
    run = rlcli.train(small("a2c", "env=CartPole steps=8 algo.lr=1e-30 seed=1"), init_from=source)
    assert same_weights(weights(run), weights(source))
    assert not mark.exists()


def test_ones_own_run_finds_its_own_modules_from_anywhere(tmp_path, monkeypatch):
    """Two projects whose runs have the same config, and whose modules have the same name."""
    words = small("a2c", "env=my_env:Env steps=8 env.max_episode_steps=1 out=run")
    for project, pay in ("first", 1), ("second", 2):
        (tmp_path / project).mkdir()
        monkeypatch.chdir(tmp_path / project)
        Path("my_env.py").write_text(f"import run_envs\ndef Env(): return run_envs.Walk(pay={pay})")
        Command("train", *words).ends(0)
    monkeypatch.chdir(tmp_path)
    Command("resume", "first/run", "steps=16").ends(0)
    for project, pay in ("first", 1), ("second", 2):
        assert f'"returns": [{pay}.0]' in Command("eval", f"{project}/run", "--json").ends(0)
    assert "trust=true" in Command("eval", "first/run", RLCLI_DATA_DIR="another user's").ends(2)
