"""What counts as an edit of the user's code, and what a run does about one."""

import importlib
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from run_tools import Command, read_json, small

import rlcli
from rlcli.store.fingerprint import edited, fingerprint
from rlcli.store.manager import find_checkpoint

CONFIG = {"env": {"id": "game.envs.maze:Maze"}}
FILES = {
    "game/__init__.py": "ENTRY_POINT = 'registered:Env'\n",
    "game/envs/maze.py": "import json\nfrom .. import rules\ndef Maze():\n    import late\n",
    "game/rules.py": "PAY = 1\n",
    "late.py": "",
    "registered.py": "",
    "unused.py": "",
    "json.py": "",
}


@pytest.fixture
def game(tmp_path, monkeypatch):
    Path("game/envs").mkdir(parents=True)
    for name, text in FILES.items():
        Path(name).write_text(text)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    return fingerprint(CONFIG)


def test_it_covers_what_the_named_modules_import_and_imports_nothing(game):
    assert list(game) == ["game", "game.envs.maze", "game.rules", "late", "registered"]
    assert "game" not in sys.modules
    assert fingerprint({"env": {"id": "CartPole-v1"}}, gym.spec("FrozenLake-v1")) == {}


def test_it_covers_the_module_in_an_env_id(game):
    Path("factory.py").write_text("def make():\n    return gym.make('late:Maze-v0')")
    assert "late" in fingerprint({}, "factory:make")
    assert "late" in fingerprint({}, lambda: gym.make("late:Maze-v0"))


def test_the_arguments_that_an_env_is_registered_with_count(game):
    specs = [EnvSpec("Maze-v0", "late:Maze", kwargs={"size": size}) for size in (5, 5, 9)]
    first, same, other = (fingerprint({}, spec) for spec in specs)
    assert (edited(first, same), edited(first, other)) == ([], ["<script>"])


def test_comments_layout_and_line_ends_are_no_edit(game):
    Path("game/rules.py").write_bytes(b"\xef\xbb\xbf# the reward\r\n\r\nPAY = (\r\n  1\r\n)")
    assert edited(game, fingerprint(CONFIG)) == []
    Path("game/rules.py").write_text("PAY = 2\n")
    assert edited(game, fingerprint(CONFIG)) == ["game.rules"]


def test_an_edit_counts_once_its_module_is_reloaded(game):
    late = importlib.import_module("late")
    try:
        assert fingerprint(CONFIG) == game
        Path("late.py").write_text("PAY = 2")
        assert fingerprint(CONFIG) == game
        importlib.reload(late)
        assert edited(game, fingerprint(CONFIG)) == ["late"]
    finally:
        del sys.modules["late"]


def test_factories_differ_by_code_and_by_captured_values():
    def capturing(value):
        return lambda: gym.make("CartPole-v1", option=value)

    def make():
        dent = np.zeros(5000)
        dent[2500] = 1
        return [
            lambda: gym.make("CartPole-v1"),
            lambda: gym.make("Acrobot-v1"),
            *(partial(gym.make, name) for name in ("CartPole-v1", "Acrobot-v1")),
            *(lambda name=name: gym.make(name) for name in ("CartPole-v1", "Acrobot-v1")),
            *map(capturing, [1, 2, {"a": [1]}, {"a": [2]}, np.zeros(5000), dent, Path("map")]),
        ]

    first, second = ([fingerprint({}, f)["<script>"] for f in make()] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(first)


def test_a_factory_brings_the_modules_of_what_it_imports_or_makes(game, monkeypatch):
    def make():
        import late  # noqa: F401

        return gym.make("Registered-v0")

    spec = gym.envs.registration.EnvSpec("Registered-v0", "registered:Env")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert {"late", "registered"} <= fingerprint({}, make).keys()


def test_a_scripts_class_has_one_digest_in_every_process():
    script = """
import os
from rlcli.store.fingerprint import fingerprint
PAY, LOCK, step = {pay}, object(), os.getpid()
class Env:
    kinds = {{"a", "b", "c", "d"}}
    def step(self):
        return super().step(Env, LOCK), [PAY for _ in self.kinds]
print(fingerprint({{"env": {{"id": "__main__:Env"}}}}))
"""
    texts = script.format(pay=1), "# moved down\n" + script.format(pay=1), script.format(pay=2)
    one, same, other = (subprocess.check_output([sys.executable, "-c", text]) for text in texts)
    assert one == same != other


def test_resume_names_an_edit_and_resets_best_and_report_keeps_the_runs_apart():
    def write(pay):
        Path("paying.py").write_text(f"import run_envs\ndef Env(): return run_envs.Walk(pay={pay})")

    words = small("a2c", "env=paying:Env steps=8 env.max_episode_steps=1")
    write(100)
    for seed in range(2):
        Command("train", *words, f"seed={seed}", f"out=runs/{seed}").ends(0)
    assert "code has changed" not in Command("resume", "runs/0", "steps=16").ends(0)
    write(1)
    assert "(paying)" in Command("resume", "runs/1", "steps=16").ends(0)
    assert find_checkpoint("runs/1", "best").policy["eval_return"] == 1
    assert find_checkpoint("runs/1", "earlier-best").policy["eval_return"] == 100
    assert len(rlcli.report("runs")["envs"][0]["groups"]) == 2


@pytest.mark.parametrize("word", ["algo.activation=parts.Tanh", "env.wrappers=[parts.Wrapper]"])
def test_a_module_that_is_imported_after_the_env_is_covered_too(word):
    Path("parts.py").write_text("from gymnasium import Wrapper\nfrom torch.nn import Tanh\n")
    Command("train", *small("a2c", f"env=CartPole steps=8 out=run {word}")).ends(0)
    assert list(read_json("run", "origin.json")["code"]) == ["parts"]
    assert "code has changed" not in Command("resume", "run", "steps=16").ends(0)


def test_report_keeps_lambdas_and_runs_resumed_with_other_settings_apart():
    def train(seed, name, lr):
        words = small("a2c", f"env=CartPole steps=8 seed={seed} algo.lr={lr} out=runs/{seed}")
        return rlcli.train([w for w in words if w != "env=CartPole"], env=lambda: gym.make(name))

    rlcli.resume(train(0, "CartPole-v1", 0.01), steps=16)
    rlcli.resume(train(1, "CartPole-v1", 0.01), steps=16)
    rlcli.resume(train(2, "Acrobot-v1", 0.01), steps=16)
    rlcli.resume(train(3, "CartPole-v1", 0.02), "algo.lr=0.01", steps=16)
    groups = [group for env in rlcli.report("runs")["envs"] for group in env["groups"]]
    assert sorted([run["seed"] for run in group["runs"]] for group in groups) == [[0, 1], [2], [3]]
