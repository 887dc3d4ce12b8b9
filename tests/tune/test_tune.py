"""`rlcli tune`, on an env whose return is the setting being searched."""

import shlex
import shutil
import signal
from pathlib import Path

import optuna
import pytest
import yaml
from optuna.trial import TrialState
from sweep_tools import TINY, notes, result, started, wait_for, wait_until_no_process_is_left

from rlcli.cli.main import main
from rlcli.config.composer import Composer
from rlcli.config.overrides import parse_override
from rlcli.config.space import Choice, Span, dimension, find_space, read_space
from rlcli.run.setup import make_plan
from rlcli.settings import dotted
from rlcli.tune.search import study_name

PAY = *TINY, "space=none", "env.kwargs.pay=interval(0,10)", "confirm=1", "seeds=1"


def trials(database):
    url = f"sqlite:///{database}"
    return optuna.load_study(study_name=None, storage=url).trials


def config(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def test_the_best_trial_is_confirmed_and_becomes_a_preset_that_train_accepts(cli):
    search = (
        *PAY,
        "env.kwargs.fails_above=8",
        "algo.hidden=[4],[4,4]",
        "steps=100",
        "algo.gamma=0.5",
    )
    done = cli("tune", *search, "trials=10", "confirm=2", "seeds=2", "workers=1", "out=t")

    states = {state: [] for state in TrialState}
    for trial in trials("t/study.db"):
        states[trial.state].append(trial.params["env.kwargs.pay"])
    assert sum(map(len, states.values())) == 10
    assert min(states[TrialState.FAIL]) > 8 >= max(states[TrialState.COMPLETE])
    assert max(states[TrialState.PRUNED]) < (best := max(states[TrialState.COMPLETE]))
    assert done.stderr.count("the arm fell off") == len(states[TrialState.FAIL])
    ended_early = [
        path
        for path in Path("t/trials").glob("*/result.json")
        if result(path.parent)["steps"] < 100
    ]
    assert len(ended_early) == len(states[TrialState.PRUNED])

    searched = {config(run)["seed"] for run in Path("t/trials").iterdir()}
    confirming = [config(run)["seed"] for run in Path("t/confirm").glob("*/*")]
    assert (len(confirming), len(set(confirming))) == (6, 2)
    assert searched.isdisjoint(confirming)

    _, *command = shlex.split(done.stdout.splitlines()[-1])
    cli(*command, "out=run")
    assert result("run")["return_mean"] == pytest.approx(best, rel=1e-3)
    assert (config("run")["algo"]["gamma"], config("run")["steps"]) == (0.5, 100)
    assert config("run")["algo"]["hidden"] in ([4], [4, 4])


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.slow
def test_a_stopped_study_goes_on_with_the_same_trials(cli, signum):
    Path("slow").touch()
    workers = 2 if signum == signal.SIGKILL else 1
    words = "tune", *PAY, f"workers={workers}", "trials=3"
    with started(*words) as process:
        wait_for(lambda: len(notes()) == workers)
        process.send_signal(signum)
        assert process.wait() == (128 + signum if signum == signal.SIGTERM else -signum)
        wait_until_no_process_is_left()
    (database,) = Path("outputs").glob("*/study.db")
    before = [trial.params for trial in trials(database)]
    assert len(before) == workers

    cli(*words, "workers=1")
    after = trials(database)
    assert [trial.params for trial in after[:workers]] == before
    assert [trial.state for trial in after] == [TrialState.COMPLETE] * 3
    for trial in after:
        assert trial.value == pytest.approx(trial.params["env.kwargs.pay"], rel=1e-3)
    assert len({trial.value for trial in after}) == 3


@pytest.mark.slow
def test_machines_share_a_study_through_its_storage(cli, capsys):
    words = (
        "tune",
        *PAY,
        "env.kwargs.pay=interval(-2,-1)",
        "workers=1",
        "storage=sqlite:///shared.db?timeout=20",
    )
    cli(*words, "trials=2", "out=here")
    done = cli(*words, "trials=3", "out=there", "threads=1")
    assert len(trials("shared.db")) == 3
    assert [run.name[0] for run in Path("there/trials").iterdir()] == ["2"]
    assert "No trial beat the starting settings" in done.stdout  # they pay 1
    assert "pay" not in Path("there/preset/tuned.yaml").read_text()
    assert "shared.db" not in next(Path("here/trials").glob("*/origin.json")).read_text()

    assert main([*words, "out=here", "steps=10"]) == 2
    assert "never overwritten" in capsys.readouterr().err


@pytest.mark.slow
def test_a_study_stops_when_all_trials_fail_alike_and_tries_them_again(cli):
    words = "tune", *PAY, "steps=40", "env.kwargs.fault=step", "trials=6", "workers=1", "out=t"
    done = cli(*words, "prune=false", status=1)
    assert "The first 5 trials failed alike" in done.stderr
    failed = [trial.params for trial in trials("t/study.db")]
    assert len(failed) == 5

    Path("mended").touch()
    assert "Trials: 6 finished\n" in cli(*words, "prune=false").stdout
    assert [trial.params for trial in trials("t/study.db")[6:]] == failed


@pytest.mark.slow
def test_a_study_starts_anew_when_the_users_module_is_edited(cli):
    env = Path("my_env.py")
    shutil.copy(Path(__file__).parents[1] / "support/sweep_envs.py", env)
    words = "tune", *PAY, "env=my_env:Paying", "steps=20", "trials=1", "out=t"
    first, original = cli(*words), env.read_text()

    env.write_text(original.replace("self.pay / 2", "-self.pay / 2"))
    edited = cli(*words)
    assert "Your modules have changed" in edited.stderr
    assert "[starting settings, seed 1000000] return -1" in edited.stderr
    assert "[trial 0] return -" in edited.stderr

    env.write_text(f"# A comment is no change.\n{original}")
    again = cli(*words)
    assert "[trial 0]" not in again.stderr
    assert again.stdout == first.stdout


def test_a_study_of_format_1_continues(cli):
    shutil.copytree(Path(__file__).parent / "study-0.5.0", "t")
    words = "algo=a2c", "env=CartPole", "preset=none", "steps=40", "compile=false"
    done = cli("tune", *words, "eval.episodes=1", "trials=2", "confirm=1", "seeds=1", "out=t")
    assert "[trial 0]" not in done.stderr
    assert "Trials: 2 finished" in done.stdout


@pytest.mark.parametrize(
    "name",
    ["tune_sac_Pendulum_4b06ce64", "tune_ppo_CartPole_03086dee", "tune_iqn_CartPole_7e02d09c"],
)
def test_a_study_keeps_the_name_that_0_5_0_gave_it(name):
    """A new setting or default changes the digest, which would orphan every stored study."""
    _, algo, env, _ = name.split("_")
    words = f"algo={algo}", f"env={env}", "steps=200", "compile=false", "eval.episodes=1"
    assert study_name(Composer().job(words), read_space(find_space(algo, []))) == name


def test_a_range_that_a_setting_cannot_take_is_refused_before_any_trial(cli):
    done = cli("tune", *TINY, "algo.gamma=interval(0.5,1.5)", status=2)
    assert "algo.gamma=1.5" in done.stderr
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("trials=0", "trials=0 is not valid"),
        ("trails=3", "Did you mean trials?"),
        ("algo.lrr=1,2", "Did you mean algo.lr?"),
        ("algo.lr=tag(log,interval(0,1))", "above 0"),
        ("algo.lr=interval(2,1)", "upwards"),
        ("algo=ppo,a2c", "cannot be searched"),
        ("algo=glob(*)", "cannot be searched"),
        ("space=globs.yaml", "List the choices"),
        ("space=envs.yaml", "env.id cannot be searched"),
        ("algo.lr=glob(*)", "must give 1 to"),
        ("seed=1,2", "cannot be searched"),
        ("space=none", "nothing to search"),
        ("space=pop", "no search space pop"),
        ("space=missing.yaml", "missing.yaml is not a search space"),
        ("hydra/launcher=joblib", "cannot go with"),
    ],
)
def test_bad_searches_are_refused(word, message, capsys):
    Path("envs.yaml").write_text("env.id: [CartPole-v1, Acrobot-v1]")
    Path("globs.yaml").write_text("algo.lr: glob(*)")
    assert main(["tune", *TINY, word]) == 2
    assert message in capsys.readouterr().err
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tag(log,interval(1e-4,1))", Span(1e-4, 1, whole=False, log=True)),
        ("int(interval(1,8))", Span(1, 8, whole=True, log=False)),
        ("range(4,21)", Span(4, 20, whole=True, log=False)),
        ("range(0,9,4)", Choice([0, 4, 8])),
        ("[8],[8,8],null,relu", Choice([[8], [8, 8], None, "relu"])),
    ],
)
def test_ranges_follow_hydras_grammar(text, expected):
    assert dimension(parse_override(f"key={text}")) == expected


def test_a_users_space_file_comes_first_and_may_use_yaml_lists():
    Path("mine/space").mkdir(parents=True)
    text = "\ufeffalgo:\r\n  lr: [3e-4, 0.1]\r\n  hidden: [[8], [8, 8]]\r\n  gamma: 0.5\r\n"
    Path("mine/space/ppo.yaml").write_bytes(text.encode())
    assert read_space(find_space("ppo", ["mine"])) == {
        "algo.lr": Choice([3e-4, 0.1]),
        "algo.hidden": Choice([[8], [8, 8]]),
        "algo.gamma": Choice([0.5]),
    }


@pytest.mark.parametrize("algo", Composer().options("algo"))
def test_every_algorithms_space_fits_it(algo):
    env = "CartPole" if algo in ("dqn", "iqn") else "Pendulum"
    job = Composer().job([f"algo={algo}", f"env={env}", "preset=none", "algo.hidden=[4]"])
    space = read_space(find_space(algo, []))
    for end in 0, -1:
        values = {key: each.probes()[end] for key, each in space.items()}
        plan = make_plan(dotted.updated(job.config, values), values)
        assert plan.agent.settings.lr == values["algo.lr"]
