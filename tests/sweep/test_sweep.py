"""`rlcli train -m` and `rlcli resume SWEEP`, on Hydra's basic launcher."""

import itertools
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
import yaml
from sweep_tools import (
    TINY,
    notes,
    result,
    saved_steps,
    started,
    wait_for,
    wait_until_no_process_is_left,
)

from rlcli.cli.main import main
from rlcli.config.composer import Composer
from rlcli.config.grid import expand


def config(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def weights(run):
    (step,) = saved_steps(run)
    return Path(run, "checkpoints", str(step), "policy.safetensors").read_bytes()


def test_each_job_gets_its_folder_and_preset_and_the_table_compares_them(cli):
    Path("mine/preset").mkdir(parents=True)
    Path("mine/preset/ppo_sweep_envs-Paying.yaml").write_text(
        "# @package _global_\nalgo: {rollout_steps: 20, epochs: 1, gamma: 0.5}\n"
    )
    grid = "algo=PPO,a2c", "env.kwargs.pay=0.003,5", "seed=0,1", "steps=40"
    done = cli("train", "-m", *TINY, *grid, "preset=auto", "--config-dir", "mine")

    (sweep,) = Path("outputs").iterdir()
    jobs = itertools.product(["ppo", "a2c"], [0.003, 5], [0, 1])
    for number, (algo, pay, seed) in enumerate(jobs):
        stored = config(sweep / str(number))
        assert (stored["algo"]["name"], stored["seed"]) == (algo, seed)
        assert stored["algo"]["gamma"] == {"ppo": 0.5, "a2c": 0.99}[algo]
        assert result(sweep / str(number))["return_mean"] == pytest.approx(pay)
    rows = [line.split()[:7] for line in done.stdout.splitlines()[1:5]]
    assert rows == [
        [f"algo={algo}", f"env.kwargs.pay={pay}", "2", "of", "2", str(pay), "0"]
        for algo, pay in itertools.product(["PPO", "a2c"], [0.003, 5])
    ]
    assert "[7 algo=a2c env.kwargs.pay=5 seed=1] Finished with return 5 (8 of 8" in done.stderr


@pytest.mark.slow
def test_a_job_is_the_run_that_train_makes_and_a_sweep_can_be_extended(cli, train):
    words = "algo=a2c", "env=CartPole", "preset=none", "compile=false", "eval.episodes=1"
    cli("train", "-m", *words, "steps=50", "seed=0,1", "hydra.sweep.dir='my sweep é'")
    assert weights("my sweep é/1") == weights(train(*words, steps=50, seed=1).path)

    cli("train", "-m", "config_from=my sweep é/0", "seed=1,2", "name=again")
    assert weights("outputs/again/0") == weights("my sweep é/1")

    refused = cli("resume", "my sweep é", "algo.hidden=[8]", status=2)
    assert "algo.hidden cannot change" in refused.stderr
    cli("resume", "my sweep é", "steps=100")
    assert [result(f"my sweep é/{number}")["steps"] for number in (0, 1)] == [100, 100]
    assert "has finished" in cli("resume", "my sweep é").stderr


@pytest.mark.slow
def test_failed_jobs_are_shown_at_once_and_the_rest_go_on(cli):
    done = cli("train", "-m", *TINY, "env.kwargs.fault=make,step,crash,null", "out=s", status=1)

    reasons = "ended with status 7", "the arm fell off", "died of SIGKILL"
    for number, reason in enumerate(reasons):
        assert reason in Path(f"s/{number}/failure.txt").read_text()
        assert done.stderr.index(reason) < done.stderr.index("[3 env.kwargs.fault=null] Training")
    assert "sweep_envs.py" in done.stderr  # the user's traceback
    assert result("s/3")["return_mean"] == 1
    assert done.stdout.count("1 failed") == 3

    finished_at = Path("s/3/result.json").stat().st_mtime_ns
    Path("mended").touch()
    again = cli("resume", "s", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    assert "3 jobs, 2 at a time" in again.stderr
    assert [result(f"s/{number}")["steps"] for number in range(4)] == [400] * 4
    assert Path("s/3/result.json").stat().st_mtime_ns == finished_at
    assert not list(Path("s").glob("*/failure.txt"))


def test_no_job_starts_if_the_last_is_wrong(cli):
    done = cli("train", "-m", *TINY, "algo=a2c,sac", "out=s", status=2)
    assert "algo=sac: " in done.stderr
    assert "Traceback" not in done.stderr
    assert not Path("s").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["algo.lrr=1,2"], "Did you mean algo.lr?"),
        (["seed=0,-1"], "seed=-1 is not valid"),
        (["seed=range(1000000000)"], "at most 10,000 jobs"),
        (["seed=range(3,3)"], "gives no values"),
        (["algo.lr=interval(0,1)"], "rlcli tune"),
        (["hydra/launcher=jobib"], "Did you mean joblib?"),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=0"], "n_jobs=0"),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=1,2"], "several values"),
        (["hydra.sweep.subdir=x"], "has no effect"),
        (["out=taken"], "already holds a sweep"),
        (["out=run"], "already holds a run"),
    ],
)
def test_bad_sweeps_are_refused(words, message, capsys):
    for name in "taken/sweep.json", "run/config.yaml":
        Path(name).parent.mkdir()
        Path(name).write_text("mine")
    assert main(["train", "-m", *TINY, *words]) == 2
    assert message in capsys.readouterr().err
    assert Path("taken/sweep.json").read_text() == "mine"
    assert not Path("outputs").exists()


def test_a_config_file_can_hold_the_grid_and_the_launcher():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/big.yaml").write_text(
        "# @package _global_\n"
        "defaults: [{override /hydra/launcher: joblib}]\n"
        "hydra:\n"
        "  launcher: {n_jobs: 3}\n"
        "  sweep: {dir: big}\n"
        "  sweeper: {params: {seed: 'range(2)', algo.lr: '0.1,0.2'}}\n"
    )
    grid = expand(Composer(["mine"]), ["+experiment=big", "algo.lr=0.5", "algo=glob([dd*,td*])"])
    assert grid.labels() == [
        [f"seed={seed}", f"algo={algo}"] for seed in (0, 1) for algo in ("ddpg", "td3")
    ]
    assert all("algo.lr=0.5" in job for job in grid.jobs)
    assert (grid.folder, grid.launcher.kind, grid.launcher.jobs_at_once()) == ("big", "joblib", 3)


@pytest.mark.parametrize(
    "words", ["seed={}", "seed={} +experiment=levels", "seed={} ++seed=9", "seed=9 seed={}"]
)
def test_a_job_does_not_depend_on_the_seeds_composed_before_it(words):
    Path("mine/experiment").mkdir(parents=True)
    text = "# @package _global_\nenv:\n  kwargs:\n    level: ${seed}\n"
    Path("mine/experiment/levels.yaml").write_text(text)
    first, second = (["algo=sac", "env=Pendulum", *words.format(n).split()] for n in (1, 2))
    composer = Composer(["mine"])
    assert composer.job(first).config["seed"] in (1, 9)
    assert composer.job(second) == Composer(["mine"]).job(second)


def test_someone_elses_sweep_needs_trust(cli, monkeypatch, capsys):
    Path("slow").touch()
    with started("train", "-m", *TINY, "seed=0,1", "out=s") as process:
        wait_for(notes)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    monkeypatch.setenv("RLCLI_DATA_DIR", "another user")
    assert main(["resume", "s"]) == 2
    assert "sweep_envs:Paying" in capsys.readouterr().err

    # Jobs that name no code do not vouch for a launcher, which can hold shell commands.
    data = json.loads(Path("s/sweep.json").read_text().replace("sweep_envs:Paying", "CartPole-v1"))
    data["launcher"] = {"_target_": "hydra_plugins.some.SlurmLauncher", "setup": ["echo"]}
    Path("t").mkdir()
    Path("t/sweep.json").write_text(json.dumps(data))
    assert main(["resume", "t"]) == 2
    assert "SlurmLauncher" in capsys.readouterr().err

    shutil.move("s", "moved")
    assert "Resuming from step" in cli("resume", "moved", "trust=true").stderr
    assert [result(f"moved/{number}")["steps"] for number in (0, 1)] == [400, 400]


@pytest.mark.slow
def test_a_new_evaluation_env_reaches_jobs_that_have_not_begun(cli):
    cli("train", "-m", *TINY, "steps=20", "seed=0,1", "out=s")
    shutil.rmtree("s/1")
    Path("generous.py").write_text("from sweep_envs import Paying\nEnv = lambda: Paying(pay=7)\n")
    cli("resume", "s", "eval.env=generous:Env")
    assert [result(f"s/{number}")["return_mean"] for number in (0, 1)] == [7, 7]
    assert "has finished" in cli("resume", "s").stderr


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
@pytest.mark.slow(unless="basic")
def test_a_second_ctrl_c_gets_out_of_an_env_that_hangs(launcher):
    words = "env.kwargs.fault=hang", "seed=0,1", f"hydra/launcher={launcher}"
    with started("train", "-m", *TINY, *words) as process:
        wait_for(notes)
        os.killpg(process.pid, signal.SIGINT)
        wait_for(lambda: "Stopping" in Path("stderr.txt").read_text())
        while process.poll() is None:
            time.sleep(3)
            process.send_signal(signal.SIGINT)
    assert process.returncode == 128 + signal.SIGINT
    assert not list(Path().rglob("failure.txt"))
    wait_until_no_process_is_left()


def test_a_worker_keeps_no_finished_jobs_buffer(cli):
    wide = "env=sweep_envs:Wide", "algo=dqn", "algo.hidden=[1]", "checkpoint.replay=false"
    cli(
        "train",
        "-m",
        *TINY,
        *wide,
        "algo.warmup_steps=400",
        "algo.buffer_size=400",
        "seed=range(4)",
    )
    assert len({note["pid"] for note in notes()}) == 1
    memory = [note["memory"] for note in notes()]
    assert memory[-1] - memory[1] < 80_000_000, memory


@pytest.mark.slow
def test_a_large_grid_is_checked_to_its_last_job(cli):
    rates = ",".join(f"{n}e-5" for n in range(1, 101))
    grid = "algo=a2c,ppo,sac", f"algo.lr={rates}"
    done = cli("train", "-m", *TINY, "algo.hidden=[4]", *grid, status=2)
    assert "Checking 300 jobs" in done.stderr
    assert "algo=sac algo.lr=1e-05: " in done.stderr


def test_a_damaged_sweep_is_named(capsys):
    Path("s").mkdir()
    Path("s/sweep.json").write_text('{"jobs": [')
    assert main(["resume", "s"]) == 2
    assert "sweep.json cannot be read" in capsys.readouterr().err
