"""Every command as a real process, using nothing that only POSIX has."""

import json
import sys
import threading
from pathlib import Path

import pytest
from run_tools import read_json, same_weights, small, weights

from rlcli.store.files import replace_file

pytestmark = pytest.mark.skipif(sys.platform == "linux", reason="the other tests cover these")

CTRL_C = """
import signal

def press(event):
    if event.step == 60:
        signal.raise_signal(signal.SIGINT)
"""


def test_a_run_stops_on_ctrl_c_resumes_exactly_and_is_exported(cli, train):
    Path("keys.py").write_text(CTRL_C)
    run = Path("mes séries", "a").absolute()
    stopped = cli("train", *small("sac"), "callbacks=[keys.press]", f"out={run}", status=130)
    assert "Continue with: rlcli resume" in stopped.stderr
    cli("resume", run)
    assert same_weights(weights(run), weights(train(*small("sac"))))
    score = cli("eval", run, "episodes=2", f"baseline={run.as_posix()}", "--json").stdout
    assert json.loads(score)["baseline_difference"] == 0
    cli("export", run, "out=policy.onnx")
    assert Path("policy.onnx").stat().st_size


def test_envs_in_workers_learn_what_those_in_the_process_do(train):
    apart, together = (
        train(*small("ppo", f"env=CartPole env.num_envs=2 env.vectorizer={kind}"))
        for kind in ("async", "sync")
    )
    assert same_weights(weights(apart), weights(together))


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_a_sweep_runs_and_is_reported(cli, launcher):
    cli("train", "-m", *small("a2c"), "seed=0,1", f"hydra/launcher={launcher}", "out=sweep")
    assert [read_json(f"sweep/{job}")["steps"] for job in (0, 1)] == [96, 96]
    cli("report", "sweep", "out=report.html")
    assert "<svg" in Path("report.html").read_text("utf-8")


def test_a_study_writes_a_preset(cli):
    options = "trials=2 confirm=1 seeds=1 workers=1 out=study"
    cli("tune", "algo=a2c", "env=CartPole", "steps=64", "eval.episodes=1", *options.split())
    assert Path("study/preset/tuned.yaml").exists()


def test_a_recording_is_cloned(cli, train):
    Path("data").mkdir()
    cli("record", "demo_envs:combination", "env=demo_envs:Lock", "episodes=20", "out=data")
    assert train("algo=a2c env=demo_envs:Lock demos=data steps=0").result["return_mean"] == 1


def test_a_file_is_replaced_once_its_reader_lets_go():
    (path := Path("result.json")).write_bytes(b"old")
    threading.Timer(0.3, path.open("rb").close).start()
    replace_file(path, b"new")
    assert path.read_bytes() == b"new"
