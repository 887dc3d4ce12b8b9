"""Signals, kills, full disks, second writers, damage and divergence never lose or spoil a run."""

import functools
import itertools
import json
import os
import re
import resource
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from run_tools import (
    Command,
    assert_twins,
    checkpoint_steps,
    contents,
    curves,
    read_json,
    same_weights,
    small,
    weights,
)

import rlcli
from rlcli.store.checkpoint import FORMAT, Checkpoint
from rlcli.store.files import sync
from rlcli.store.manager import CheckpointManager


def wait_until(condition):
    for _ in range(12_000):
        if found := condition():
            return found
        time.sleep(0.01)
    pytest.fail("what the test waits for never happened")


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("SIGINT", "env.num_envs=2"),
        ("SIGTERM", "env.num_envs=1"),
        ("SIGHUP", "env.num_envs=1"),
    ],
)
def test_a_signal_saves_and_prints_a_command_that_resumes(name, more):
    words, out = small("ppo", more), "a run's é=1"
    rlcli.train(words, out="twin")
    stop = Command("train", *words, f"out={out}", TRIP=f"{name}@31")
    said = stop.ends(128 + signal.Signals[name])
    assert "Traceback" not in said
    assert checkpoint_steps(out)[-1] == 31 * int(more[-1])
    Command(*shlex.split(said.split("Continue with: rlcli ")[1])).ends(0)
    assert_twins(out, "twin")


def test_ctrl_c_with_env_workers_saves_and_leaves_no_process():
    words = small("a2c", "steps=1e9 env.num_envs=2 env.vectorizer=async")
    command = Command("train", *words, "out=run")
    wait_until(lambda: checkpoint_steps("run"))
    workers = psutil.Process(command.pid).children()
    os.killpg(command.pid, signal.SIGINT)
    assert "Traceback" not in command.ends(130)
    assert workers
    assert not any(worker.is_running() for worker in workers)
    latest = CheckpointManager(Path("run")).newest_first()[0]
    assert latest.training["envs"] is not None


def test_a_second_ctrl_c_gets_out_of_an_env_that_hangs():
    command = Command("train", *small("a2c"), "out=run", TRIP="hang@50")
    wait_until(Path("hanging").exists)
    while command.is_running:
        os.kill(command.pid, signal.SIGINT)
        command.wait(0.7)
    assert "rlcli resume run" in command.ends(130)
    assert checkpoint_steps("run") == [40]


@pytest.mark.parametrize(("killed_at", "saved"), [(150, [100]), (50, [])])
def test_after_a_kill_there_is_one_curve_with_rising_steps(killed_at, saved):
    words = small("sac", "steps=200 checkpoint.every=100 eval.every=40")
    rlcli.train(words, out="twin")
    Command("train", *words, "out=run", TRIP=f"SIGKILL@{killed_at}").ends(-signal.SIGKILL)
    assert checkpoint_steps("run") == saved
    assert curves("run")["train/lr"][-1][0] == killed_at - 10
    Command("resume", "run").ends(0)
    assert [step for step, _ in curves("run")["train/lr"]] == list(range(20, 201, 20))
    assert_twins("run", "twin")


def test_a_tensorboard_that_is_watching_drops_the_points_that_were_lost():
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    words = small("a2c", "steps=200 checkpoint.every=100")
    Command("train", *words, "out=run", TRIP="SIGKILL@150").ends(-signal.SIGKILL)
    watcher = EventAccumulator("run").Reload()
    rlcli.resume("run")
    assert [point.step for point in watcher.Reload().Tensors("train/lr")] == [*range(20, 201, 20)]


def die_at_change(nth):
    """Arrange a SIGKILL just before this process's `nth` change to a file."""
    changes = itertools.count(1)

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & os.O_WRONLY and "run/" in str(arguments[0])
        is_change = writes or event in ("os.rename", "os.remove", "os.rmdir")
        if is_change and next(changes) == nth:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


@pytest.mark.slow
def test_a_kill_before_any_change_to_any_file_loses_nothing():
    """Covers rewriting the config and curves, a new segment, a save, a new best and pruning."""
    words = small("sac", "steps=44 checkpoint.keep=1 eval.every=22 algo.buffer_size=10 seed=3")
    words += ["env.kwargs.pay=1", "env.max_episode_steps=5"]
    rlcli.train(words, out="twin")
    Command("train", *words, "out=start", TRIP="SIGKILL@42").ends(-signal.SIGKILL)
    # Spoil the best, so that the final evaluation has to replace it.
    for folder in "start", "twin":
        Path(folder, "checkpoints/best/policy.json").write_text("")
    shutil.copytree("start", "unkilled")
    rlcli.resume("unkilled")
    assert same_weights(weights("unkilled"), weights("twin"))
    for nth in itertools.count(1):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("start", "run")
        if Command("resume", "run", before=functools.partial(die_at_change, nth)).status() == 0:
            break
        for checkpoint in CheckpointManager(Path("run")).newest_first():
            checkpoint.verify(with_replay=True)
        rlcli.resume("run")
        assert_twins("run", "unkilled")
        assert not list(Path("run/checkpoints").glob(".*"))
    assert nth > 25


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_run_ended_in_a_build_resumes(name, tmp_path):
    words = small("a2c", "compile=true")
    command = Command("train", *words, "out=run", RLCLI_CACHE_DIR=str(tmp_path / "cold"))

    def builders():
        children = psutil.Process(command.pid).children()
        return Path("run/origin.json").exists() and any(Path("cold").glob("**/.lock")) and children

    building = wait_until(builders)
    os.kill(command.pid, signal.Signals[name])
    said = command.ends(-signal.SIGKILL if name == "SIGKILL" else 143)
    assert name == "SIGKILL" or "rlcli resume run" in said
    for builder in psutil.wait_procs(building, timeout=0)[1]:
        builder.kill()  # an orphan would go on to finish its build
    rlcli.train(small("a2c"), out="twin")
    rlcli.resume("run", compile=False)
    assert_twins("run", "twin")


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize(
    ("more", "size"),
    [("algo.hidden=[64,64]", 40_000), ("log.every=1", 70_000)],
    ids=["in a checkpoint", "in the curves"],
)
def test_a_full_disk_leaves_earlier_checkpoints_sound(more, size):
    words = small("sac", "steps=160 checkpoint.every=0", more)
    rlcli.train(words, out="twin")
    Command("train", *words, "out=run", TRIP="SIGTERM@30").ends(143)
    before = contents("run/checkpoints")
    said = Command("resume", "run", before=functools.partial(limit_files, size)).ends(1)
    assert "Cannot write to run: File too large" in said
    assert "Traceback" not in said
    assert contents("run/checkpoints") == before
    rlcli.resume("run")
    assert_twins("run", "twin")


def test_an_envs_own_disk_error_keeps_its_traceback():
    said = Command("train", *small("a2c"), "out=run", TRIP="own_disk@50").ends(1)
    assert "Cannot write" not in said
    assert "rlcli resume run" in said
    assert "the env's own disk is full" in Path("run/failure.txt").read_text()
    rlcli.resume("run")
    assert not Path("run/failure.txt").exists()


def obey_permissions():
    """Root ignores them, unless it gives up the capability to."""
    if os.geteuid() == 0:
        import ctypes

        header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0


@pytest.mark.parametrize(("locked", "status"), [("run", 2), ("run/checkpoints", 1)])
def test_an_unwritable_folder_is_named_and_nothing_is_lost(locked, status):
    rlcli.train(small("a2c", "steps=80"), out="twin")
    rlcli.train(small("a2c", "steps=40"), out="run")
    before = contents("run/checkpoints")
    Path(locked).chmod(0o555)
    said = Command("resume", "run", "steps=80", before=obey_permissions).ends(status)
    Path(locked).chmod(0o755)
    assert "Cannot write to run: Permission denied" in said
    assert contents("run/checkpoints") == before
    rlcli.resume("run", steps=80)
    assert same_weights(weights("run"), weights("twin"))


def test_a_folder_that_cannot_be_made_is_refused():
    Path("file").touch()
    for out in "file", "file/run":
        with pytest.raises(rlcli.UsageError, match=f"Cannot write to {out}"):
            rlcli.train(small("a2c"), out=out)


def test_two_processes_cannot_write_one_run():
    first = Command("train", *small("a2c"), "out=run", TRIP="hang@50")
    wait_until(Path("hanging").exists)
    before = contents("run")
    assert "in use" in Command("resume", "run").ends(2)
    assert "never overwritten" in Command("train", *small("a2c"), "out=run").ends(2)
    assert contents("run") == before
    os.kill(first.pid, signal.SIGKILL)
    first.ends(-signal.SIGKILL)
    assert rlcli.resume("run").result["steps"] == 96


def test_identical_commands_at_once_get_a_folder_each():
    for command in [Command("train", *small("a2c"), "name=same") for _ in range(3)]:
        command.ends(0)
    folders = sorted(Path("outputs").iterdir())
    assert [folder.name for folder in folders] == ["same", "same-2", "same-3"]
    assert_twins(folders[0], folders[2])


def test_an_env_that_changes_the_working_folder_does_not_move_the_run(tmp_path):
    rlcli.train(small("a2c", "env=run_envs:Wanderer"), out="run")
    assert Path.cwd() == tmp_path
    assert checkpoint_steps(tmp_path / "run") == [80, 96]
    assert read_json(tmp_path / "run")["steps"] == 96


def test_nor_does_an_env_that_changes_it_as_it_is_made(tmp_path, monkeypatch, cli):
    (home := tmp_path / "simulator").mkdir()
    monkeypatch.setenv("SIMULATOR_HOME", str(home))
    words = small("a2c", "env=run_envs:Homebound steps=40")
    cli("train", "-m", *words, "seed=0,1", "out=sweep")
    run = rlcli.train(words, name="run")
    assert run.path == tmp_path / "outputs/run"
    assert read_json(run, "origin.json")["launch_folder"] == str(tmp_path)
    os.chdir(tmp_path)
    rlcli.resume("outputs/run", steps=80)
    assert checkpoint_steps(run) == [40, 80]
    assert read_json(tmp_path / "sweep/1")["steps"] == 40
    assert not list(home.iterdir())


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)


def test_a_damaged_checkpoint_is_named_and_resume_falls_back(capsys):
    twin = rlcli.train(small("sac"), out="twin").path
    newest_segment = Checkpoint(twin / "checkpoints/96").segments[-1].file_name
    cases = [
        ("checkpoints/96/policy.safetensors", flip_a_bit),
        ("checkpoints/96/policy.json", Path.unlink),
        ("checkpoints/96/training.safetensors", lambda path: os.truncate(path, 100)),
        ("checkpoints/96/training.json", flip_a_bit),
        ("checkpoints/96/manifest.json", lambda path: path.write_bytes(b"")),
        ("checkpoints/96/manifest.json", Path.unlink),
        (f"replay/{newest_segment}", flip_a_bit),
    ]
    for number, (name, damage) in enumerate(cases):
        run = shutil.copytree(twin, Path(f"run{number}"))
        damage(run / name)
        if "training" not in name and "replay" not in name:
            with pytest.raises(rlcli.UsageError, match=f"damaged: {run / name}"):
                rlcli.load(run)
        rlcli.resume(run)
        said = capsys.readouterr().err
        assert f"damaged: {run.absolute() / name}" in said
        assert "Resuming from step 80" in said
        assert (run / "checkpoints/damaged-96").is_dir()
        assert_twins(run, twin)


def test_a_run_whose_replay_is_all_damaged_goes_on_only_when_asked():
    rlcli.train(small("sac", "algo.buffer_size=200"), out="run")
    flip_a_bit(next(Path("run/replay").glob("0-*")))
    before = contents("run")
    assert "checkpoint.replay=false" in Command("resume", "run", "steps=120").ends(2)
    assert contents("run") == before
    said = Command("resume", "run", "steps=120", "checkpoint.replay=false").ends(0)
    assert "Resuming from step 96" in said


def test_a_newer_format_is_refused_clearly_and_left_alone():
    rlcli.train(small("a2c"), out="run")
    manifest = Path("run/checkpoints/96/manifest.json")
    manifest.write_text(json.dumps({"format": FORMAT + 1, "laid out": "otherwise"}))
    with Path("run/config.yaml").open("a") as config:
        config.write("a_later_setting: 1\n")
    before = contents("run")
    for command in "resume", "eval", "describe":
        assert re.search(f"format {FORMAT + 1}.*Upgrade rlcli", Command(command, "run").ends(2))
    assert contents("run") == before


@pytest.mark.parametrize(("fault", "field"), [("nan", "obs"), ("inf_reward", "reward")])
def test_a_non_finite_value_from_the_env_stops_the_run(fault, field):
    said = Command("train", *small("sac"), "out=run", TRIP=f"{fault}@50").ends(1)
    assert re.search(rf"run_envs:Walk.* step 50: {field}.* not finite", said)
    assert "Traceback" not in said
    assert checkpoint_steps("run") == [40]
    assert rlcli.resume("run").result["steps"] == 96


@pytest.mark.parametrize("algo", ["ppo", "a2c", "sac", "td3", "iqn"])
def test_diverged_weights_never_replace_a_sound_checkpoint(algo):
    run = rlcli.train(small(algo, "steps=48 checkpoint.keep=1 algo.activation=relu"))
    best = contents(run.path / "checkpoints/best")
    with pytest.raises(rlcli.RunError, match=r"diverged at step \d+: .+ is not finite"):
        rlcli.resume(run, "steps=200", "algo.lr=1e30", "checkpoint.every=1")
    assert contents(run.path / "checkpoints/best") == best
    assert max(np.abs(array).max() for array in weights(run).values()) < 1e3
    assert rlcli.resume(run, "algo.lr=1e-3", "steps=72", "checkpoint.every=0").result["steps"] == 72


def test_an_infinity_that_a_module_was_built_with_is_no_divergence():
    run = rlcli.train(small("a2c"), "encoder.preprocessor._target_=run_modules.InfiniteMask")
    assert any(np.isinf(array).any() for array in weights(run).values())


def test_networks_that_cannot_be_saved_are_refused_before_training():
    with pytest.raises(rlcli.UsageError, match=r"cannot be saved.*scale.*bfloat16"):
        rlcli.train(small("a2c"), "encoder.preprocessor._target_=run_modules.HalfPrecision")
    assert not Path("outputs").exists()


def test_a_failure_in_evaluation_loses_no_steps(monkeypatch):
    words = small("ppo", "eval.every=48 eval.env.id=run_envs:Fragile")
    rlcli.train(words, out="twin")
    monkeypatch.setenv("FRAGILE", "1")
    with pytest.raises(rlcli.RunError, match="the simulator went away"):
        rlcli.train(words, out="run")
    assert checkpoint_steps("run")[-1] == 48
    monkeypatch.delenv("FRAGILE")
    rlcli.resume("run")
    assert_twins("run", "twin")


def test_a_failure_in_a_callback_loses_no_steps():
    rlcli.train(small("ppo"), out="twin")
    with pytest.raises(ZeroDivisionError):
        rlcli.train(
            small("ppo"), out="run", callbacks=[lambda event: {} if 1 / (60 - event.step) else None]
        )
    assert checkpoint_steps("run")[-1] == 60
    rlcli.resume("run")
    assert_twins("run", "twin")


def test_a_callback_that_exits_loses_no_steps():
    with pytest.raises(rlcli.RunError, match=r"event\.stop"):
        rlcli.train(small("ppo"), out="run", callbacks=[lambda e: e.step == 60 and sys.exit()])
    assert checkpoint_steps("run")[-1] == 60


def test_a_failed_flush_of_one_file_fails_the_save(tmp_path):
    with pytest.raises(FileNotFoundError):
        sync(tmp_path, tmp_path / "gone")
