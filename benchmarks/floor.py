"""The least time that a case's env step can take here: its matrix products, and the env itself."""

import copy
import itertools
import time
import timeit
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import ours
import torch
from cases import WARMUP_STEPS, Case
from torch.utils.flop_counter import FlopCounterMode

from rlcli.engine.cpu.matmul import onednn_product
from rlcli.engine.device import computing
from rlcli.loop.stop import StopRequest

SIDE = 2048
ENV_SECONDS = 0.5


def product_rate(thread_counts: Sequence[int]) -> float:
    """The most fp32 operations a second that torch reaches in a large matrix product."""
    left, right = torch.rand(2, SIDE, SIDE)
    seconds = []
    for threads, product in itertools.product(thread_counts, (torch.mm, onednn_product)):
        with computing(torch.device("cpu"), threads):
            seconds += timeit.repeat(partial(product, left, right), number=1, repeat=4)
    return 2 * SIDE**3 / min(seconds)


def operations_per_step(case: Case) -> float:
    """In the products and convolutions of acting and learning, counted in an eager run."""
    if case.rollout_steps:  # the count for each step is the same in a rollout of one minibatch
        case = replace(case, rollout_steps=case.batch_size // case.num_envs)
    warmup, steps = (0, case.batch_size) if case.rollout_steps else (WARMUP_STEPS, 4)
    with ours.assembled(case, compile=False, threads=1) as setup:
        learner, collector = setup.learner, setup.learner.collector

        def train_until(last_step: int) -> None:
            while collector.steps < last_step:
                collector.step(learner)
                learner.learn(StopRequest())

        collector.begin(0)
        train_until(warmup)
        with FlopCounterMode(display=False) as counter:
            train_until(warmup + steps)
    return counter.get_total_flops() / steps


def env_seconds_per_step(case: Case) -> float:
    """With an untrained policy's actions and the vectorizer that rlcli chooses, resets included."""
    with ours.assembled(case, compile=False, threads=1) as setup:
        collector, envs = setup.learner.collector, setup.learner.collector.envs
        collector.begin(0)
        actions = itertools.cycle([copy.deepcopy(collector.explore()[0]) for _ in range(64)])
        start, steps = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < ENV_SECONDS:
            if endings := envs.step(next(actions)):
                envs.reset(list(endings))
            steps += envs.count
    return seconds / steps
