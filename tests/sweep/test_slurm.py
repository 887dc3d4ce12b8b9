"""A sweep on Slurm itself. `make test-slurm` starts a cluster for it; it takes some minutes."""

import os
from pathlib import Path

import pytest
from run_tools import read_json, same_weights, small, weights


@pytest.mark.skipif(os.environ.get("RLCLI_TEST_SLURM") != "1", reason="needs make test-slurm")
def test_jobs_that_reach_their_time_limit_are_requeued_and_lose_nothing(cli, train):
    words = small("sac", "steps=1000 log.every=100 checkpoint.every=0")
    launcher = "hydra/launcher=submitit_slurm hydra.launcher.timeout_min=2"
    launcher += " hydra.launcher.signal_delay_s=40 hydra.launcher.max_num_timeout=5"
    done = cli("train", "-m", *words, "seed=0,1", "env.kwargs.nap=0.09", *launcher.split(), "out=s")
    assert done.stderr.count("Finished with return") == 2
    for seed in 0, 1:
        run = Path("s", str(seed))
        assert 0 < read_json(run, "origin.json")["resumes"][0]["step"] < 1000
        assert same_weights(weights(run), weights(train(*words, seed=seed)))
