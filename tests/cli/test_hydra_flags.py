"""Hydra's own flags on `rlcli train`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rlcli.cli.main import main

MINE = "algo=sac", "env=MountainCarContinuous", "--config-dir", "mine", "preset=odd"


@pytest.fixture(autouse=True)
def my_configs(isolated):
    Path("mine/preset").mkdir(parents=True)
    text = "\ufeff---\n# @package _global_\nalgo: {gamma: 0.123}\n"
    Path("mine/preset/odd.yaml").write_text(text, "utf-8")


@pytest.fixture
def shown(capsys):
    def run(*words):
        assert main(["train", *words]) == 0
        return capsys.readouterr().out

    return run


def test_cfg_job_shows_the_preset(shown):
    config = yaml.safe_load(shown(*MINE, "--cfg", "job"))
    assert (config["preset"], config["algo"]["gamma"]) == ("odd", 0.123)
    assert yaml.safe_load(shown(*MINE, "--cfg", "job", "-p", "algo.gamma")) == 0.123


def test_cfg_job_shows_each_job_of_a_sweep(shown):
    text = shown("-m", "algo=sac", "env=Pendulum", "preset=auto,none", "--cfg", "job")
    assert [job["preset"] for job in yaml.safe_load_all(text)] == ["sac_Pendulum", None]


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=1,2"]])
def test_cfg_all_and_hydra_show_the_preset_and_the_launcher(shown, sweep):
    words = *MINE, *sweep, "hydra/launcher=joblib", "--cfg"
    whole, hydra = yaml.safe_load(shown(*words, "all")), yaml.safe_load(shown(*words, "hydra"))
    assert whole["algo"]["gamma"] == 0.123
    assert list(hydra) == ["hydra"]
    assert hydra["hydra"]["runtime"]["choices"]["preset"] == "odd"
    assert hydra["hydra"]["launcher"]["n_jobs"] == -1


def test_help_names_hydras_flags(shown, cli):
    assert all(flag in shown("--help") for flag in ("--multirun", "--cfg", "--config-dir"))
    assert "submitit_slurm" in cli("train", "--hydra-help").stdout


@pytest.mark.parametrize("topic", [[], ["defaults"]])
def test_info_lists_the_preset_and_the_plugins(cli, topic):
    text = cli("train", *MINE, "--info", *topic).stdout
    assert "preset/odd" in text
    assert "JoblibLauncher" in text


def test_hydras_settings_are_not_ignored_on_a_single_run(capsys):
    assert main(["train", "env=CartPole", "hydra/launcher=joblib"]) == 2
    assert "rlcli train -m" in capsys.readouterr().err
    Path("run").mkdir()
    Path("run/config.yaml").touch()
    assert main(["train", "env=CartPole", "hydra.run.dir=run"]) == 2
    assert "run already holds a run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("rlcli t", ["train", "tune"]),
        ("rlcli train algo=s", ["algo=sac"]),
        ("rlcli train -m algo=SAC env=Pendulum seed=0,1 algo.tau", ["algo.tau="]),
        ("rlcli train algo=ppo algo.tau", []),
        ("rlcli tune --config-dir mine preset=od", ["preset=odd"]),
        ("rlcli train hydra/launcher=j", ["hydra/launcher=joblib"]),
        ("rlcli train algo=nope algo.l", []),
        ("rlcli train --cf", []),
        ("rlcli eval out", []),
    ],
)
def test_completion(line, expected, monkeypatch, capsys):
    monkeypatch.setenv("COMP_LINE", line)
    assert main(["-sc", "query=bash"]) == 0
    assert capsys.readouterr().out.split() == expected


def test_completion_works_in_bash():
    script = """
        eval "$(rlcli -sc install=bash)"
        complete -p rlcli
        COMP_LINE="rlcli train algo=p" COMP_CWORD=2
        hydra_bash_completion
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[0].endswith("-F hydra_bash_completion rlcli")
    assert done.stdout.splitlines()[1:] == ["algo=ppo"]
