"""Workers: processes that share an import, and fail alone."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import threadpoolctl

from rlcli import machine
from rlcli.cli.main import main
from rlcli.config.composer import Composer
from rlcli.errors import Interrupted, RunError
from rlcli.processes.forks import keeper
from rlcli.processes.worker import Crew
from rlcli.sweep.jobs import check_all, finish


@pytest.fixture
def crew():
    before = set(psutil.Process().children(recursive=True))
    with closing(Crew()) as workers:
        yield workers
    assert set(psutil.Process().children(recursive=True)) <= before


def test_workers_share_a_keeper_whenever_they_start_and_have_their_own_variables(crew, monkeypatch):
    keeper.start()
    monkeypatch.setattr(sys, "argv", ["as it is now"])
    for slot, share in enumerate("ab"):
        crew[slot].keep_to({"SHARE": share})
    assert [crew[slot].call(os.getenv, "SHARE") for slot in range(3)] == ["a", "b", None]
    assert crew[2].call(eval, "__import__('sys').argv") == ["as it is now"]
    (parent,) = {worker.call(os.getppid) for worker in crew.values()}
    with pytest.raises(RunError):
        crew[0].call(os._exit, 3)
    assert crew[0].call(os.getppid) == parent


def blas_threads(worker):
    pools = worker.call(threadpoolctl.threadpool_info)
    return {pool["num_threads"] for pool in pools if pool["internal_api"] == "openblas"}


@pytest.mark.skipif(machine.cores() < 2, reason="needs two cores to share out")
def test_numpy_keeps_to_a_workers_share_or_to_its_own_variable(crew, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    for share in 1, 2:
        crew[share].keep_to({"OMP_NUM_THREADS": str(share)})
        assert blas_threads(crew[share]) == {share}
    assert blas_threads(crew[0]) == {machine.cores()}
    assert crew[0].call(os.getenv, "OMP_NUM_THREADS") == os.getenv("OMP_NUM_THREADS")
    crew.close()
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    assert blas_threads(crew[0]) == {1}


def test_a_worker_checks_and_trains_without_importing_hydra(crew):
    job = Composer().job(["algo=a2c", "env=CartPole", "steps=40", "compile=false"])
    check_all(crew[0], [("", job)])
    assert crew[0].call(finish, job, Path("run").absolute(), "")["steps"] > 0
    assert not crew[0].call(eval, "'hydra' in __import__('sys').modules")


def test_a_worker_holds_no_connection_of_another(crew):
    counts = [psutil.Process(crew[slot].call(os.getpid)).num_fds() for slot in range(3)]
    assert len(set(counts)) == 1


def test_each_death_is_named_and_spares_the_others(crew):
    survivor = crew[0].call(os.getpid)
    with pytest.raises(RunError, match="ended with status 3"):
        crew[1].call(os._exit, 3)
    with pytest.raises(RunError, match="died of SIGKILL"):
        crew[2].call(os.killpg, 0, signal.SIGKILL)
    with pytest.raises(RunError, match="ZeroDivisionError"):
        crew[3].call(divmod, 1, 0)
    crew[4].stop_signal = lambda: signal.SIGTERM
    with pytest.raises(Interrupted):
        crew[4].call(time.sleep, 600)
    assert crew[0].call(os.getpid) == survivor
    assert crew[1].call(abs, -2) == 2


def test_a_second_ctrl_c_ends_a_call_that_python_cannot_interrupt(crew):
    crew[0].call(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    crew[0].stop_signal = lambda: signal.SIGINT
    with pytest.raises(RunError, match="SIGALRM"):
        crew[0].call(time.sleep, 600)


def test_workers_start_and_end_under_a_low_file_limit_and_with_sigchld_ignored():
    script = """
import os, resource, signal
from rlcli.processes.worker import Crew
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_NOFILE, (24, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
crew = Crew()
print(len({crew[slot].call(os.getpid) for slot in range(12)}))
crew.close()
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=300) == b"12\n"


def test_a_worker_outlives_its_keeper_and_its_death_is_still_seen(crew):
    os.kill(crew[0].call(os.getppid), signal.SIGKILL)
    assert crew[0].call(abs, -2) == 2
    with pytest.raises(RunError, match="died"):
        crew[0].call(os._exit, 3)


def test_a_keeper_that_has_died_is_replaced(crew):
    first = psutil.Process(crew[0].call(os.getppid))
    first.kill()
    while first.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
    assert crew[1].call(os.getppid) != first.pid


def test_a_worker_that_is_ended_as_its_keeper_starts_is_never_forked(crew):
    assert keeper.fork({}).end() == -signal.SIGTERM


def test_a_refused_sweep_leaves_no_process(crew):
    assert main(["train", "-m", "algo=sac", "env=Pendulum", "sead=1,2"]) == 2
