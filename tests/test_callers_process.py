"""The Python API leaves its caller's process as it found it."""

import os
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from run_tools import small

import rlcli

MEDDLER = """
import os, random, sys
import numpy, run_envs, torch

class Layer(torch.nn.Tanh):
    pass

class Env(run_envs.Walk):
    def reset(self, **options):
        random.seed(1), numpy.random.seed(1), torch.manual_seed(1)
        os.environ["MEDDLED"] = os.environ["RLCLI_CACHE_DIR"] = "1"
        sys.path.append("meddled")
        os.chdir(os.path.dirname(__file__) + "/elsewhere")
        if os.environ.get("FAIL"):
            raise RuntimeError("failed")
        return super().reset(**options)

    def late(self):
        import meddlers_helper
        return meddlers_helper.VALUE
"""
WORDS = small("a2c", "env=meddler:Env algo.activation=meddler.Layer steps=8")


@pytest.fixture(autouse=True)
def meddler():
    Path("meddler.py").write_text(MEDDLER)
    Path("meddlers_helper.py").write_text("VALUE = 7")
    Path("elsewhere").mkdir()
    yield
    for name in "meddler", "meddlers_helper":
        sys.modules.pop(name, None)


def process_state():
    arrays = pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()
    return random.getstate(), arrays, [*sys.path], dict(os.environ), os.getcwd()


def test_every_function_restores_the_process_even_when_it_fails(monkeypatch):
    before = process_state()
    run = rlcli.train(WORDS, out="run")
    assert process_state() == before
    for function in rlcli.evaluate, rlcli.load, rlcli.report, lambda r: rlcli.resume(r, steps=16):
        function(run)
        assert process_state() == before
    rlcli.export(run)
    assert process_state() == before
    monkeypatch.setenv("FAIL", "1")
    before = process_state()
    for function in rlcli.evaluate, lambda r: rlcli.train(config_from=r.path):
        with pytest.raises(Exception, match="failed"):
            function(run)
        assert process_state() == before


def test_the_runs_env_and_policy_work_afterwards_from_any_folder(monkeypatch):
    run = rlcli.train(WORDS, out=Path("run").absolute())
    policy = rlcli.load(run)
    monkeypatch.chdir("elsewhere")
    env = run.make_env()
    assert env.unwrapped.late() == 7
    obs = env.observation_space.sample()
    assert np.array_equal(pickle.loads(pickle.dumps(policy)).act(obs), policy.act(obs))
