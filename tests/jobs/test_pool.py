"""The pool's workers: reused while they are sound, and failing alone."""

import os
import signal
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sweep_tools import wait_until_no_process_is_left

from rlcli import RunError, machine
from rlcli.config.composer import Composer
from rlcli.errors import Interrupted
from rlcli.jobs.needs import Needs, allocate, check_all
from rlcli.jobs.pool import Pool
from rlcli.jobs.worker import finish
from rlcli.store.sweep import SweepFolder


@pytest.fixture
def pool():
    with closing(Pool()) as pool:
        yield pool
    wait_until_no_process_is_left()


def test_a_worker_checks_and_trains_without_importing_hydra(pool):
    job = Composer().job(["algo=a2c", "env=CartPole", "steps=40", "compile=false"])
    check_all(pool, [("", job)])
    assert pool.call(partial(finish, job, Path("run")))["steps"] > 0
    assert pool.call(partial(eval, "'hydra' in __import__('sys').modules")) is False


def test_a_worker_is_reused_until_it_has_leaked(pool):
    first = pool.call(os.getpid)
    pool.call(partial(os.chdir, "/"))
    assert pool.call(os.getcwd) == os.getcwd()
    pool.call(partial(exec, "(lambda cycle: cycle.append(cycle))([b'x' * 300_000_000])"))
    assert pool.call(os.getpid) == first
    assert pool.call(partial(exec, "import sys; sys.leak = b'x' * 300_000_000")) is None
    assert not psutil.pid_exists(first)


def test_each_failure_is_named_and_spares_the_other_workers():
    with closing(Pool([{"SLOT": "a"}, {"SLOT": "b"}])) as pool:
        pool.submit("patient", partial(time.sleep, 600))
        assert pool.call(partial(os.getenv, "SLOT")) == "b"
        for call, words in [
            (partial(os._exit, 3), "ended with status 3"),
            (partial(os.killpg, 0, signal.SIGKILL), "died of SIGKILL"),
            (partial(divmod, 1, 0), "ZeroDivisionError"),
        ]:
            assert isinstance(error := pool.call(call), RunError)
            assert words in str(error)
        pool.signal_jobs(signal.SIGTERM)
        key, outcome = pool.wait(60)
        assert (key, type(outcome)) == ("patient", Interrupted)


def test_a_worker_that_died_while_idle_fails_no_job(pool):
    os.kill(first := pool.call(os.getpid), signal.SIGKILL)
    while psutil.pid_exists(first):
        time.sleep(0.01)
    assert pool.call(partial(abs, -2)) == 2


@settings(max_examples=100)
@given(st.integers(1, 64), st.integers(1, 8), st.integers(0, 8), st.integers(1, 100))
def test_an_allocation_never_exceeds_the_machine(cores, threads, gpus, jobs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "cores", lambda: cores)
        patch.setenv("CUDA_VISIBLE_DEVICES", ",".join(f"GPU-{n}" for n in range(gpus)))
        environments = allocate(Needs(threads, gpus), jobs)
    slots = len(environments)
    assert sum(int(each["OMP_NUM_THREADS"]) for each in environments) <= cores
    assert slots == 1 or slots * threads <= cores
    assert (slots + 1) * threads > cores or slots in (gpus, jobs)
    if gpus:
        given_out = [each["CUDA_VISIBLE_DEVICES"] for each in environments]
        assert given_out == [f"GPU-{n}" for n in range(slots)]


def test_more_jobs_than_gpus_take_them_in_turn_unless_a_job_names_its_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    for names_gpu, expected in (False, ["4", "6", "4", "6"]), (True, ["4,6"] * 4):
        environments = allocate(Needs(1, 2, names_gpu), jobs=9, wanted=4)
        assert [each["CUDA_VISIBLE_DEVICES"] for each in environments] == expected


def test_a_slot_is_taken_for_as_long_as_its_lock_is_kept():
    folder = SweepFolder(Path("s"))
    locks = dict(folder.claim_slot() for _ in range(3))
    assert list(locks) == [0, 1, 2]
    del locks[1]
    assert folder.claim_slot()[0] == 1
