"""Workers: processes that share an import, and fail alone."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from rlcli.commands.worker import Crew
from rlcli.errors import Interrupted, RunError


@pytest.fixture
def crew():
    before = set(psutil.Process().children(recursive=True))
    with closing(Crew()) as workers:
        yield workers
    assert set(psutil.Process().children(recursive=True)) <= before


def test_only_workers_with_the_same_variables_share_a_keeper(crew):
    crew.start([{"SHARE": "a"}, {"SHARE": "b"}, {"SHARE": "a"}])
    assert [worker.call(os.getenv, "SHARE") for worker in crew.values()] == ["a", "b", "a"]
    first, second, third = (worker.call(os.getppid) for worker in crew.values())
    assert first == third != second
    crew.start([{"SHARE": "a"}])
    assert [worker.call(os.getppid) for worker in crew.values()] == [first]
    assert not psutil.pid_exists(second)


def test_each_death_is_named_and_spares_the_others(crew):
    crew.start([{}] * 5)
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
from rlcli.commands.worker import Crew
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_NOFILE, (24, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
crew = Crew()
crew.start([{}] * 12)
print(len({worker.call(os.getpid) for worker in crew.values()}))
crew.close()
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=300) == b"12\n"


def test_a_worker_outlives_its_keeper_and_its_death_is_still_seen(crew):
    os.kill(crew[0].call(os.getppid), signal.SIGKILL)
    assert crew[0].call(abs, -2) == 2
    with pytest.raises(RunError, match="died"):
        crew[0].call(os._exit, 3)


def test_workers_that_are_closed_as_they_start_are_never_forked(crew):
    crew.start([{}] * 2)
    assert [worker.close() for worker in crew.values()] == [-signal.SIGTERM] * 2
