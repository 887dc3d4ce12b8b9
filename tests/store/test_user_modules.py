"""Which of the user's modules a command imports: the run's own, and none of a stranger's."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from run_tools import Command, small

import rlcli

WORDS = small("a2c", "env=my_env:Env steps=8 env.max_episode_steps=1 out=run")
ENV = "import run_envs, my_pay\ndef Env(): return run_envs.Walk(pay=my_pay.PAY)"
OPTIONAL = "dill", "tensorflow", "triton", "optree", "opt_einsum", "boto3", "defusedxml"


@pytest.fixture(scope="module", autouse=True)
def fork_server(tmp_path_factory):
    """Start it in an empty folder, or it would import the files that a test has planted."""
    with chdir(tmp_path_factory.mktemp("empty")):
        Command("--version").ends(0)


def project(name, pay):
    folder = Path(name).absolute()
    folder.mkdir()
    (folder / "my_env.py").write_text(ENV)
    (folder / "my_pay.py").write_text(f"PAY = {pay}")
    return folder


def score(*words, **variables):
    printed = Command("eval", *words, "--json", **variables).ends(0)
    return json.loads(printed.splitlines()[-1])["return_mean"]


def python(script, *words):
    """In a new process that has the working folder on its path, as a notebook does."""
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def projects(monkeypatch):
    """Two projects with modules of the same names. The first has a run; we are in the second."""
    first, second = project("first", 1), project("second", 2)
    monkeypatch.chdir(first)
    Command("train", *WORDS).ends(0)
    monkeypatch.chdir(second)
    return first, second


def test_a_run_uses_its_own_modules_in_another_project(projects):
    first, _ = projects
    assert score(first / "run") == score(first / "run", "trust=true") == 1
    Command("resume", first / "run", "steps=16").ends(0)
    Command("train", f"config_from={first}/run", "out=again", "env.vectorizer=async").ends(0)
    for run in first / "run", Path("again"):
        assert json.loads((run / "result.json").read_text())["return_mean"] == 1


def test_a_moved_run_keeps_its_modules_though_another_project_has_its_config(projects):
    first, second = projects
    Command("train", *WORDS).ends(0)
    assert score(shutil.copytree(first / "run", second / "copy")) == 1
    assert score(shutil.copytree(second / "run", first / "copy")) == 2
    assert score("copy", "trust=true") == 2


def test_a_module_that_is_gone_is_not_replaced_unless_the_project_moved(projects, monkeypatch):
    moved = projects[0].rename(projects[0].with_name("moved"))
    assert "has left" in Command("eval", moved / "run").ends(2)
    monkeypatch.chdir(moved)
    assert score("run") == 1


def test_python_uses_the_runs_modules_or_names_the_rival_that_is_loaded(projects):
    script = """
import sys, rlcli, my_pay
try:
    rlcli.evaluate(sys.argv[1])
except rlcli.UsageError as error:
    print(error)
del sys.modules["my_pay"]
print(rlcli.evaluate(sys.argv[1])["return_mean"])
"""
    refusal, result = python(script, projects[0] / "run").splitlines()
    assert all(str(folder / "my_pay.py") in refusal for folder in projects)
    assert result == "1.0"


@pytest.mark.parametrize("name", ["test", "random", "queue", "yaml"])
@pytest.mark.slow
def test_a_named_module_beats_a_library_and_leaves_it_alone(name, monkeypatch):
    source = "import random, run_envs\nclass Env(run_envs.Walk):\n    draw = random.Random\n"
    Path(f"{name}.py").write_text(f"{source}from torch.nn import Tanh\n")
    words = f"env={name}:Env algo.activation={name}.Tanh env.vectorizer=async steps=8 out=run"
    Command("train", *small("a2c", words)).ends(0)
    assert name in json.loads(Path("run/origin.json").read_text())["code"]
    monkeypatch.chdir("run")
    Command("eval", ".").ends(0)


def test_a_module_with_a_librarys_name_is_not_replaced_either(monkeypatch):
    first, second = project("first", 1), project("second", 2)
    for folder in second, first:
        (folder / "my_env.py").rename(folder / "test.py")
    monkeypatch.chdir(first)
    Command("train", *(word.replace("my_env", "test") for word in WORDS)).ends(0)
    (first / "test.py").unlink()
    monkeypatch.chdir(second)
    assert "has left" in Command("eval", first / "run").ends(2)


def test_a_library_that_has_the_name_beats_a_stray_file():
    Path("gymnasium.py").write_text("raise RuntimeError")
    Command("train", *small("a2c", "env.wrappers=[gymnasium.wrappers.FlattenObservation]")).ends(0)


def test_a_module_sees_none_of_the_commands_arguments():
    parse = "import argparse\nfrom run_envs import Walk\nparser = argparse.ArgumentParser()\n"
    Path("relaxed.py").write_text(f"{parse}parser.parse_args()")
    Path("strict.py").write_text(f"{parse}parser.add_argument('map')\nparser.parse_args()")
    Command("train", *small("a2c", "env=relaxed:Walk steps=8")).ends(0)
    assert "strict:Walk called sys.exit(2)" in Command("train", "env=strict:Walk").ends(2)


def plant(folder, names, mark):
    for name in names:
        Path(folder, f"{name}.py").write_text(f"open({str(mark)!r}, 'a').write(__name__ + ' ')")


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """We are in a stranger's stock run, whose files must never be imported."""
    rlcli.train(small("a2c", "env=CartPole steps=8"), out="mine")
    plant(shutil.copytree("mine", "theirs"), [*OPTIONAL, "planted"], tmp_path / "mark")
    monkeypatch.chdir("theirs")
    yield
    assert not (tmp_path / "mark").exists(), (tmp_path / "mark").read_text()


def test_no_command_imports_from_a_strangers_folder(theirs, cli, tmp_path):
    plant(".", ["torch", "difflib", "rlcli_user"], tmp_path / "mark")
    cli("train", "config_from=.", "env.vectorizer=async", "out=new")
    cli("resume", ".", "steps=16")
    assert "trust=true" in Command("train", "env=planted:Env").ends(2)


def test_python_imports_nothing_from_a_strangers_folder(theirs):
    python("import rlcli; rlcli.evaluate('.'); rlcli.train(config_from='.'); rlcli.report('.')")


def test_a_strangers_git_settings_run_nothing(theirs, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "config.yaml"], check=True)
    subprocess.run(["git", "config", "core.fsmonitor", f"touch {tmp_path}/mark #"], check=True)
    rlcli.train(config_from=".")


def test_a_folder_beside_a_strangers_run_is_not_imported_from(cli, tmp_path):
    rlcli.train(small("a2c", "env=CartPole steps=8"), out="run")
    plant(".", OPTIONAL, tmp_path / "mark")
    cli("resume", "run", "steps=16")
    assert not (tmp_path / "mark").exists()


def test_a_project_that_is_its_own_run_folder_keeps_its_modules(monkeypatch):
    monkeypatch.chdir(project("project", 3))
    Command("train", *WORDS[:-1], "out=.").ends(0)
    Command("train", *WORDS).ends(0)
    assert score(".") == score("run") == 3
