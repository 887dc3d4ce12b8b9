"""Someone else's sweep or study: nothing in it is imported, and nothing outside is touched."""

import json
import os
import shutil
from pathlib import Path

import pytest
from sweep_tools import result

from rlcli.cli.main import main
from rlcli.config.composer import Composer
from rlcli.config.grid import expand
from rlcli.store.sweep import StoredJob, StoredSweep, SweepFolder

STOCK = ["algo=a2c", "env=CartPole", "preset=none", "steps=40", "compile=false", "eval.episodes=1"]


def strangers_sweep(*overrides):
    """Two jobs that have not begun, with no record of them among this user's data."""
    grid = expand(composer := Composer(), [*STOCK, "seed=0,1", *overrides])
    jobs = [StoredJob([], composer.job(job).config, [], {}) for job in grid.jobs]
    Path("s/0").mkdir(parents=True)
    SweepFolder(Path("s")).write(StoredSweep(jobs, grid.launcher.chosen))


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
@pytest.mark.slow(unless="basic")
def test_a_sweep_of_stock_parts_resumes_and_nothing_is_imported_from_it(cli, launcher):
    strangers_sweep(f"hydra/launcher={launcher}", "env.num_envs=2", "env.vectorizer=async")
    for name in "dill", "lz4", "joblib", "pickle", "psutil", "sitecustomize":
        Path(f"s/{name}.py").write_text(f"open({str(Path('imported').absolute())!r}, 'w')")
    cli("resume", ".", cwd="s")
    assert [result(f"s/{number}")["steps"] for number in (0, 1)] == [40, 40]
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "settings",
    [{"temp_folder": "elsewhere"}, {"verbose": "${oc.env:HOME}"}],
)
def test_a_launcher_that_names_a_folder_or_interpolates_needs_trust(settings, capsys):
    strangers_sweep("hydra/launcher=joblib")
    data = json.loads(Path("s/sweep.json").read_text())
    Path("s/sweep.json").write_text(json.dumps(data | {"launcher": data["launcher"] | settings}))
    assert main(["resume", "s"]) == 2
    assert "JoblibLauncher" in capsys.readouterr().err


def test_weights_from_outside_need_trust(capsys):
    strangers_sweep("init_from=../private")
    assert main(["resume", "s"]) == 2
    assert "pass trust=true" in capsys.readouterr().err


def plant(path, kind):
    Path("outside").mkdir()
    Path("outside/file").write_text("mine")
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(path) if kind == "fifo" else path.symlink_to(Path(kind).absolute())


def require_refused(words, path, capsys):
    assert main(words) == 2
    assert f"{path} is a" in capsys.readouterr().err
    assert [(p.name, p.read_text()) for p in Path("outside").iterdir()] == [("file", "mine")]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("1", "outside"),
        ("0/.job.lock", "outside/file"),
        ("0/failure.txt", "fifo"),
        (".launch", "fifo"),
        (".lock", "outside/file"),
        (".slots/0", "outside/new"),
        (".submitit", "outside"),
    ],
)
def test_a_link_or_fifo_in_a_sweep_is_refused(name, kind, capsys):
    strangers_sweep()
    plant(path := Path("s", name), kind)
    require_refused(["resume", "s"], path, capsys)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("study.txt", "fifo"),
        ("study.db", "outside/file"),
        ("trials", "outside"),
        ("preset", "outside"),
        ("confirm/start/0", "outside"),
        (".claims/1/lock", "outside/file"),
    ],
)
def test_a_link_or_fifo_in_a_study_is_refused(name, kind, capsys):
    shutil.copytree(Path(__file__).parents[1] / "tune/study-0.5.0", "t")
    plant(path := Path("t", name), kind)
    require_refused(["tune", *STOCK, "out=t"], path, capsys)
