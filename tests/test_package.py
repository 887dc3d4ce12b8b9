"""rlcli as users install it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    python("-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # by way of an sdist
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize(
    ("source", "settings", "backend"), [(wheel, [], "compiled"), (git_url, ["steps=300"], "eager")]
)
@pytest.mark.slow(unless="git.*")
def test_an_installed_copy_trains_from_an_empty_folder(tmp_path, source, settings, backend):
    site, empty = tmp_path / "site", tmp_path / "empty"
    empty.mkdir()
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        source(tmp_path / "dist"),
    )
    there = {"cwd": empty, "env": os.environ | {"PYTHONPATH": str(site)}}
    configs = python("-c", "from rlcli.config.lookup import CONFIGS; print(CONFIGS)", **there)
    assert Path(configs.strip()) == site / "rlcli" / "configs"

    python(site / "bin" / "rlcli", "train", "algo=sac", "env=Pendulum", *settings, **there)
    (run,) = (empty / "outputs").iterdir()
    assert json.loads((run / "result.json").read_text())["backend"] == backend
    if not settings:
        score = json.loads(
            python(site / "bin" / "rlcli", "eval", run, "episodes=100", "--json", **there)
        )
        assert score["return_mean"] >= -180


@pytest.mark.parametrize(
    "words",
    [
        ["--help"],
        ["list"],
        ["train", "env=Pendulum", "--cfg", "job"],
        ["train", "env=Pendulum", "sed=1"],
    ],
)
def test_help_and_mistyped_keys_do_not_wait_for_torch(words):
    script = (
        f"import sys; from rlcli.cli.main import main; main({words}); print('torch' in sys.modules)"
    )
    assert python("-c", script).splitlines()[-1] == "False"
