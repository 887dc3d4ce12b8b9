"""When the general preset applies, how it adapts to the env, and how presets give way."""

from pathlib import Path

import pytest
import torch

import rlcli
from rlcli.algos import BUILT_IN
from rlcli.config.composer import Composer
from rlcli.run.setup import make_plan

SAC = "algo=sac env=learning_envs:Constant"


def job_for(words, files=None, name="config"):
    for path, text in (files or {}).items():
        Path("conf", path).parent.mkdir(parents=True, exist_ok=True)
        Path("conf", path).write_text(text)
    return Composer(["conf"] if files else [], name).job(words.split())


def planned(words, **options):
    """The config as it is once the env has been seen."""
    job = job_for(f"{words} device=cpu", **options)
    return make_plan(job.config, job.typed).config


@pytest.mark.parametrize(
    ("words", "preset"),
    [
        (SAC, "general"),
        ("algo=sac env=Walker2d", "general"),
        ("algo=ppo env=ALE/Pong-v5", "general"),
        ("algo=rlcli.algos.SAC env=Walker2d", "general"),
        ("algo=sac env=Pendulum", "sac_Pendulum"),
        ("algo=sac env=Pendulum preset=General", "general"),
        ("algo=sac env=Walker2d preset=sac_MuJoCo", "sac_MuJoCo"),
        (f"{SAC} preset=none", None),
        (f"{SAC} algo._target_=mine.Variant", None),
    ],
)
def test_the_general_preset_applies_where_the_env_has_none(words, preset):
    assert job_for(words).config["preset"] == preset


def test_an_algorithm_file_of_ones_own_gets_it_only_by_name():
    files = {"algo/wide.yaml": "defaults: [sac]\nhidden: [300]"}
    assert job_for("algo=wide env=Walker2d", files).config["preset"] is None
    with pytest.raises(rlcli.UsageError, match="preset=sac_general"):
        job_for("algo=wide env=Walker2d preset=general", files)
    algo = job_for("algo=wide env=Walker2d preset=sac_general", files).config["algo"]
    assert (algo["hidden"], algo["critic_hidden"], algo["layer_norm"]) == ([300], None, True)


@pytest.mark.parametrize("algo", BUILT_IN)
def test_each_algorithm_has_one_that_trains_and_repeats_from_its_stored_config(train, algo):
    env = "CartPole" if algo in ("dqn", "iqn") else "Pendulum"
    brief = "algo.rollout_steps=2" if algo in ("ppo", "a2c") else "algo.warmup_steps=20"
    words = f"algo={algo} env={env} preset=general {brief} eval.max_steps=2 threads=1"
    run = train(words, steps=70)
    again = rlcli.train(config_from=run.path, quiet=True)
    assert run.result["updates"] > 0
    assert "when" not in run.config
    torch.testing.assert_close(*(rlcli.load(r).agent.state_dict() for r in (run, again)))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (f"{SAC} algo.hidden=[7]", {"hidden": [7], "critic_hidden": None}),
        (f"{SAC} algo.hidden=[7] algo.critic_hidden=[9]", {"hidden": [7], "critic_hidden": [9]}),
        (f"{SAC} algo.layer_norm=false", {"unit_weights": False}),
        (f"{SAC} env.normalize_reward=false", {"critic_bins": None, "max_return": None}),
        (f"{SAC} head.smoothing=0.5", {"noise_hold": 1}),
        (f"{SAC} algo.n_step=2", {"n_step": 2, "n_step_lambda": 1}),
        (f"{SAC} env.num_envs=300 algo.batch_size=9", {"batch_size": 9}),
        ("algo=a2c env=CartPole algo.lr=0.5", {"lr": 0.5, "critic_lr": None}),
        (
            "algo=ppo env=Pendulum preset=general head=squashed head.smoothing=0.5",
            {"noise_hold": 1},
        ),
    ],
)
def test_a_typed_setting_beats_a_preset_wholly(words, expected):
    assert expected.items() <= planned(words).algo.items()


def test_ones_files_and_a_study_beat_the_general_preset_too():
    files = {"env/still.yaml": "id: learning_envs:Constant\nnormalize_reward: false"}
    config = planned("algo=sac env=still", files=files)
    assert (config.env.normalize_obs, config.env.normalize_reward) == (True, False)
    assert config.algo["critic_bins"] is None

    files = {"mine.yaml": "defaults: [config, _self_]\nalgo: {hidden: [7], rollout_steps: 5}"}
    algo = planned("env=FrozenLake env.num_envs=8", files=files, name="mine").algo
    assert (algo["critic_hidden"], algo["rollout_steps"]) == (None, 5)

    trial = job_for("algo=ppo env=FrozenLake").with_values({"algo.entropy_weight": 0.5})
    assert make_plan(trial.config, trial.typed).config.algo["entropy_weight"] == 0.5


WHEN = """
algo: {epochs: 1}
when:
  discrete: {algo: {epochs: 2}}
  continuous: {algo: {epochs: 3}}
  continuous>=3: {algo: {epochs: 6}}
  images: {algo: {epochs: 4}}
  num_envs>=8: {algo: {epochs: 5}}
"""


@pytest.mark.parametrize(
    ("env", "epochs"),
    [
        ("CartPole", 2),
        ("Hopper", 6),
        ("Pendulum env.num_envs=7", 3),
        ("ALE/Pong-v5", 4),
        ("Pendulum env.num_envs=8", 5),
    ],
)
def test_the_last_condition_that_holds_wins(env, epochs):
    assert (
        planned(f"preset=mine env={env}", files={"preset/mine.yaml": WHEN}).algo["epochs"] == epochs
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("when: {pixels: {algo: {lr: 1}}}", "when.pixels is not demos, images"),
        ("when: {images: {env: {num_envs: 2}}}", "but not env"),
        ("when: [images]", "must map each condition"),
        ("when: {discrete: {algo: {lrr: 1}}}", "Did you mean algo.lr"),
    ],
)
def test_a_wrong_condition_is_refused(text, message):
    with pytest.raises(rlcli.UsageError, match=message):
        planned("preset=mine env=CartPole", files={"preset/mine.yaml": text})


def test_a_head_of_ones_own_is_spared_the_stock_heads_settings():
    Path("own_head.py").write_text("from rlcli.heads import Q\nclass Own(Q): pass")
    assert planned("algo=dqn env=FrozenLake").head["dueling"]
    assert "dueling" not in planned("algo=dqn env=FrozenLake head._target_=own_head.Own").head
