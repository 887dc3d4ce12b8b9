"""Compiled steps take their threads only while those pay, and the result never shows it."""

import hashlib
import itertools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from run_tools import weights

from rlcli.engine.cpu import cache, compiler, library, openmp
from rlcli.engine.cpu.governor import Governor
from rlcli.engine.device import computing, using_threads
from rlcli.engine.trace import record
from rlcli.nets.trunk import Trunk

CPU = torch.device("cpu")


class Machine:
    """A governed step on a clock of its own. `costs` are its seconds alone and on threads."""

    def __init__(self):
        self.now, self.threaded, self.costs = 0.0, None, None
        self.step = Governor(self.launch, partial(setattr, self, "threaded"), lambda: self.now)

    def launch(self):
        self.now += self.costs[self.threaded]

    def fraction_of_the_best(self, costs, seconds, between_calls=0.0):
        self.costs, start, calls = costs, self.now, 0
        while self.now < start + seconds:
            self.step()
            self.now += between_calls
            calls += 1
        return calls * (min(costs) + between_calls) / (self.now - start)


@given(
    faster=st.floats(1e-3, 2),
    times=st.floats(1, 4),
    threads_win=st.booleans(),
    between_calls=st.floats(0, 0.01),
)
def test_trials_cost_little_whichever_way_is_faster(faster, times, threads_win, between_calls):
    costs = (faster * times, faster) if threads_win else (faster, faster * times)
    assert Machine().fraction_of_the_best(costs, 10_000 * faster, between_calls) > 0.98


def test_it_follows_a_machine_that_keeps_changing():
    machine, near, far, crowded = Machine(), (8e-4, 6e-4), (8e-4, 1e-3), (8e-4, 0.08)
    for costs in near, far, near, crowded:
        assert machine.fraction_of_the_best(costs, 20) > 0.97


def test_a_process_suspended_during_a_trial_gets_its_threads_back():
    machine = Machine()
    machine.fraction_of_the_best((1e-3, 2e-3), 1)
    while not machine.threaded:
        machine.step()
    machine.fraction_of_the_best((3600, 3600), 1)
    machine.fraction_of_the_best((2e-3, 1e-3), 31)
    assert machine.fraction_of_the_best((2e-3, 1e-3), 10) > 0.98


@pytest.mark.slow
def test_the_switch_rests_the_other_threads_and_changes_no_bit():
    generator = torch.Generator().manual_seed(0)
    left, right = torch.randn(2, 200, 200, generator=generator)
    index = torch.randint(5, (40_000,), generator=generator)
    results = torch.zeros(200, 200), torch.zeros(200), torch.zeros(()), torch.zeros(5)

    def step():
        hidden = (left @ right).tanh()
        bins = torch.zeros(5).index_put((index,), hidden.flatten(), accumulate=True)
        found = hidden, hidden.sum(0), hidden.sum(), bins
        return [result.copy_(x) for result, x in zip(results, found, strict=True)]

    trace, inputs = record(step)
    compiler.compile_traces([(trace, inputs)], 3)
    (entry,) = cache.entries_for([trace], 3, compiler.find_compiler())
    launch = library.BoundLibrary(entry.library(), inputs)

    def outcome(threaded):
        """Its results, and whether it started threads. OpenMP has a team for each caller."""
        launch.use_threads(threaded)
        before = {thread.id for thread in psutil.Process().threads()}
        launch()
        started = {thread.id for thread in psutil.Process().threads()} - before
        return [result.clone() for result in results], bool(started)

    for _ in range(5):
        left.normal_(generator=generator)
        with ThreadPoolExecutor(1) as caller:
            (alone, started_alone), (shared, started) = caller.map(outcome, [False, True])
        assert (started_alone, started) == (False, True)
        torch.testing.assert_close(alone, shared, rtol=0, atol=0)
        torch.testing.assert_close(alone, [x.clone() for x in step()], rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("threads_exist", [False, True])
@pytest.mark.parametrize("caller_flushes", [False, True])
def test_every_thread_flushes_denormals_in_a_run_and_is_as_it_was_after(
    threads_exist, caller_flushes
):
    def fraction_kept():
        with using_threads(3):
            tiny = torch.full([300_000], 1e-30) * 1e-10
        return np.count_nonzero(tiny.view(torch.int32)) / 300_000

    def around_a_run():
        torch.set_flush_denormal(caller_flushes)
        assert not threads_exist or fraction_kept() == (not caller_flushes)
        with computing(CPU, 1):
            with computing(CPU, 3):
                inner = fraction_kept()
            outer = fraction_kept()
        return inner, outer, fraction_kept()

    with ThreadPoolExecutor(1) as caller:
        assert caller.submit(around_a_run).result() == (0, 0, not caller_flushes)


def test_a_run_leaves_the_callers_thread_count_and_no_watcher(train):
    with using_threads(3):
        running = set(threading.enumerate())
        train("algo=a2c env=CartPole steps=40 threads=2")
        assert torch.get_num_threads() == 3
        assert not [t for t in set(threading.enumerate()) - running if "Executor" in t.name]


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_threads_sleep_only_while_they_wait_for_cores_and_no_bit_changes(monkeypatch):
    """GNU OpenMP sleeps while it has more threads than cores."""
    waited = itertools.count()
    x = torch.randn(300, 300, generator=torch.Generator().manual_seed(0))

    def work():
        return (x @ x).tanh().sum(0)

    def thread_count_reaches(condition):
        return any(
            condition(psutil.Process().num_threads()) or time.sleep(0.05) for _ in range(600)
        )

    monkeypatch.setattr(openmp, "_seconds_waited", lambda: 0)
    with computing(CPU, 2):
        spinning, usual = work(), psutil.Process().num_threads()
        monkeypatch.setattr(openmp, "_seconds_waited", lambda: next(waited))
        assert thread_count_reaches(lambda count: count >= usual + os.cpu_count())
        sleeping = work()
        monkeypatch.setattr(openmp, "_seconds_waited", lambda: 0)
        assert thread_count_reaches(lambda count: count <= usual)
    assert torch.equal(spinning, sleeping)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_threads_that_share_a_core_are_seen_to_wait():
    def hash_on_one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # this thread alone
        barrier.wait()
        hashlib.sha256(bytes(100_000_000))

    barrier = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        before = openmp._seconds_waited()
        [job.result() for job in [pool.submit(hash_on_one_core) for _ in range(3)]]
        assert openmp._seconds_waited() > before


@pytest.mark.slow
def test_a_run_has_the_same_weights_however_its_threads_are_switched(train, monkeypatch):
    def run(pattern):
        choices, calls = itertools.cycle(pattern), []

        def governor(launch, use_threads):
            return lambda: calls.append((use_threads(next(choices)), launch()))

        monkeypatch.setattr(compiler, "Governor", governor)
        finished = train(
            "algo=iqn env=CartPole algo.warmup_steps=10 algo.max_grad_norm=0.01 steps=90",
            compile=True,
            threads=2,
        )
        assert len(calls) >= finished.result["updates"] == 20
        return weights(finished)

    np.testing.assert_equal(run([True]), run([False, False, True]))


@pytest.mark.slow
def test_a_compiled_run_makes_no_eager_pass_on_several_threads(train):
    """Those of evaluations, diagnostics, checks and time limits, which no governor watches."""
    outside, within = set(), set()

    def watch(event):
        outside.add(torch.get_num_threads())
        for trunk in (m for m in event.policy.agent.modules() if isinstance(m, Trunk)):
            trunk.register_forward_hook(lambda *_: within.add(torch.get_num_threads()))

    settings = "algo=a2c env=CartPole env.max_episode_steps=4 steps=400 log.every=200"
    train(settings, compile=True, threads=2, callbacks=[watch])
    assert (outside, within) == ({2}, {1})
