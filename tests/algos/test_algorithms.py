"""Choosing algorithms and heads: what fits, what is refused, and what is shown and logged."""

import re

import pytest
import torch
from learning_envs import curves, plan_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from rlcli import UsageError
from rlcli.engine.optimizer import Optimizer
from rlcli.run.describe import describe

# For each algorithm and kind of action, the heads that serve it; `auto` takes the first.
ON_POLICY = {"box": ["gaussian", "squashed"], "discrete": ["categorical"], "mixed": ["mixed"]}
SERVES = {
    "ppo": ON_POLICY,
    "a2c": ON_POLICY,
    "sac": {"box": ["squashed"]},
    "tqc": {"box": ["squashed"]},
    "td3": {"box": ["deterministic"]},
    "ddpg": {"box": ["deterministic"]},
    "dqn": {"discrete": ["q"]},
    "iqn": {"discrete": ["quantile"]},
}
HEADS = {head for kinds in SERVES.values() for heads in kinds.values() for head in heads}


@pytest.mark.parametrize("algo", SERVES)
@pytest.mark.parametrize("actions", ON_POLICY)
def test_what_cannot_serve_an_action_space_names_those_that_can(algo, actions):
    settings = f"algo={algo} env=learning_envs:Constant env.kwargs.actions={actions}"
    if actions not in SERVES[algo]:
        able = ", ".join(other for other in SERVES if actions in SERVES[other])
        with pytest.raises(UsageError, match=f"algo={algo} cannot serve.*: {able}\\."):
            plan_for(settings)
        return
    fitting = SERVES[algo][actions]
    assert plan_for(settings).config.head["_target_"].lower().endswith(fitting[0])
    for head in sorted(HEADS - set(fitting)):
        with pytest.raises(UsageError, match=f"head={head} cannot serve.*: {', '.join(fitting)}"):
            plan_for(f"{settings} head={head}")


def test_a_refusal_exits_2_before_anything_is_written(cli, tmp_path):
    assert "ppo, a2c, dqn, iqn" in cli("train", "algo=sac", "env=CartPole", status=2).stderr
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("algo=iqn algo.n_step=101", "algo.n_step.*100"),
        ("algo=iqn algo.fractions=100000", "algo.fractions.*1,024"),
        ("algo=iqn algo.target_fractions=100000", "algo.target_fractions.*1,024"),
        ("algo=iqn algo.acting_fractions=100000", "algo.acting_fractions.*1,024"),
        ("algo=iqn head.cosines=100000", "head.cosines.*1,024"),
        ("algo=iqn encoder=gru algo.burn_in=100000", "algo.burn_in.*256"),
        ("algo=iqn encoder=gru algo.sequence_length=100000", "algo.sequence_length.*256"),
        ("algo=ppo encoder=gru algo.sequence_length=100000", "algo.sequence_length.*256"),
        ("algo=ppo algo.epochs=1000000000", "algo.epochs.*1000"),
        ("algo=sac env=Pendulum algo.critics=1000000", "algo.critics.*100"),
        ("algo=iqn algo.batch_size=200000", "cannot hold one batch"),
        (
            "algo=iqn algo.batch_size=100000 algo.fractions=1024 algo.target_fractions=1024",
            "GB.*Lower algo.batch_size",
        ),
        (
            "algo=td3 env=Pendulum algo.batch_size=1000000000 algo.buffer_size=1000000000",
            "GB.*Lower algo.batch_size",
        ),
        ("algo=a2c algo.rollout_steps=10000000000", "GB.*Lower algo.rollout_steps"),
        ("algo=ppo env=Pendulum algo.critic_outputs=per_action", "needs discrete actions"),
        ("algo=ppo algo.activation=rellu", "Did you mean ReLU"),
        ("algo=ppo algo.activation=GLU", "algo.activation=GLU.*keep its input's shape"),
        ("algo=ppo algo.activation=Linear", "algo.activation=Linear.*no other argument"),
        ("algo=ppo head.output_activation=GLU", "head.output_activation=GLU"),
        ("algo=ppo algo.dense=ReLU", "algo.dense=ReLU.*numbers of inputs and outputs"),
        ("algo=ppo algo.dense=Bilinear", "algo.dense=Bilinear"),
        ("algo=tqc env=Pendulum algo.dropped_quantiles=25", "dropped_quantiles=25 leaves none"),
        ("algo=ppo algo.shared_trunk=true algo.critic_lr=0.1", "no effect"),
        ("algo=ppo head.smoothing=0.5", "no setting head.smoothing"),
    ],
)
def test_unworkable_settings_are_refused_by_name(train, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        train("env=CartPole", settings)
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_the_gaussian_defaults(algo):
    agent = plan_for(f"algo={algo} env=Pendulum").agent
    for tower, last_gain in (agent.actor, 0.01), (agent.critic, 1):
        layers = [m for m in tower.modules() if isinstance(m, torch.nn.Linear)]
        assert [layer.out_features for layer in layers] == [64, 64, 1]
        assert sum(isinstance(m, torch.nn.Tanh) for m in tower.modules()) == 2
        for layer, gain in zip(layers, [2**0.5, 2**0.5, last_gain], strict=True):
            assert torch.linalg.svdvals(layer.weight.detach()).numpy() == pytest.approx(gain, 1e-4)
            assert not layer.bias.any()
    assert agent.optimizer.rule.eps == agent.critic_optimizer.rule.eps == 1e-5


@pytest.mark.parametrize(("shared", "optimizers", "weights"), [(False, 2, 107), (True, 1, 67)])
def test_a_shared_trunk_has_one_optimiser(shared, optimizers, weights):
    agent = plan_for(f"algo=ppo env=CartPole algo.hidden=[8] algo.shared_trunk={shared}").agent
    assert sum(isinstance(m, Optimizer) for m in agent.modules()) == optimizers
    assert sum(p.numel() for p in agent.parameters()) == weights  # a trunk has 40, the heads 27


def statistics(*names):
    return " ".join(f"head/{x}_{kind}" for x in names for kind in ("mean", "std", "min", "max"))


SQUASHED = statistics("mean", "log_std", "neg_log_prob", "raw_action", "action")
ACTOR_CRITIC = "loss/policy loss/value train/entropy train/explained_variance"
PPO = f"{ACTOR_CRITIC} train/approx_kl train/clip_fraction"


@pytest.mark.parametrize(
    ("settings", "tags"),
    [
        ("algo=ppo algo.rollout_steps=16", f"{PPO} {statistics('mean', 'log_std')}"),
        ("algo=a2c head=squashed", f"{ACTOR_CRITIC} {SQUASHED}"),
        ("algo=a2c env=CartPole", f"{ACTOR_CRITIC} {statistics('top_prob')}"),
        (
            "algo=sac algo.warmup_steps=24",
            f"loss/critic loss/actor train/q train/entropy train/temperature {SQUASHED}",
        ),
        ("algo=tqc algo.warmup_steps=24", f"loss/critic loss/actor train/q {SQUASHED}"),
        ("algo=dqn env=CartPole algo.warmup_steps=24", f"loss/q train/epsilon {statistics('q')}"),
        ("algo=td3 algo.warmup_steps=24", f"loss/critic loss/actor train/q {statistics('action')}"),
        (
            "algo=iqn env=CartPole algo.warmup_steps=24",
            f"loss/quantile train/q train/epsilon {statistics('q', 'quantile_range')}",
        ),
    ],
    ids=["ppo", "a2c-squashed", "a2c-categorical", "sac", "tqc", "dqn", "td3", "iqn"],
)
def test_tensorboard_gets_the_curves_and_the_settings(train, settings, tags):
    run = train(
        "env=Pendulum env.max_episode_steps=5 steps=32 algo.hidden=[8] algo.lr=0.002", settings
    )
    common = "train/return train/length train/lr eval/return eval/length time/steps_per_second"
    logged = curves(run)
    assert logged.keys() >= set(f"{common} {tags}".split())
    assert logged["eval/return"][-1] == pytest.approx(run.result["return_mean"])
    content = EventAccumulator(str(run.path)).Reload().PluginTagToContent("hparams")
    start = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
    assert start.hparams["algo.lr"].number_value == 0.002


def test_list_names_every_algorithm_and_head_with_a_summary(cli, tmp_path):
    text = cli("list").stdout
    for name in (*SERVES, *HEADS):
        assert re.search(rf"^  {name} +[A-Z]\w* ", text, re.MULTILINE)
    assert "sac_Pendulum" in text
    assert "nowhere" in cli("list", "--config-dir", "nowhere", status=2).stderr


def test_describe_counts_the_same_for_a_config_and_its_run(cli, train):
    settings = "algo=sac env=Pendulum preset=none algo.hidden=[8]"
    text = cli("describe", *settings.split()).stdout
    assert "actor: 50 parameters" in text  # (3 + 1) * 8 + (8 + 1) * 2
    assert "critics: 98 parameters" in text  # twice (4 + 1) * 8 + (8 + 1)
    assert "total: 149 " in text  # with the temperature, and without the targets
    assert re.search(r"Linear +\[1, 8\] +\[8, 3\] \[8\] +32\n", text)
    assert cli("describe", train(settings, "steps=1").path).stdout == text


@pytest.mark.parametrize(
    "settings",
    [
        "algo=ppo env=Pendulum algo.shared_trunk=true",
        "algo=a2c env=Blackjack encoder=lstm",
        "algo=td3 env=Pendulum env.frame_stack=2",
        "algo=iqn env=Taxi head.hidden=[8]",
    ],
)
def test_describe_gives_every_layer_a_shape_and_its_rows_add_up(settings):
    *tables, total = describe(plan_for(settings).agent).split("\n\n")[1:]
    rows = [re.split(r"  +", row.strip()) for table in tables for row in table.splitlines()[2:]]
    counted = sum(int(row[-1].replace(",", "")) for row in rows if not row[-1].endswith("]"))
    assert total == f"total: {counted:,} trainable parameters"
    assert all(len(row) == 5 for row in rows if "Linear" in row[1])
