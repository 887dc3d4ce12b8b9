"""How settings compose, as people really write them, and how bad ones are refused."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from run_tools import Command, small

import rlcli
from rlcli.cli.main import main
from rlcli.config.composer import Composer
from rlcli.config.overrides import values_of
from rlcli.config.writing import written
from rlcli.run.setup import make_plan
from rlcli.run.train import check
from rlcli.settings import dotted
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config

EXPERIMENT = """\
# Café
defaults:
  - config
  - override algo: sac
  - _self_
env:
  id: Pendulum
steps: 1e4
algo:
  lr: 1e-5
"""
PRESET = "# @package _global_\nsteps: 100_077\n"


def composed(words, files=None, name="config"):
    for path, content in (files or {}).items():
        Path("conf", path).parent.mkdir(parents=True, exist_ok=True)
        Path("conf", path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Composer(["conf"] if files else [], name).job(words.split()).config


@pytest.mark.parametrize("steps", ["1e5", "100_000", "100000.0"])
def test_spellings_mean_what_the_user_meant(steps):
    config = composed(f"steps={steps} algo.lr=3e-4 algo=SAC env=pendulum env.kwargs.g=9.8")
    assert repr(parse(Config, config).steps) == "100000"
    assert (config["algo"]["name"], config["algo"]["lr"]) == ("sac", 0.0003)
    assert (config["preset"], config["env"]["kwargs"]) == ("sac_Pendulum", {"g": 9.8})


def test_a_short_name_is_recorded_in_full():
    run = rlcli.train(small("a2c", "env=cartpole eval.env=cartpole steps=4"))
    assert run.config["env"]["id"] == run.config["eval"]["env"]["id"] == "CartPole-v1"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace(": ", ":\xa0").replace("  ", "\xa0\xa0").encode(),
    ],
    ids=["BOM", "BOM and CRLF", "no last newline", "copied from a web page"],
)
def test_files_work_as_people_save_them(saved):
    files = {"mine.yaml": saved(EXPERIMENT), "preset/mine.yaml": saved(PRESET)}
    config = composed("", files, "mine")
    assert (config["steps"], config["algo"]["name"], config["algo"]["lr"]) == (10_000, "sac", 1e-5)
    assert composed("env=Pendulum preset=mine", files)["steps"] == 100_077


def test_the_command_line_beats_ones_file_which_beats_the_preset_which_beats_the_defaults():
    files = {"mine.yaml": EXPERIMENT}
    plain, preset = (composed(f"algo=sac env=Pendulum preset={x}") for x in ("none", "auto"))
    own = composed("steps=7", files, "mine")
    assert (own["steps"], own["algo"]["lr"]) == (7, 1e-5)
    assert own["algo"]["hidden"] == preset["algo"]["hidden"] != plain["algo"]["hidden"]


def test_a_preset_that_a_file_chooses_stays_unless_the_command_line_says_otherwise():
    own = "defaults: [config, {override algo: sac}, {override preset: mine}, _self_]"
    files = {"mine.yaml": own, "preset/mine.yaml": PRESET}
    assert composed("env=Pendulum", files, "mine")["steps"] == 100_077
    assert composed("env=Pendulum preset=none", files, "mine")["steps"] == 100_000


def test_an_env_and_an_algorithm_can_be_files():
    files = {
        "env/moon.yaml": "id: Pendulum\nkwargs: {g: 1.6}\n",
        "algo/hasty.yaml": "defaults: [sac, _self_]\nlr: 0.5\n",
    }
    config = composed("env=moon algo=hasty", files)
    assert (config["env"]["kwargs"], config["algo"]["lr"]) == ({"g": 1.6}, 0.5)


def test_a_class_in_place_of_a_built_in_one_gets_only_the_settings_that_were_chosen():
    config = composed("env=CartPole encoder._target_=my.Encoder encoder.width=3 encoder.cnn=nature")
    assert config["encoder"] == {"_target_": "my.Encoder", "width": 3, "cnn": "nature"}
    config = composed(
        "env=Pendulum encoder=lstm encoder._target_=my.E head=gaussian head._target_=my.H"
    )
    assert config["encoder"] == {"_target_": "my.E", "memory": "lstm"}
    assert config["head"] == {"_target_": "my.H"}


def test_hydras_name_for_the_folder_works_too():
    assert composed("env=Pendulum hydra.run.dir=a/b")["out"] == "a/b"


@pytest.mark.parametrize(
    ("path", "content", "words", "message"),
    [
        ("mine.yaml", "steps: 5", "env=Pendulum", r"defaults: \[config, _self_\]"),
        ("mine.yaml", "defaults: [config, _self_]\nalgo: sac", "", "override algo: sac"),
        ("mine.yaml", f"{EXPERIMENT}stepz: 5", "", "stepz.*Did you mean steps"),
        ("mine.yaml", f"{EXPERIMENT}steps: 5", "", "mine.yaml.*duplicate key steps"),
        ("mine.yaml", EXPERIMENT.replace("  id", "\tid"), "", "mine.yaml.*line 7"),
        ("mine.yaml", EXPERIMENT.encode("utf-16"), "", "mine.yaml is not UTF-8"),
        ("preset/mine.yaml", "lr: 5", "env=Pendulum preset=mine", "no setting lr"),
        ("config.yaml", "steps: 5", "env=Pendulum", "would go unread"),
    ],
)
def test_a_slip_in_a_file_is_named(path, content, words, message):
    with pytest.raises(rlcli.UsageError, match=message):
        composed(words, {path: content}, "mine" if path == "mine.yaml" else "config")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=sax", "Did you mean sac"),
        ("env=Pendulm", "Did you mean Pendulum"),
        ("head=gausian", "Did you mean gaussian"),
        ("preset=sac_Pendulm", "Did you mean sac_Pendulum"),
        ("algo.gama=0.9", "Did you mean algo.gamma"),
        ("lr=0.1", "Did you mean algo.lr"),
        ("algo.learning_rate=0.1", "Did you mean algo.lr"),
        ("render=human", "rlcli eval RUN render=human"),
        ("configfrom=run", "Did you mean config_from"),
        ("device=gpu", "device=gpu is not auto, cpu, cuda"),
        ("env.vectorizer=asinc", "Did you mean async"),
        ("env.kwargs.ofset=1", "Did you mean env.kwargs.offset"),
        ("compile=yes", "compile=yes.*true or false"),
        ("steps=1.5", "steps=1.5.*whole number"),
        ("steps=100,000", "steps=100,000 lists several values"),
        ("algo.gamma=1.5", r"algo.gamma=1.5.*at least 0, at most 1"),
        ("algo.hidden=64", r"algo.hidden=64.*a list"),
        ("algo.hidden.x=3", "algo.hidden.x=3 names nothing"),
        ("env.num_envs=70000", "env.num_envs=70000.*at most 65,536"),
        ("steps=${nowhere}", "nowhere"),
        ("steps", "steps is not a setting"),
        ("=3", "=3 is not a setting"),
        ("algo.epochs=3", "no setting algo.epochs"),
        ("algo.priority_alpha=0.5", "algo.priority_alpha would have no effect"),
        ("target_return=1", "target_return.*eval.every=0"),
        ("hydra/launcher=joblib", "only to a sweep"),
        ("callbacks=[run_envs.nothing]", "callbacks=run_envs.nothing cannot be imported"),
        ("callbacks=[os.getcwd]", "cannot be called with one argument"),
        ("eval.env=CartPole", "does not fit CartPole"),
        ("init_from=nowhere", "init_from=nowhere"),
        ("algo.buffer_size=1e13", r"replay buffer.* [\d,.]+ GB"),
        ("algo.hidden=[3000000,3000000]", r"networks.* [\d,.]+ GB"),
        ("algo.batch_size=51", "algo.buffer_size=50.*algo.batch_size=51"),
        ("encoder.preprocessor=my.Net", "encoder.preprocessor._target_=PATH"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(words, message):
    with pytest.raises(rlcli.UsageError, match=message) as refusal:
        rlcli.train(small("sac", words))
    assert len(str(refusal.value)) < 400
    assert not Path("outputs").exists()


@pytest.mark.parametrize("algo", ["ppo", "a2c", "sac", "td3", "iqn"])
@pytest.mark.slow(unless="sac")
def test_every_setting_is_checked_for_type_and_range(algo):
    config = composed(" ".join(small(algo)))
    config["head"] = make_plan(config).config.head
    for key, value in dotted.flatten(config).items():
        if key.startswith("env.kwargs.") or key == "algo.name":
            continue
        is_number = type(value) in (int, float)
        for wrong in [[[]], *((float("nan"), float("inf"), -1e31, "many") if is_number else ())]:
            with pytest.raises(rlcli.UsageError, match=key):
                make_plan(dotted.updated(config, {key: wrong}))


def test_the_checks_before_a_sweep_see_a_buffer_that_cannot_fit():
    with pytest.raises(rlcli.UsageError, match=r"replay buffer.* GB"):
        check(Composer().job(small("iqn", "algo.buffer_size=1e13")))


def test_the_command_exits_2_with_one_line():
    said = Command("train", "algo=sac", "env=Pendulum", "algo.tau=2").ends(2)
    assert said.startswith("rlcli: algo.tau=2 is not valid")
    assert said.count("\n") == 1
    assert "Did you mean train" in Command("trian").ends(2)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("train --algo ppo --env CartPole-v1", "no dashes: algo=ppo."),
        ("train env=CartPole --max-time=5", "no dashes: max_time=5."),
        ("eval outputs/first --episodes 5", "no dashes: episodes=5."),
        ("eval outputs/first --video --json", "no dashes: video=VALUE."),
        ("eval first", "Did you mean outputs/first?"),
        ("algo=ppo env=CartPole", "rlcli train algo=ppo"),
        ("train conf/hop.yaml", "--config-dir conf --config-name hop"),
        ("train --config conf/hop.yaml", "--config-dir conf --config-name hop"),
        ("train --config-name conf/hop.yaml", "--config-dir conf --config-name hop"),
    ],
)
def test_the_habits_of_other_tools_are_answered(line, hint, capsys):
    Path("outputs/first").mkdir(parents=True)
    assert main(line.split()) == 2
    assert hint in capsys.readouterr().err


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_nobody_reads_ends_the_command_quietly(unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as stdout:
        done = subprocess.run(
            [sys.executable, "-m", "rlcli", "list"],
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


def test_an_env_s_broken_pipe_keeps_its_traceback(monkeypatch):
    def step(self, action):
        raise BrokenPipeError("the simulator went away")

    monkeypatch.setattr("run_envs.Walk.step", step)
    with pytest.raises(BrokenPipeError, match="simulator"):
        main(["train", *small("a2c")])


def test_help_and_key_errors_do_not_import_torch():
    program = """if True:
        import sys
        from rlcli.cli.main import main
        lines = "--help", "train --help", "train algo=sac env=Pendulum --cfg job", "resume nowhere"
        lines += "train algo=sac env=Pendulum stepz=1", "train algo=sax", "train env=x steps=0"
        assert [main(line.split()) for line in lines] == [0, 0, 0, 2, 2, 2, 2]
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.recursive(PLAIN, lambda items: st.lists(items, max_size=3), max_leaves=4))
def test_a_python_value_passes_through_the_override_grammar_unchanged(value):
    assert repr(values_of([f"key={written(value)}"])["key"]) == repr(value)
