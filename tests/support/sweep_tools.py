"""Starting a command in the background, and watching its files and processes."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

TINY = ("algo=a2c", "env=sweep_envs:Paying", "steps=400", "compile=false", "eval.episodes=2")
TINY += ("preset=none",)


@contextmanager
def started(*words):
    """`rlcli ...` as a shell would start it, in a process group of its own."""
    with Path("stderr.txt").open("w") as stderr:
        command = [sys.executable, "-m", "rlcli", *words]
        process = subprocess.Popen(command, stdout=stderr, stderr=stderr, process_group=0)
    try:
        yield process
    finally:
        Path("slow").unlink(missing_ok=True)
        process.kill()
        process.wait()


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, Path("stderr.txt").read_text()
        time.sleep(0.2)


def notes():
    """One for each time that a `Paying` env has reached its 20th step, oldest first."""
    return [json.loads(path.read_text()) for path in sorted(Path("notes").glob("*"))]


def processes_here():
    """Whatever a test's commands start runs in the test's own folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.cwd() == os.getcwd():
                found.append(process)
    return found


def wait_until_no_process_is_left():
    Path("stderr.txt").touch()
    wait_for(lambda: not processes_here(), seconds=60)


def result(run):
    return json.loads(Path(run, "result.json").read_text())


def saved_steps(run):
    return [int(path.name) for path in Path(run).glob("checkpoints/[0-9]*")]
