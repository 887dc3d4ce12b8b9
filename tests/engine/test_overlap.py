"""Updates that run while a slow env steps."""

import sys
import threading
import time
from contextlib import closing

import pytest
import torch
from run_tools import same_weights, weights

import rlcli
from rlcli import machine
from rlcli.engine.cpu.overlap import Overlap


@pytest.fixture
def overlap(monkeypatch):
    """One that has seen a slow step."""
    monkeypatch.setattr(machine, "cores", lambda: 2)
    with closing(Overlap(lambda: True)) as overlap:
        overlap.run(lambda: None, lambda: time.sleep(0.1))
        yield overlap


def thread_of_update(overlap):
    threads = []
    overlap.run(lambda: threads.append(threading.current_thread()), lambda: None)
    return threads[0]


def test_an_update_runs_while_a_slow_env_steps(overlap):
    both, interval = threading.Barrier(2, timeout=30), sys.getswitchinterval()
    assert overlap.run(both.wait, lambda: both.wait() in (0, 1))
    assert sys.getswitchinterval() == interval


@pytest.mark.parametrize(("cores", "is_safe"), [(1, True), (2, False)])
def test_they_take_turns_on_one_core_or_where_it_is_not_safe(monkeypatch, cores, is_safe):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    overlap = Overlap(lambda: is_safe)
    overlap.run(lambda: None, lambda: time.sleep(0.1))
    assert thread_of_update(overlap) is threading.current_thread()


def test_an_env_that_uses_torch_draws_after_the_update_and_then_takes_turns(overlap):
    drawn = []

    def update():
        time.sleep(0.05)
        drawn.append(torch.rand(()))

    torch.manual_seed(0)
    overlap.run(update, lambda: drawn.append(-torch.rand(())))
    torch.manual_seed(0)
    assert drawn == [torch.rand(()), -torch.rand(())]
    assert thread_of_update(overlap) is threading.current_thread()


def test_an_error_on_either_side_is_raised_once_the_update_is_over(overlap):
    done = []
    with pytest.raises(ZeroDivisionError):
        overlap.run(lambda: 1 / 0, lambda: None)
    with pytest.raises(ZeroDivisionError):
        overlap.run(lambda: done.append(time.sleep(0.05)), lambda: 1 / 0)
    assert done


def test_the_other_thread_flushes_denormals_too(overlap):
    halves = []
    overlap.run(lambda: halves.append(sys.float_info.min / 2), lambda: None)
    assert halves == [0]


def test_a_run_learns_the_same_weights_with_the_thread_as_without(monkeypatch):
    words = "algo=sac env=Pendulum compile=true steps=400 eval.episodes=1 algo.warmup_steps=200"
    words += " algo.overlap=true env.wrappers=[run_envs.Slow] env.max_episode_steps=30 threads=1"
    runs, had_thread = [], []

    def look(event):
        had_thread[-1] |= any(x.name.startswith("updates") for x in threading.enumerate())

    for cores in 1, 2:
        monkeypatch.setattr(machine, "cores", lambda cores=cores: cores)
        had_thread.append(False)
        runs.append(rlcli.train(words.split(), out=f"on-{cores}", quiet=True, callbacks=[look]))
    assert had_thread == [False, True]
    assert same_weights(*map(weights, runs))
