"""`rlcli tune` on a PostgreSQL server of the test's own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import optuna
import psycopg
import pytest
from optuna.trial import TrialState
from sweep_tools import TINY, notes, started, wait_for, wait_until_no_process_is_left

SEARCH = "tune", *TINY, "space=none", "env.kwargs.pay=interval(0,10)", "confirm=1", "seeds=1"
INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="")

pytestmark = pytest.mark.skipif(not INITDB, reason="needs PostgreSQL's server programs")


class Server:
    def __init__(self, folder):
        self.folder, self.user = folder, "nobody" if os.geteuid() == 0 else None  # it refuses root
        if self.user:
            shutil.chown(folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"rlcli@127.0.0.1:{self.port}/postgres"
        self.url = f"postgresql+psycopg://{self.address}"
        self.run("initdb", "--username=rlcli", "--auth=trust", "--no-sync", "--locale=C", "-EUTF8")

    def run(self, program, *words):
        command = [Path(INITDB).resolve().with_name(program), "--pgdata=data", *words]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, timeout=120)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -F"
        self.run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def stop(self):
        self.run("pg_ctl", "stop", "--mode=fast")

    def execute(self, statement):
        with psycopg.connect(f"postgresql://{self.address}") as connection:
            connection.execute(statement)

    def trials(self):
        return optuna.load_study(study_name=None, storage=self.url).trials


@pytest.fixture
def server():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # which its user can reach
        server = Server(folder)
        server.start()
        yield server
        server.stop()


@pytest.mark.slow
def test_a_study_waits_for_a_server_that_restarts(server):
    Path("slow").touch()
    with started(*SEARCH, "trials=2", "workers=1", f"storage={server.url}") as process:
        wait_for(notes)
        server.stop()
        Path("slow").unlink()
        wait_for(lambda: "Waiting for the study's storage" in Path("stderr.txt").read_text())
        server.start()
        assert process.wait() == 0, Path("stderr.txt").read_text()
    assert "Traceback" not in Path("stderr.txt").read_text()
    assert [trial.state for trial in server.trials()] == [TrialState.COMPLETE] * 2


@pytest.mark.slow
def test_a_lost_machines_trial_is_run_again_once_its_heartbeat_is_old(server):
    words = *SEARCH, "trials=2", "workers=1", f"storage={server.url}"
    Path("slow").touch()
    with started(*words, "out=lost"):
        wait_for(notes)
    wait_until_no_process_is_left()

    with started(*words, "out=here") as process:
        wait_for(lambda: "Waiting for trials" in Path("stderr.txt").read_text())
        assert [trial.state.name for trial in server.trials()] == ["RUNNING", "COMPLETE"]
        server.execute("UPDATE trial_heartbeats SET heartbeat = heartbeat - interval '1 hour'")
        assert process.wait() == 0, Path("stderr.txt").read_text()
    lost, _, again = server.trials()
    assert (lost.state, again.state) == (TrialState.FAIL, TrialState.COMPLETE)
    assert again.params == lost.params
    assert "Trials: 2 finished\n" in Path("stderr.txt").read_text()
