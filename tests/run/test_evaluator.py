"""Evaluating never changes training, and an env that allows one copy still finishes."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import simulators
import torch
from run_tools import curves
from space_envs import Toy

import rlcli
from rlcli.run import evaluation

RUN = "algo=a2c steps=40 algo.rollout_steps=5 algo.hidden=[8] log.every=10"


def scores(run):
    return dict(curves(run)["eval/return"])


def workers_left():
    pids = {int(name) for name in os.listdir("pids")}
    assert len(pids) == 2
    return {pid for pid in pids - {os.getpid()} if psutil.pid_exists(pid)}


@pytest.mark.parametrize(
    "settings",
    [
        "eval.every=0",
        "eval.every=10",
        "eval.every=10 env.kwargs.when=reset",
        "eval.every=10 env.kwargs.when=step",
        "eval.every=10 env.kwargs.blocks=true",
        "eval.every=10 env.vectorizer=async",
    ],
)
@pytest.mark.slow(unless="eval.every=10")
def test_a_simulator_that_allows_one_instance_finishes_and_resumes(train, monkeypatch, settings):
    monkeypatch.setattr(evaluation, "OPEN_SECONDS", 1)
    run = train(RUN, "env=simulators:Exclusive eval.episodes=3", settings)
    assert scores(run) == {40: 3}
    assert rlcli.resume(run, steps=50, quiet=True).result["return_mean"] == 3


def test_the_lack_of_a_second_copy_is_said_once_with_its_cause(cli):
    done = cli("train", *RUN.split(), "env=simulators:Exclusive", "eval.every=10", "compile=false")
    (line,) = (line for line in done.stderr.splitlines() if "only after training" in line)
    assert "simulator.lock" in line


@pytest.mark.parametrize("layout", ["", "env.num_envs=2 env.vectorizer=async"])
def test_copies_that_share_a_simulator_train_as_if_never_evaluated(train, layout):
    settings = RUN, "env=simulators:Shared eval.episodes=2", layout
    plain, evaluated = train(*settings), train(*settings, "eval.every=10")
    np.testing.assert_equal(*(rlcli.load(run).get_weights() for run in (plain, evaluated)))
    logged = curves(evaluated)
    assert logged["eval/length"] == [(10, 7), (20, 7), (30, 7), (40, 7)]
    assert {length for _, length in logged["train/length"]} == {7}


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.slow
def test_a_worker_gives_the_score_that_this_process_gives(train, deterministic):
    class Noisy(Toy):
        def pay(self, action):
            return action + random.random() + np.random.rand() + torch.rand(()).item()

    settings = f"{RUN} env.num_envs=2 eval.episodes=5 eval.deterministic={deterministic}"
    in_worker = scores(train(settings, "eval.every=20", env=Noisy))[20]
    assert scores(train(settings.replace("steps=40", "steps=20"), env=Noisy)) == {20: in_worker}


def test_a_worker_sees_what_the_script_set_and_registered(train, monkeypatch):
    monkeypatch.setattr(simulators, "PAY", 2.0)
    monkeypatch.setattr(simulators.Adjustable, "factor", 5)
    spec = gym.envs.registration.EnvSpec("Adjustable-v0", "simulators:Adjustable")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    run = train(RUN, "eval.every=20", env=lambda: gym.make("Adjustable-v0"))
    assert scores(run) == {20: 30, 40: 30}


@pytest.mark.parametrize("vectorizer", ["sync", "async"])
def test_a_worker_sees_objects_functions_and_private_values(train, monkeypatch, vectorizer):
    monkeypatch.setattr(simulators.RULES, "pay", 2)
    monkeypatch.setattr(simulators, "_TABLE", np.full(200_000, 3.0))
    monkeypatch.setattr(simulators, "bonus", lambda: 5)
    run = train(RUN, f"eval.every=20 env=simulators:Configured env.vectorizer={vectorizer}")
    assert scores(run) == dict.fromkeys([20, 40], 3 * 2 * 3 * 5)


def test_functions_of_the_global_generators_follow_the_seeds_in_a_worker(train):
    evaluated = scores(train(RUN, "eval.every=20 env=simulators:Random"))
    assert evaluated[20] == evaluated[40]


def test_a_worker_follows_a_callback_that_changes_a_module(train, monkeypatch):
    def harder(event):
        monkeypatch.setattr(simulators, "PAY", event.step)

    run = train(RUN, "eval.every=10 env=simulators:Adjustable", callbacks=[harder])
    assert scores(run) == {step: 3 * step for step in (10, 20, 30, 40)}


def test_a_worker_follows_a_callback_that_changes_what_a_factory_holds(train):
    level = [0]

    class Levelled(Toy):
        def pay(self, action):
            return level[-1]

    run = train(RUN, "eval.every=10", env=Levelled, callbacks=[lambda e: level.append(e.step)])
    assert scores(run) == {step: 3 * step for step in (10, 20, 30, 40)}


def test_a_factory_that_cannot_be_pickled_is_evaluated_at_the_end(train):
    lock = threading.Lock()
    assert scores(train(RUN, "eval.every=10", env=lambda: lock and Toy())) == {40: 3}


def test_one_worker_serves_every_evaluation_and_ends_with_the_run(train):
    run = train(RUN, f"env=simulators:Traced env.kwargs.trainer={os.getpid()} eval.every=10")
    assert len(scores(run)) == 4
    assert not workers_left()


def test_a_worker_that_crashes_fails_the_run_and_loses_no_steps(train):
    env = f"env=simulators:Traced env.kwargs.trainer={os.getpid()} env.kwargs.fault=crash"
    with pytest.raises(rlcli.RunError, match="simulators:Traced ended with status 3"):
        train(RUN, env, "eval.every=20 out=run")
    assert not workers_left()
    assert rlcli.evaluate("run")["step"] == 20


@pytest.mark.slow
def test_an_evaluation_that_hangs_can_be_stopped():
    script = (
        "import os, sys, rlcli\n"
        "rlcli.train(sys.argv[1:], f'env.kwargs.trainer={os.getpid()}', compile=False, out='run')"
    )
    words = f"{RUN} env=simulators:Traced env.kwargs.fault=hang eval.every=20".split()
    with subprocess.Popen([sys.executable, "-c", script, *words]) as trainer:
        while trainer.poll() is None and not Path("hanging").exists():
            time.sleep(0.05)
        trainer.send_signal(signal.SIGINT)
    assert Path("hanging").exists()
    assert not workers_left()
    assert Path("run/checkpoints/20").exists()
