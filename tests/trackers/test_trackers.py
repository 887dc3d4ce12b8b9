"""MLflow as a real server on loopback, and W&B offline, read back from its log."""

import json
import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import requests
from run_tools import Command, assert_twins, contents, small

import rlcli
from rlcli import trackers
from rlcli.config.composer import Composer
from rlcli.processes import system
from rlcli.trackers.base import Subject
from rlcli.tune.search import study_name

SECRET = "s3cret" * 5
PRIVATE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "DO_NOT_TRACK": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
    "WANDB_API_KEY": SECRET,
}


@pytest.fixture(autouse=True)
def private(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    folders = {f"WANDB_{x}_DIR": str(tmp_path / ".home") for x in ("CONFIG", "CACHE", "DATA")}
    for name, value in (PRIVATE | folders).items():
        monkeypatch.setenv(name, value)
    for name in "FINISH_SECONDS", "STOP_SECONDS":  # for a busy machine
        monkeypatch.setattr(trackers, name, 300)


@contextmanager
def bound_socket():
    """A port of our own, which refuses connections until it listens."""
    with closing(socket.socket()) as server:
        server.bind(("127.0.0.1", 0))
        yield server, f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with bound_socket() as (_, address):
        host, port = address.split(":")
    words = f"-m mlflow server --host {host} --port {port} --workers 1 --backend-store-uri"
    process = subprocess.Popen(
        [sys.executable, *words.split(), "sqlite:///mlflow.db"],
        cwd=tmp_path_factory.mktemp("mlflow"),
        env=os.environ | PRIVATE,
    )
    try:
        while True:
            assert process.poll() is None
            try:
                requests.get(f"http://{address}/health")
                break
            except requests.ConnectionError:
                time.sleep(0.2)
        yield address
    finally:
        system.kill_descendants(process.pid)
        process.kill()
        process.wait()


def ask(server, what, **query):
    return requests.get(f"http://{server}/api/2.0/mlflow/{what}", query).json()


def wandb_records():
    """Those of each start, in order. The file is a LevelDB log, in blocks of 32 KB."""
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(Path("wandb").glob("offline-run-*/*.wandb"), key=os.path.getmtime):
        data, at, parts = path.read_bytes(), 7, b""
        while at + 7 <= len(data):
            _, size, kind = struct.unpack_from("<IHB", data, at)
            parts, at = parts + data[at + 7 : at + 7 + size], at + 7 + size
            if kind in (1, 4):  # a whole record, or its last part
                yield Record.FromString(parts)
                parts = b""
            at += -at % 32768 if -at % 32768 < 7 else 0


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged(run):
    """Each curve in metrics.jsonl."""
    curves = {}
    for line in map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines()):
        for name in line.keys() - {"step", "seconds"}:
            curves.setdefault(name, []).append((line["step"], line[name]))
    return curves


def test_a_job_that_failed_and_resumed_is_one_whole_run_in_both(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{SECRET}@{server}")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "walks")
    monkeypatch.setenv("WANDB_PROJECT", "walks")
    Path("duel/0").mkdir(parents=True)
    Path("duel/sweep.json").touch()

    def latest_step():
        metrics = ask(server, "runs/get", run_id=run_id)["run"]["data"]["metrics"]
        return next(x["value"] for x in metrics if x["key"] == "step")

    class Odd:
        def __call__(self, event):
            if event.step == 120:  # the curves grow while it trains
                assert any(latest_step() == 80 or time.sleep(0.3) for _ in range(1000))
            return {"../gain (%)": event.step}

        def on_eval(self, event):  # between one step's two lines
            assert event.config["steps"] > 96 or event.step < 80

    words = "env=CartPole steps=96 eval.every=40 eval.video=true log.trackers=[wandb,mlflow]"
    with pytest.raises(AssertionError):
        rlcli.train(small("a2c", words), out="duel/0", callbacks=[Odd()])
    run_id = json.loads(Path("duel/0/mlflow.json").read_text())["id"]
    assert ask(server, "runs/get", run_id=run_id)["run"]["info"]["status"] == "FAILED"
    run = rlcli.resume("duel/0", steps=120, callbacks=[Odd()])
    curves = logged(run)
    assert [step for step, _ in curves["eval/return"]] == [40, 80, 120]
    assert not any(SECRET.encode() in content for content in contents("duel").values())

    tracked = ask(server, "runs/get", run_id=run_id)["run"]
    info, data = tracked["info"], tracked["data"]
    params, tags, latest = (
        {x["key"]: x["value"] for x in data[kind]} for kind in ("params", "tags", "metrics")
    )
    experiment = ask(server, "experiments/get", experiment_id=info["experiment_id"])["experiment"]
    assert (info["status"], info["run_name"], experiment["name"]) == ("FINISHED", "duel/0", "walks")
    assert (params["algo.hidden"], params["steps"], tags["steps"]) == ("[8]", "96", "120")
    assert (tags["group"], latest["result/return_mean"]) == ("duel", run.result["return_mean"])
    for name, points in curves.items():
        key = "_/gain ___" if "gain" in name else name
        history = ask(server, "metrics/get-history", run_id=run_id, metric_key=key, max_results=99)
        assert sorted((int(x["step"]), x["value"]) for x in history["metrics"]) == points
    assert len(ask(server, "artifacts/list", run_id=run_id, path="videos")["files"]) == 3
    for name, content in contents("duel/0/checkpoints/best").items():
        query = {"run_id": run_id, "path": f"best/{name}"}
        assert requests.get(f"http://{server}/get-artifact", query).content == content

    records = list(wandb_records())
    starts, rows, summaries, artifacts, exits = (
        [getattr(record, kind) for record in records if record.HasField(kind)]
        for kind in ("run", "history", "summary", "artifact", "exit")
    )
    assert len({(x.run_id, x.project, x.run_group) for x in starts}) == 1
    assert (starts[0].project, starts[0].run_group) == ("walks", "duel")
    assert values(starts[-1].config.update).items() >= run.config.items()
    history = [(row.step.num, values(row.item)) for row in rows]
    for name, points in curves.items():
        assert [(step, row[name]) for step, row in history if name in row] == points
    assert [step for step, row in history if "eval/video.path" in row] == [40, 80, 120]
    assert any(values(x.update).get("result") == run.result for x in summaries)
    assert {x.path for x in artifacts[0].manifest.contents} == {
        *contents("duel/0/checkpoints/best")
    }
    assert [x.exit_code for x in exits] == [1, 0]


@pytest.mark.slow
def test_a_tracker_that_was_down_gets_the_run_from_a_resume(server, monkeypatch):
    with bound_socket() as (_, address):
        uri = f"http://me:{SECRET}@{address}"
        words = small("a2c", "log.trackers=[mlflow] out=run")
        output = Command("train", *words, MLFLOW_TRACKING_URI=uri).ends(0)
    assert "mlflow lacks part of this run; rlcli resume sends the rest" in output
    assert SECRET not in output
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{server}")
    run = rlcli.resume("run")
    query = {"run_id": Subject(run.path, "mlflow").read_link().id, "max_results": 99}
    history = ask(server, "metrics/get-history", metric_key="train/updates", **query)["metrics"]
    assert sorted((int(x["step"]), x["value"]) for x in history) == logged(run)["train/updates"]


def test_a_tracker_that_hangs_is_left_behind(monkeypatch, capsys):
    monkeypatch.setattr(trackers, "FINISH_SECONDS", 0.2)
    with bound_socket() as (silent, address):
        silent.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
        run = rlcli.train(small("a2c", "log.trackers=[mlflow]"))
    assert "It did not finish in time." in capsys.readouterr().err
    assert_twins(run, rlcli.train(small("a2c")))


def test_a_studys_trials_are_grouped_and_trackers_do_not_rename_it():
    Path("study/trials/3-ab").mkdir(parents=True)
    Path("study/study.txt").touch()
    trial, lone = (Subject(Path(x).absolute(), "wandb") for x in ("study/trials/3-ab", "lone"))
    assert (trial.group, trial.name) == ("study", "study/trials/3-ab")
    assert (lone.group, lone.name) == (None, "lone")
    jobs = (Composer().job(["env=CartPole", f"log.trackers=[{x}]"]) for x in ("", "wandb"))
    assert len({study_name(job, {}) for job in jobs}) == 1


def test_an_unknown_or_missing_tracker_is_refused(monkeypatch):
    with pytest.raises(rlcli.UsageError, match=r"log\.trackers"):
        rlcli.train(small("a2c", "log.trackers=[neptune]"))
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(rlcli.UsageError, match=r'pip install "\.\[wandb\]"'):
        rlcli.train(small("a2c", "log.trackers=[wandb]"))
