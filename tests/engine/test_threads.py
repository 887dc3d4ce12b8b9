"""Compiled steps take their threads only while those pay, and the result never shows it."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from run_tools import weights

from rlcli.engine import internals
from rlcli.engine.cpu import compiler, thread_switch
from rlcli.engine.cpu.governor import Governor
from rlcli.engine.device import computing
from rlcli.engine.trace import record
from rlcli.nets.trunk import Trunk


class Machine:
    """A governed step on a clock of its own. `costs` are its seconds alone and on threads."""

    def __init__(self):
        self.now, self.threaded, self.costs = 0.0, None, None
        self.step = Governor(self.launch, partial(setattr, self, "threaded"), lambda: self.now)

    def launch(self):
        self.now += self.costs[self.threaded]

    def share_of_the_best(self, costs, seconds, between_calls=0.0):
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
    assert Machine().share_of_the_best(costs, 10_000 * faster, between_calls) > 0.98


def test_it_follows_a_machine_that_keeps_changing():
    machine, near, far, crowded = Machine(), (8e-4, 6e-4), (8e-4, 1e-3), (8e-4, 0.08)
    for costs in near, far, near, crowded:
        assert machine.share_of_the_best(costs, 20) > 0.97


def test_a_process_suspended_during_a_trial_gets_its_threads_back():
    machine = Machine()
    machine.share_of_the_best((1e-3, 2e-3), 1)
    while not machine.threaded:
        machine.step()
    machine.share_of_the_best((3600, 3600), 1)
    machine.share_of_the_best((2e-3, 1e-3), 31)
    assert machine.share_of_the_best((2e-3, 1e-3), 10) > 0.98


def test_the_switch_rests_the_other_threads_and_changes_no_bit():
    generator = torch.Generator().manual_seed(0)
    left, right = torch.randn(2, 200, 200, generator=generator)
    index = torch.randint(5, (40_000,), generator=generator)
    results = torch.zeros(200, 200), torch.zeros(200), torch.zeros(()), torch.zeros(5)

    def step():
        product = (left @ right).tanh()
        bins = torch.zeros(5).index_put((index,), product.flatten(), accumulate=True)
        found = product, product.sum(0), product.sum(), bins
        return [result.copy_(x) for result, x in zip(results, found, strict=True)]

    tape, inputs = record(step)
    (entry,) = compiler.build_missing([tape], 3)
    launch, use_threads = internals.load_library(entry.library()), thread_switch.of(entry.library())

    def outcome(threaded):
        """Its results, and whether it started threads. OpenMP has a team for each caller."""
        use_threads(threaded)
        before = {thread.id for thread in psutil.Process().threads()}
        launch(inputs)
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
def test_every_thread_flushes_denormals_while_a_run_lasts_and_none_after(threads_exist):
    def share_kept():
        torch.set_num_threads(3)
        return np.count_nonzero((torch.full([300_000], 1e-30) * 1e-10).view(torch.int32)) / 300_000

    def around_a_run():
        assert not threads_exist or share_kept() == 1
        with computing(torch.device("cpu"), 3):
            during = share_kept()
        return during, share_kept()

    before = torch.get_num_threads()
    with ThreadPoolExecutor(1) as caller:
        shares = caller.submit(around_a_run).result()
    torch.set_num_threads(before)
    assert shares == (0, 1)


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
