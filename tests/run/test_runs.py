"""A run as its user meets it: the screen, the folder, and the everyday options."""

import fcntl
import gc
import os
import pty
import re
import shlex
import signal
import struct
import subprocess
import sys
import termios
import weakref
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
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
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import rlcli
from rlcli.buffers.columns import Columns
from rlcli.loop import events
from rlcli.loop.sources import EnvSource


def test_off_a_terminal_there_are_plain_lines_and_a_summary_whose_command_works():
    said = Command("train", *small("sac"), "out=my run").ends(0)
    result = read_json("my run")
    assert "\r" not in said
    assert re.search(r"step 96 of 96 +[\d,]+ steps/s +return -\d", said)
    assert float(re.search(r"Return (\S+)", said)[1]) == pytest.approx(result["return_mean"], 0.01)
    assert "tensorboard --logdir 'my run'" in said
    command = shlex.split(re.search("rlcli (eval .*)", said)[1])
    assert "over 100 episodes" in Command(*command).ends(0)


def test_a_name_that_the_locale_cannot_show_is_no_error(cli):
    variables = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert r"caf\xe9" in cli("train", "name=café", "--cfg", "job", env=variables).stdout


def write_to(terminal):
    os.dup2(os.open(terminal, os.O_WRONLY | os.O_NOCTTY), 2)


def on_a_terminal(rows, columns):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    words = small("a2c", "eval.every=40")
    Command("train", *words, before=partial(write_to, os.ttyname(theirs))).ends(0)
    os.write(theirs, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    return shown.decode()


def test_a_terminal_gets_a_bar_that_fits():
    bars = [line for line in on_a_terminal(24, 80).split("\r") if "%|" in line]
    assert re.match(r"100%\|.+\| 96\S* .* steps/s, return -\d.*, eval -\d.*\]", bars[-1])
    assert max(map(len, bars)) <= 80


def test_a_terminal_of_no_size_gets_plain_lines():
    assert "step 96 of 96" in on_a_terminal(0, 0)


def lose_the_screen():
    reader, writer = os.pipe()
    os.close(reader)
    os.dup2(writer, 2)


def test_a_closed_pipe_does_not_take_the_run_with_it():
    Command("train", *small("a2c"), "out=run", before=lose_the_screen).status()
    assert read_json("run")["steps"] == 96


def test_the_folder_holds_the_result_the_config_and_the_curves():
    words = "steps=90 env.kwargs.pay=2 env.max_episode_steps=3 eval.every=48 eval.episodes=2"
    run = rlcli.train(small("ppo", words))
    result = read_json(run)
    assert result == run.result
    assert result["train_seconds"] > 0
    # 8 rollouts of 12 steps, each learned from in 2 epochs of 2 minibatches
    expected = {"steps": 96, "updates": 32, "backend": "eager", "return_mean": 6}
    assert result.items() >= expected.items()
    stored = yaml.safe_load((run.path / "config.yaml").read_text())
    assert stored == run.config
    assert (stored["threads"], stored["env"]["vectorizer"]) == (1, "sync")
    assert curves(run)["eval/return"] == [(48, 6), (96, 6)]
    assert curves(run)["train/return"] == [(step, 6) for step in (20, 40, 60, 80, 96)]
    assert any(tag.startswith("head/") for tag in curves(run))
    logged = EventAccumulator(str(run.path)).Reload()
    assert "time/steps_per_second" in logged.Tags()["scalars"]
    (content,) = logged.PluginTagToContent("hparams").values()
    assert (
        metadata.parse_session_start_info_plugin_data(content).hparams["steps"].number_value == 90
    )
    assert sorted(os.listdir(run.path / "checkpoints")) == ["80", "96", "best"]


def test_the_origin_tells_the_command_the_versions_and_the_commit():
    def git(*words):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        return subprocess.check_output(["git", *identity, *words], text=True).strip()

    Path("notes").write_text("first")
    for words in ("init", "-q"), ("add", "notes"), ("commit", "-qm", "First"):
        git(*words)
    for out, dirty in ("clean", False), ("edited", True):
        words = ["train", *small("a2c", "steps=4"), f"out={out}"]
        Command(*words).ends(0)
        origin = read_json(out, "origin.json")
        assert origin["command"][1:] == words
        assert origin["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": dirty}
        assert torch.__version__.startswith(origin["packages"]["torch"])
        Path("notes").write_text("second")


def test_best_is_the_checkpoint_with_the_highest_evaluation():
    run = rlcli.train(small("a2c", "eval.every=12 algo.lr=0.3 algo.max_grad_norm=0.5"))
    scores = dict(curves(run)["eval/return"])
    best = read_json(run, "checkpoints/best/policy.json")
    assert len(set(scores.values())) > 2
    assert best["step"] == max(scores, key=scores.get)


@pytest.mark.parametrize(
    ("envs", "steps", "every"), [(1, 3000, 1000), (8, 40_000, 2000), (64, 32_000, 3200)]
)
@pytest.mark.slow
def test_many_envs_log_less_often_but_a_run_keeps_ten_points(train, envs, steps, every):
    run = train(f"algo=a2c env=CartPole env.num_envs={envs} steps={steps} algo.rollout_steps=50")
    logged = [step for step, _ in curves(run)["train/updates"]]
    assert logged == [*range(every, steps + 1, every)]


def test_a_budget_that_is_rounded_up_ends_in_one_log_evaluation_and_checkpoint(train):
    intervals = "eval.every=50 checkpoint.every=50 checkpoint.keep=9 log.every=52"
    run = train("algo=a2c env=CartPole steps=100 algo.rollout_steps=16", intervals)
    assert [step for step, _ in curves(run)["eval/return"]] == [50, 112]
    assert [step for step, _ in curves(run)["train/updates"]] == [52, 112]
    assert sorted(os.listdir(run.path / "checkpoints")) == ["112", "50", "best"]


@pytest.mark.parametrize(
    ("steps_a_second", "saved"), [(1000, [50_000, 100_000]), (8e4, []), (1.6e4, [80_000])]
)
def test_auto_checkpoints_wait_for_steps_and_for_seconds(train, monkeypatch, steps_a_second, saved):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(events, "time", clock)
    run = train(
        "algo=a2c env=CartPole env.num_envs=250 steps=120000 log.every=10000 checkpoint.keep=9",
        callbacks=[lambda event: setattr(clock, "now", event.step / steps_a_second)],
    )
    found = sorted(int(path.name) for path in run.path.glob("checkpoints/[0-9]*"))
    assert found == [*saved, 120_000]


def test_the_replay_is_written_once_and_pruned():
    seen = {}

    def note_segments(event):
        seen.update({path.name: path.stat().st_size for path in Path("run/replay").glob("*")})

    words = "steps=4000 algo.buffer_size=1000 checkpoint.every=200 algo.updates_per_step=0.001"
    rlcli.train(small("td3", words, "log.every=200"), out="run", callbacks=[note_segments])
    spans = sorted(tuple(map(int, name.split("-")[:2])) for name in seen)
    assert [start for start, _ in spans[1:]] == [stop for _, stop in spans[:-1]]
    bytes_per_row = sum(seen.values()) / spans[-1][1]
    assert sum(map(len, contents("run/replay").values())) < 1500 * bytes_per_row
    assert checkpoint_steps("run") == [3800, 4000]


def test_python_finds_an_env_in_the_launch_folder_as_the_command_does(monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    Path("beside_me.py").write_text("from run_envs import Walk")
    assert rlcli.train(small("a2c", "env=beside_me:Walk steps=4")).result["steps"] == 4


def test_an_existing_run_is_never_overwritten():
    rlcli.train(small("a2c", "steps=4"), out="run")
    before = contents("run")
    with pytest.raises(rlcli.UsageError, match="never overwritten"):
        rlcli.train(small("a2c"), out="run")
    assert contents("run") == before


def test_runs_may_live_in_a_folder_called_checkpoints():
    run = rlcli.train(small("a2c", "steps=4"), out="checkpoints/run")
    assert rlcli.resume(run, steps=8).result["steps"] == rlcli.evaluate(run)["step"] == 8


def test_checkpoints_may_be_a_link_to_another_disk():
    run = rlcli.train(small("sac", "steps=40"), out="run")
    Path("disk").mkdir()
    Path("run/checkpoints").symlink_to(Path("run/checkpoints").rename("disk/kept").absolute())
    assert rlcli.resume(run, steps=60).result["steps"] == 60


@pytest.mark.parametrize(("name", "folder"), [("essai é 1", "essai-é-1"), ("../../up", "up")])
def test_a_name_names_the_folder(name, folder):
    run = rlcli.train(small("a2c", "steps=4"), name=name)
    assert (run.path, run.config["name"]) == (Path("outputs", folder), name)


def test_normalised_observations_give_the_same_actions_in_a_new_process(cli):
    live = []
    observations = np.random.default_rng(0).normal(1000, 1, (5, 2))
    words = small("ppo", "env.normalize_obs=true env.kwargs.offset=1000 eval.episodes=3")
    run = rlcli.train(words, callbacks=[lambda event: live.append(event.policy)])
    policy = rlcli.load(run)
    assert np.array_equal(policy.act(observations), live[-1].act(observations))
    assert len(np.unique(policy.act(observations))) == 5
    # The final evaluation came after the save, so equal statistics were frozen in it.
    assert same_weights(policy.get_weights(), live[-1].get_weights())
    assert str(rlcli.evaluate(run)["returns"]) in cli("eval", run.path, "--json").stdout


def test_logging_evaluating_and_saving_do_not_change_training():
    quiet = rlcli.train(small("iqn", "log.every=1000 checkpoint.every=0"))
    words = "log.every=7 checkpoint.every=24 eval.every=30 eval.deterministic=false"
    busy = rlcli.train(small("iqn", words), callbacks=[lambda _: {"dice": np.random.rand()}])
    assert same_weights(weights(quiet), weights(busy))


def test_config_from_trains_again_with_another_seed():
    first = rlcli.train(small("sac", "algo.lr=0.01 name=first"))
    for source in first.path, first.path / "config.yaml", first.path / "checkpoints/best":
        assert_twins(rlcli.train(config_from=source), first)
    Command("train", f"config_from={first.path}", "seed=1", "out=second").ends(0)
    assert_twins("second", rlcli.train(small("sac", "algo.lr=0.01 seed=1")))
    assert not same_weights(weights("second"), weights(first))
    for word, message in ("algo=ppo", "cannot go with"), ("algo.taw=1", "Did you mean algo.tau"):
        with pytest.raises(rlcli.UsageError, match=message):
            rlcli.train(word, config_from=first)


def test_init_from_starts_from_the_weights_and_the_normaliser(capsys):
    words = small("sac", "env.normalize_obs=true env.kwargs.offset=1000")
    source = rlcli.train(words)
    run = rlcli.train(words, "seed=1", "steps=10", init_from=source)
    assert same_weights(weights(run), weights(source))
    assert run.config["init_from"] == str(source.path.absolute() / "checkpoints/96")
    assert "Nothing will be learned" in capsys.readouterr().err

    rlcli.train(words, "steps=10", "algo.activation=tanh", init_from=source)
    assert "trained with algo.activation=relu" in capsys.readouterr().err
    for word in "algo.hidden=[9]", "env.normalize_obs=false":
        with pytest.raises(rlcli.UsageError, match=r"init_from=.*do not fit"):
            rlcli.train(words, word, init_from=source)


@pytest.mark.parametrize(
    ("algo", "setting", "name", "value"),
    [
        ("ppo", "head.init_log_std=-2", "actor.head.log_std", -2),
        ("ppo", "head.init_log_std=0", "actor.head.log_std", 0),  # as the source began
        ("sac", "algo.temperature=0.5", "temperature.log", np.log(0.5)),
    ],
)
def test_a_typed_initial_value_beats_init_from(algo, setting, name, value):
    source = rlcli.train(small(algo))
    still = "steps=12 algo.lr=1e-30"
    run = rlcli.train(small(algo, still, setting), init_from=source)
    assert weights(source)[name] != pytest.approx(value, abs=1e-4)
    assert weights(run)[name] == pytest.approx(value, abs=1e-6)
    kept = [key for key, x in weights(run).items() if np.array_equal(x, weights(source)[key])]
    assert set(kept) == weights(source).keys() - {name}
    assert same_weights(weights(rlcli.train(config_from=run)), weights(run))
    untyped = rlcli.train(small(algo, still), init_from=run)
    assert weights(untyped)[name] == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("setting", ["head.gain=2", "algo.init=torch", "algo.hidden_gain=1"])
def test_an_initialisation_that_init_from_would_undo_is_refused(setting):
    source = rlcli.train(small("a2c", "steps=4"))
    with pytest.raises(rlcli.UsageError, match=f"{setting.split('=')[0]} would have no effect"):
        rlcli.train(small("a2c", setting), init_from=source)


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3"])
def test_each_learning_rate_is_logged_under_its_settings_name(algo):
    logged = curves(rlcli.train(small(algo, "steps=24 algo.lr=0.25 algo.critic_lr=0.125")))
    assert (logged["train/lr"][0][1], logged["train/critic_lr"][0][1]) == (0.25, 0.125)


def test_a_target_is_checked_during_a_run_that_is_shorter_than_eval_every():
    words = [w for w in small("a2c", "steps=2000 env.kwargs.pay=1") if "eval.every" not in w]
    result = rlcli.train(words, target_return=1).result
    assert (result["steps"], result["ended_by"]) == (200, "target_return")


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_finished_run_frees_its_buffer_without_the_garbage_collector(algo, monkeypatch):
    arrays, original = [], Columns.__init__

    def noting(columns, *arguments):
        original(columns, *arguments)
        arrays.extend(map(weakref.ref, columns.arrays.values()))

    monkeypatch.setattr(Columns, "__init__", noting)
    gc.disable()
    try:
        rlcli.train(small(algo))
        assert arrays
        assert not any(array() is not None for array in arrays)
    finally:
        gc.enable()


def test_a_run_from_weights_that_is_killed_early_starts_from_them_again():
    words = small("a2c", f"init_from={rlcli.train(small('a2c', 'seed=1')).path}")
    rlcli.train(words, out="twin")
    Command("train", *words, "out=run", TRIP="SIGKILL@10").ends(-signal.SIGKILL)
    rlcli.resume("run")
    assert_twins("run", "twin")


@pytest.fixture
def second_per_step(monkeypatch):
    """The trainer's clock goes on by a second with each training step."""
    clock, step = SimpleNamespace(now=0.0, stop_at=None), EnvSource.step

    def timed_step(source):
        clock.now += 1
        if clock.now == clock.stop_at:
            signal.raise_signal(signal.SIGINT)
        step(source)

    monkeypatch.setattr(EnvSource, "step", timed_step)
    monkeypatch.setattr(events, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_max_time_adds_up_over_stops_and_starts_anew_once_it_is_spent(second_per_step):
    second_per_step.stop_at = 20
    with pytest.raises(KeyboardInterrupt):
        rlcli.train(small("a2c", "max_time=30"), out="run")
    result = rlcli.resume("run").result
    assert (result["steps"], result["ended_by"]) == (30, "max_time")
    assert rlcli.resume("run").result["steps"] == 60
    assert rlcli.resume("run", max_time=None).result["ended_by"] == "steps"


def test_slow_steps_are_saved_by_the_clock(second_per_step):
    run = rlcli.train(small("a2c", "checkpoint.every=1e6 checkpoint.minutes=0.5 checkpoint.keep=9"))
    assert checkpoint_steps(run) == [30, 60, 90, 96]


def test_a_run_ends_at_its_target_and_stays_ended_until_the_target_moves(capsys):
    words = "env.kwargs.pay=1 env.max_episode_steps=3 eval.every=24 target_return=3"
    run = rlcli.train(small("a2c", words))
    assert (run.result["steps"], run.result["ended_by"]) == (24, "target_return")
    for overrides in [], ["steps=120"]:
        assert rlcli.resume(run, overrides).result["steps"] == 24
        assert "higher target_return" in capsys.readouterr().err
    assert rlcli.resume(run, target_return=3.5).result["steps"] == 120


def test_evaluation_can_have_env_settings_of_its_own():
    words = "env.kwargs.pay=1 env.max_episode_steps=4 eval.env.kwargs.pay=5"
    run = rlcli.train(small("iqn", words, "eval.env.max_episode_steps=2"))
    assert {value for _, value in curves(run)["train/return"]} == {4}
    assert run.result["return_mean"] == rlcli.evaluate(run)["return_mean"] == 10


def test_callbacks_log_their_own_metrics_and_can_end_the_run():
    named = "callbacks=[run_envs.episode_count,{_target_:run_envs.StopAt,step:60}]"
    run = rlcli.train(
        small("a2c", "env.max_episode_steps=4", named),
        callbacks=[lambda event: {"own/double": 2 * event.metrics["own/episodes"]}],
    )
    assert curves(run)["own/double"] == [(20, 10), (40, 10), (60, 10)]
    assert (run.result["steps"], run.result["ended_by"]) == (60, "callback")


@pytest.mark.parametrize("returned", [3.0, {"note": "text"}, {"step": 1}])
def test_a_callback_that_returns_something_else_is_told_so(returned):
    with pytest.raises(rlcli.RunError, match="callback"):
        rlcli.train(small("a2c"), callbacks=[lambda event: returned])
