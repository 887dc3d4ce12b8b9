"""Resuming is exact, and overrides take effect or are refused by name."""

import itertools
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from run_tools import (
    SMALL,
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
from rlcli.errors import Interrupted
from rlcli.loop.device_sources import TensorSource
from rlcli.loop.learner import UpdateStep
from rlcli.loop.sources import EnvSource
from rlcli.policy import Policy
from rlcli.settings import dotted

PHASES = {
    "rollout": (EnvSource, "step"),
    "fused rollout": (TensorSource, "step"),
    "update": (UpdateStep, "__call__"),
    "evaluation": (Policy, "act_on_frames"),
}


def stopped(phase, nth, function, *args, **kwargs):
    """Call `function`, and send this process a real Ctrl-C in the `nth` step of that phase."""
    owner, name = PHASES[phase]
    original, calls = getattr(owner, name), itertools.count(1)

    def tripped(*inner):
        if next(calls) == nth:
            signal.raise_signal(signal.SIGINT)
        return original(*inner)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, tripped)
        with pytest.raises(Interrupted):
            function(*args, **kwargs)


def assert_resumes_exactly(words):
    rlcli.train(words, out="twin")
    stopped("rollout", 7, rlcli.train, words, out="run")
    for phase, nth in ("update", 3), ("evaluation", 3), ("rollout", 11), ("update", 2):
        stopped(phase, nth, rlcli.resume, "run")
    rlcli.resume("run")
    assert_twins("run", "twin")


SCALED = "env.num_envs=2 env.normalize_obs=true env.normalize_reward=true algo.lr_schedule=linear"
STOCK = "env.max_episode_steps=30"
FIELD = "env=vector_envs:Field env.num_envs=2"
VARIANTS = {
    **{algo: (algo, SCALED) for algo in SMALL},
    "prioritised n-step": ("sac", "algo.prioritized=true algo.n_step=3 env.frame_stack=2"),
    "several updates a step": ("td3", "algo.updates_per_step=1.5 head.smoothing=0.5"),
    "updates in rounds": ("sac", f"algo.update_every=6 {SCALED}"),
    "overlapped": ("td3", "algo.overlap=true algo.updates_per_step=1.5 algo.update_every=2"),
    "recurrent ppo": ("ppo", "encoder=lstm encoder.memory_size=4 algo.sequence_length=4"),
    "recurrent a2c": ("a2c", "encoder=gru encoder.memory_size=4 env.num_envs=3"),
    "recurrent iqn": (
        "iqn",
        "encoder=gru encoder.memory_size=4 algo.sequence_length=3 algo.burn_in=2 "
        "algo.prioritized=true env.num_envs=2",
    ),
    "ppo with limits": ("ppo", "algo.target_kl=1e-4 algo.lr=0.01 algo.clip_schedule=linear"),
    "torch's optimiser": ("a2c", "algo.optimizer=adagrad"),
    "sampled evaluation": ("ppo", "eval.deterministic=false callbacks=[run_envs.episode_count]"),
    "recurrent dqn": (
        "dqn",
        "encoder=lstm encoder.memory_size=4 algo.sequence_length=3 algo.epsilon_hold=0.5",
    ),
    "an env that seeds torch": ("sac", "env=run_envs:SeedsTorch"),
    "a callback with state": ("a2c", "callbacks=[run_envs.Counting]"),
    "classic control": ("ddpg", f"env=Pendulum {STOCK}"),
    "native": ("a2c", f"env=CartPole env.num_envs=2 env.vectorizer=native {STOCK}"),
    "async": ("ppo", f"env=CartPole env.num_envs=2 env.vectorizer=async {STOCK}"),
    "async, own env": ("sac", "env.num_envs=2 env.vectorizer=async"),
    "batched, next step": ("ppo", f"{FIELD} env.kwargs.mode=NextStep {SCALED} env.num_envs=4"),
    "batched, same step": ("sac", f"{FIELD} env.kwargs.mode=SameStep env.frame_stack=2"),
    "Box2D": ("iqn", f"env=LunarLander env.num_envs=2 {STOCK}"),
    "Box2D with contacts": ("ppo", f"env=BipedalWalker {STOCK}"),
    "MuJoCo": ("sac", f"env=Hopper env.num_envs=2 {STOCK}"),
    "MuJoCo with contacts": ("a2c", f"env=Ant {STOCK}"),
}


@pytest.mark.parametrize(("algo", "more"), VARIANTS.values(), ids=VARIANTS)
@pytest.mark.slow(unless="ppo|sac|overlapped|recurrent dqn|async|batched, same step")
def test_a_run_stopped_in_every_phase_equals_its_unbroken_twin(algo, more):
    assert_resumes_exactly(small(algo, "steps=168 eval.every=60", more))


def test_a_tensor_env_that_is_stopped_in_its_fused_steps_resumes_exactly():
    words = small("ppo", "env=rlcli/CartPole-v1 env.max_episode_steps=9 eval.every=60", SCALED)
    rlcli.train(words, out="twin")
    stopped("fused rollout", 3, rlcli.train, words, out="run")
    rlcli.resume("run")
    assert_twins("run", "twin")


def test_a_compiled_run_resumes_exactly_and_opens_eagerly():
    words = "algo=sac env=Pendulum compile=true steps=600 eval.every=300 eval.episodes=1"
    assert_resumes_exactly([*words.split(), "log.every=100", "algo.warmup_steps=200", STOCK])
    assert read_json("run")["backend"] == "compiled"

    keys = weights("run").keys()
    assert same_weights(rlcli.load("run").get_weights(), weights("run"))
    for steps, compiled in (620, False), (640, True):
        result = rlcli.resume("run", steps=steps, compile=compiled).result
        assert result["backend"] == ("compiled" if compiled else "eager")
        assert weights("run").keys() == keys


def test_a_stop_in_the_final_evaluation_loses_nothing():
    rlcli.train(small("sac"), out="twin")
    stopped("evaluation", 2, rlcli.train, small("sac"), out="run")
    assert not Path("run/result.json").exists()
    rlcli.resume("run")
    assert_twins("run", "twin")


def test_a_stop_in_the_final_evaluation_does_not_undo_an_early_end():
    words = small("a2c", "callbacks=[run_envs.StopAt]")
    rlcli.train(words, out="twin")
    stopped("evaluation", 2, rlcli.train, words, out="run")
    assert rlcli.resume("run").result["steps"] == 40
    assert_twins("run", "twin")


def test_a_signal_in_the_last_step_of_all_is_not_swallowed():
    stopped("evaluation", 1, rlcli.train, small("a2c", "eval.max_steps=1"), out="run")
    assert rlcli.resume("run").result["steps"] == 96


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_finished_run_trained_further_equals_a_longer_one(algo):
    rlcli.train(small(algo, "steps=120"), out="twin")
    rlcli.train(small(algo, "steps=60"), out="run")
    rlcli.resume("run", steps=120)
    assert same_weights(weights("run"), weights("twin"))
    assert curves("run") == curves("twin")


def test_a_finished_run_is_left_as_it_is(capsys):
    run = rlcli.train(small("ppo", "steps=90"))
    before = contents(run.path)
    assert rlcli.resume(run).result == run.result
    assert rlcli.resume(run.path / "checkpoints/96", "steps=9e1").result == run.result
    assert contents(run.path) == before
    assert "has finished" in capsys.readouterr().err


def test_linear_decay_goes_on_and_stretches_over_a_larger_budget(capsys):
    words = small("sac", "steps=1000 algo.updates_per_step=0.02 log.every=250")
    stopped("rollout", 500, rlcli.train, words, "algo.lr=1", "algo.lr_schedule=linear", out="run")
    shutil.copytree("run", "longer")
    rlcli.resume("run")
    assert curves("run")["train/lr"] == [(250, 0.75), (500, 0.5), (750, 0.25), (1000, 0)]
    assert "Schedules" not in capsys.readouterr().err

    rlcli.resume("longer", steps=2000)
    assert dict(curves("longer")["train/lr"]).items() >= {(250, 0.75), (750, 0.625), (2000, 0)}
    assert "Schedules now run over 2,000 steps" in capsys.readouterr().err


@pytest.mark.parametrize("env", ["Secretive", "Unstorable"])
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_an_env_that_cannot_be_restored_starts_fresh_episodes_and_says_so(algo, env, capsys):
    stopped("rollout", 30, rlcli.train, small(algo, f"env=run_envs:{env}"), out="run")
    assert rlcli.resume("run").result["steps"] == 96
    assert "continues from fresh episodes" in capsys.readouterr().err
    assert all(5 <= length <= 12 for _, length in curves("run")["train/length"])


@pytest.mark.parametrize("env", ["Forgetful", "Locked"])
def test_workers_outlive_a_state_that_cannot_be_had(env, capsys):
    run = rlcli.train(small("a2c", f"env=run_envs:{env} env.num_envs=2 env.vectorizer=async"))
    assert checkpoint_steps(run) == [80, 96]
    assert capsys.readouterr().err.count("state cannot be stored") == 1


def test_a_finished_run_without_checkpoints_is_not_trained_over():
    run = rlcli.train(small("a2c"))
    shutil.rmtree(run.path / "checkpoints")
    before = contents(run)
    with pytest.raises(rlcli.UsageError, match=r"no checkpoint.*config_from="):
        rlcli.resume(run, steps=200)
    assert contents(run) == before


def test_a_run_without_its_replay_refills_before_it_learns(capsys):
    words = small("sac", "checkpoint.replay=false steps=200 log.every=10 algo.updates_per_step=1")
    stopped("rollout", 100, rlcli.train, words, out="run")
    assert not Path("run/replay").exists()
    rlcli.resume("run")
    assert "refills for 50 steps" in capsys.readouterr().err
    updates = dict(curves("run")["train/updates"])
    assert updates[110] == updates[150] == updates[200] - 50


def test_a_saved_replay_is_used_even_when_no_more_are_to_be_saved():
    rlcli.train(small("sac"), out="twin")
    stopped("rollout", 50, rlcli.train, small("sac"), out="run")
    rlcli.resume("run", "checkpoint.replay=false")
    assert_twins("run", "twin")
    assert not list(Path("run/replay").iterdir())


# Other values for the settings whose type does not suggest one.
OTHERS = {
    **dict.fromkeys(["algo.lr_schedule", "algo.clip_schedule"], "cosine"),
    **dict.fromkeys(["algo.activation", "head.output_activation"], "elu"),
    **dict.fromkeys(["algo.actor_hidden", "algo.critic_hidden", "head.hidden"], (4,)),
    "algo.optimizer": "adamw",
    "algo.optimizer_options": {"weight_decay": 0.1},
    "algo.optimizer_eps": 0.01,
    "algo.shared_trunk": True,
    "algo.target_entropy": 5.0,
    "algo.max_grad_norm": 1e-6,
    "algo.target_kl": 1e-12,
    "algo.clip_range": 1e-5,
    "algo.value_clip_range": 1e-5,
    "algo.target_noise_clip": 0.01,
    "algo.warmup_steps": 60,
    "algo.cvar": 0.05,
    "algo.acting_fractions": 1,
    "algo.epsilon_end": 1.0,
    "algo.epsilon_steps": 1000,
}


def another(key, value):
    if key in OTHERS:
        return OTHERS[key]
    match value:
        case bool():
            return not value
        case int():
            return value + 1
        case float() | None:
            return value / 2 if value else 0.5
        case list():
            return [*value, 4]
    return None


@pytest.mark.parametrize(
    ("algo", "more"),
    [
        ("ppo", "algo.lr=0.05"),
        ("td3", ""),
        ("a2c", "algo.optimizer=adagrad"),
        ("sac", "algo.prioritized=true"),
        ("tqc", ""),
        ("iqn", "algo.epsilon_steps=50 algo.munchausen=0.9 algo.lr=0.01"),
    ],
)
@pytest.mark.slow(unless="ppo.*")
def test_every_override_takes_effect_or_is_refused_by_name(algo, more):
    stopped("rollout", 30, rlcli.train, small(algo, "steps=72 log.every=72", more), out="base")
    rlcli.resume(shutil.copytree("base", "plain"))
    stored = yaml.safe_load(Path("base/config.yaml").read_text())
    settings = dotted.flatten({group: stored[group] for group in ("algo", "head", "encoder")})
    ignored, refusals = [], {}
    for key, value in settings.items():
        if (other := another(key, value)) is None:
            continue
        try:
            rlcli.resume(shutil.copytree("base", key), {key: other})
        except rlcli.UsageError as error:
            refusals[key] = str(error)
            assert contents(key) == contents("base")
        else:
            ignored += [key] * same_weights(weights(key), weights("plain"))
    assert not ignored
    assert all(key in message for key, message in refusals.items())
    assert "algo.hidden" in refusals
    assert "algo.lr" not in refusals


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "seed cannot change"),
        ("algo=ppo", "algo cannot change"),
        ("algo._target_=rlcli.algos.TD3", "algo._target_ cannot change"),
        ("env=Pendulum", "env.id cannot change"),
        ("env.num_envs=2", "env.num_envs cannot change"),
        ("env.kwargs.offset=1", "env.kwargs.offset cannot change"),
        ("out=elsewhere", "out cannot change"),
        ("steps=10", "steps=10 is behind the run"),
        ("step=200", "Did you mean steps"),
        ("lr=0.1", "Did you mean algo.lr"),
        ("algo.gama=0.1", "Did you mean algo.gamma"),
        ("algo.lr=-1", "algo.lr=-1 is not valid"),
        ("~max_time", "cannot be removed"),
    ],
)
def test_a_bad_override_changes_nothing(override, message):
    run = rlcli.train(small("sac", "steps=24"))
    before = contents(run.path)
    with pytest.raises(rlcli.UsageError, match=message):
        rlcli.resume(run, override)
    assert contents(run.path) == before


def test_overrides_are_stored_and_noted_in_the_origin():
    run = rlcli.train(small("sac", "steps=40 env.kwargs.pay=1"))
    rlcli.resume(run, {"steps": 60, "algo.lr": 0.5})
    rlcli.resume(run, steps=80)
    assert [rate for _, rate in curves(run)["train/lr"]] == pytest.approx([3e-4, 3e-4, 0.5, 0.5])
    resumes = read_json(run, "origin.json")["resumes"]
    assert [(r["step"], r["changes"]) for r in resumes] == [
        (40, {"steps": 60, "algo.lr": 0.5}),
        (60, {"steps": 80}),
    ]


def test_an_edited_config_is_held_to_the_same_rules():
    run = rlcli.train(small("sac", "steps=24"))
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("activation: relu", "activation: tanh"))
    with pytest.raises(rlcli.UsageError, match=r"algo\.activation cannot change"):
        rlcli.resume(run, trust=True)


def test_an_env_whose_spaces_have_changed_is_refused(monkeypatch):
    run = rlcli.train(small("sac", "steps=24"))
    monkeypatch.setenv("OBS_SIZE", "3")
    with pytest.raises(rlcli.UsageError, match=r"has changed since.*\(2,\).*\(3,\)"):
        rlcli.resume(run, steps=48)


def test_an_earlier_checkpoint_is_not_resumed_over_later_ones():
    run = rlcli.train(small("a2c"))
    with pytest.raises(rlcli.UsageError, match="init_from="):
        rlcli.resume(run.path / "checkpoints/80", steps=200)
    assert checkpoint_steps(run) == [80, 96]


def test_the_best_checkpoint_outlasts_a_resume_unless_evaluation_changes():
    run = rlcli.train(small("a2c", "steps=20 eval.env.kwargs.pay=1"))
    for steps, pay, best_step in (40, 1, 20), (60, -1, 60):
        rlcli.resume(run, {"steps": steps, "eval.env.kwargs.pay": pay})
        assert read_json(run, "checkpoints/best/policy.json")["step"] == best_step


def test_callbacks_from_python_get_their_state_back_or_are_missed(capsys):
    from run_envs import Counting

    run = rlcli.train(small("a2c", "steps=40"), callbacks=[Counting()])
    rlcli.resume(run, steps=60)
    rlcli.resume(run.path, steps=80, callbacks=[Counting()])
    assert curves(run)["own/calls"] == [(20, 1), (40, 2), (60, 3), (80, 4)]
    assert "without its callback" not in capsys.readouterr().err
    rlcli.resume(run.path, steps=100)
    assert "without its callback Counting" in capsys.readouterr().err


def test_a_factory_is_needed_again():
    from run_envs import Walk

    words = [word for word in small("a2c") if not word.startswith("env=")]
    rlcli.train(words, env=lambda: Walk(), out="twin")
    stopped("rollout", 30, rlcli.train, words, env=lambda: Walk(), out="run")
    with pytest.raises(rlcli.UsageError, match="factory"):
        rlcli.resume("run")
    rlcli.resume("run", "env=run_envs:Walk")
    assert_twins("run", "twin")
