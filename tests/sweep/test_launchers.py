"""Sweeps under Hydra's joblib, submitit and Ray launchers."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from sweep_tools import (
    TINY,
    notes,
    result,
    saved_steps,
    started,
    wait_for,
    wait_until_no_process_is_left,
)

from rlcli import machine

SUPPORT = Path(__file__).parents[1] / "support"
JOBLIB = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"


def signal_all(pid, signum):
    """As a scheduler does, to every process of the command."""
    for process in psutil.Process(pid), *psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signum)


@pytest.fixture
def local_env(monkeypatch):
    """An env that can be found only in the folder that the command is started in."""
    shutil.copy(SUPPORT / "sweep_envs.py", "my_env.py")
    monkeypatch.delenv("PYTHONPATH")
    return "env=my_env:Paying"


@pytest.mark.slow
def test_joblib_finds_a_local_env_in_subprocesses_and_passes_on_its_error(cli, local_env):
    subprocesses = "env.num_envs=2", "env.vectorizer=async"
    faults = "env.kwargs.fault=step,crash,null"
    done = cli("train", "-m", *TINY, local_env, *subprocesses, faults, *JOBLIB, "out=s", status=1)

    assert "the arm fell off" in done.stderr
    assert "my_env.py" in Path("s/0/failure.txt").read_text()
    assert Path("s/1/failure.txt").exists()
    assert result("s/2")["return_mean"] == 1
    assert {note["cores"] for note in notes()} == {str(max(1, machine.cores() // 2))}
    wait_until_no_process_is_left()


@pytest.mark.slow
def test_joblib_is_hydras_launcher_and_keeps_its_workers(cli):
    done = cli("train", "-m", *TINY, "seed=range(4)", *JOBLIB, "hydra.launcher.verbose=1", "out=s")
    assert "LokyBackend with 2 concurrent workers" in done.stderr
    assert len(notes()) == 4
    assert len({note["pid"] for note in notes()}) <= 2
    assert {note["safe_path"] for note in notes()} == {None}
    assert "seed=range(4)" in Path("s/0/origin.json").read_text()


def test_a_refused_joblib_sweep_leaves_nothing(cli):
    done = cli("train", "-m", *TINY, "algo=a2c,sac", *JOBLIB, status=2)
    assert "Traceback" not in done.stderr
    assert not list(Path().iterdir())
    wait_until_no_process_is_left()


@pytest.mark.parametrize(
    ("signum", "send"),
    [
        (signal.SIGINT, os.killpg),
        (signal.SIGTERM, os.killpg),
        (signal.SIGKILL, os.kill),
        (signal.SIGTERM, signal_all),
    ],
    ids=["ctrl-c", "sigterm", "killed", "scheduler"],
)
@pytest.mark.slow
def test_a_stopped_joblib_sweep_saves_its_jobs_and_leaves_no_process(cli, signum, send):
    Path("slow").touch()
    with started("train", "-m", *TINY, "seed=0,1,2", *JOBLIB, "out=s") as process:
        wait_for(lambda: len(notes()) == 2)
        send(process.pid, signum)
        if signum != signal.SIGKILL:
            assert process.wait() == 128 + signum
            assert saved_steps("s/0")  # before the command ends
            assert "Traceback" not in Path("stderr.txt").read_text()
        wait_until_no_process_is_left()
    for run in "s/0", "s/1":
        assert 20 <= max(saved_steps(run)) < 400
    assert not Path("s/2/config.yaml").exists()
    assert not list(Path("s").glob("*/failure.txt"))

    if signum == signal.SIGINT:
        done = cli("resume", "s")
        assert "2 at a time" in done.stderr
        assert done.stderr.count("Resuming from step") == 2
        assert [result(f"s/{number}")["steps"] for number in range(3)] == [400] * 3


@pytest.mark.slow
def test_a_job_that_submitit_preempts_saves_and_resumes_itself(local_env):
    Path("slow").touch()
    launcher = "hydra/launcher=submitit_local"
    with started("train", "-m", *TINY, local_env, "seed=0,1", launcher, "out=s") as process:
        wait_for(notes)
        trainer = psutil.Process(notes()[0]["pid"])
        # As Slurm does: SIGTERM to every process of the job, and then its warning signal.
        task = trainer.parent()
        for each in task, *task.children(recursive=True):
            each.terminate()
        task.send_signal(signal.SIGUSR2)
        wait_for(lambda: not task.is_running())
        Path("slow").unlink()
        assert process.wait() == 0, Path("stderr.txt").read_text()

    logs = "".join(path.read_text() for path in Path("s/.submitit").glob("*/*_log.*"))
    assert "Requeued job" in logs
    assert "Resuming from step" in logs
    assert [result(f"s/{number}")["steps"] for number in (0, 1)] == [400, 400]
    wait_until_no_process_is_left()


@pytest.mark.parametrize(("gpus", "minutes"), [("4,6", None), (None, 90)])
@pytest.mark.slow
def test_submitit_local_hides_no_gpu_and_sets_no_time_limit(cli, monkeypatch, gpus, minutes):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus or "")
    if gpus is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    limit = [f"hydra.launcher.timeout_min={minutes}"] if minutes else []
    cli("train", "-m", *TINY, "device=cpu", "hydra/launcher=submitit_local", *limit)
    (note,) = notes()
    assert note["gpus"] == gpus
    seconds = int(note["time_limit"])
    assert seconds == 60 * minutes if minutes else seconds > 10 * 365 * 24 * 3600


@pytest.mark.slow
def test_ctrl_c_saves_a_submitit_job():
    Path("slow").touch()
    with started("train", "-m", *TINY, "hydra/launcher=submitit_local", "out=s") as process:
        wait_for(notes)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 128 + signal.SIGINT
        assert 20 <= max(saved_steps("s/0")) < 400
        wait_until_no_process_is_left()


@pytest.fixture
def ray_address(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray to loopback
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # for this one head
    # A short path, as Ray's sockets go there. The head runs elsewhere than the sweep, too.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        command = [sys.executable, "-P", SUPPORT / "ray_head.py", folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, text=True, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address


@pytest.mark.slow
def test_ray_runs_the_jobs_and_one_whose_worker_is_lost_resumes_itself(local_env, ray_address):
    Path("slow").touch()
    ray = "hydra/launcher=ray", f"hydra.launcher.ray.init.address={ray_address}"
    words = *TINY, local_env, "env.kwargs.fault=null,step", *ray, "out=s"
    with started("train", "-m", *words) as process:
        wait_for(lambda: notes() or process.poll() is not None)
        assert notes(), Path("stderr.txt").read_text()
        psutil.Process(notes()[0]["pid"]).parent().kill()
        wait_for(lambda: len(notes()) == 2 or process.poll() is not None)
        Path("slow").unlink()
        assert process.wait() == 1

    assert result("s/0")["steps"] == 400, Path("stderr.txt").read_text()
    assert "the arm fell off" in Path("stderr.txt").read_text()
    assert [note["cores"] for note in notes()] == ["1", "1"]
