"""The examples in the docs on algorithms, Python and extending, run as they are written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from learning_envs import ONE, curves

import rlcli
from rlcli.algos import OffPolicy, OnPolicy
from rlcli.algos.off_policy import OffPolicySettings, Update
from rlcli.config.composer import Composer
from rlcli.heads import Head, Q

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Writes the files of the example, each of which opens with its path as a comment."""
    for block in blocks("extending.md", "python|yaml"):
        path = tmp_path / block.partition("\n")[0].removeprefix("# ")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in "parts", "soft_q":
        sys.modules.pop(name, None)


@pytest.mark.usefixtures("example")
def test_the_example_trains_eagerly_says_why_and_loads(cli):
    (command,), (notice,) = blocks("extending.md", "sh"), blocks("extending.md", "text")
    done = cli(*shlex.split(command)[1:], "out=run", "eval.episodes=1")
    assert notice in done.stdout + done.stderr
    assert rlcli.load("run").distribution([1, 0, 0]).keys() == {"center", "log_scale"}
    assert "weighted" in cli("list", "--config-dir", "conf").stdout


@pytest.mark.usefixtures("example")
def test_the_examples_parts_learn_and_take_overrides(train):
    run = train(
        "algo=weighted head=laplace encoder=waves encoder.waves=8 algo.sharpness=2",
        "env=learning_envs:Aim env.kwargs.actions=infinite",
        "steps=1280 algo.rollout_steps=64 algo.hidden=[8] algo.lr=0.02 algo.lr_schedule=linear",
        config_dir="conf",
    )
    policy = rlcli.load(run)
    assert policy.act(ONE) == pytest.approx([2], abs=0.3)
    assert policy.get_weights()["actor.trunk.encoder.project.weight"].shape == (8, 1)
    assert {"train/weight", "head/center_mean"} <= curves(run).keys()


@pytest.mark.usefixtures("example")
@pytest.mark.parametrize(
    "settings",
    [
        "algo=sac env=Pendulum encoder=waves algo.warmup_steps=4",
        "algo=iqn env=CartPole encoder=waves algo.warmup_steps=4",
        "algo=a2c env=Blackjack algo.rollout_steps=4 "
        "encoder.preprocessor={_target_:parts.Waves,waves:32}",
    ],
)
def test_an_encoder_serves_the_built_in_algorithms(train, settings):
    def waves(steps):
        run = train(settings, f"steps={steps} algo.hidden=[8] eval.max_steps=2", config_dir="conf")
        return [x for name, x in rlcli.load(run).get_weights().items() if "project.weight" in name]

    before, after = waves(4), waves(20)
    assert all(np.any(a != b) for a, b in zip(before, after, strict=True))
    assert len(after) == (1 if "iqn" in settings else 2)


@pytest.mark.usefixtures("example")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("algo=ppo env=CartPole head=laplace", "cannot serve.*categorical"),
        ("algo=weighted env=CartPole algo.sharpness=-1", "algo.sharpness"),
        ("algo=ppo env=CartPole encoder=waves encoder.wavs=3", "Did you mean encoder.waves"),
        ("algo=ppo env=CartPole encoder._target_=parts.Nothing", "cannot be imported"),
        ("algo=ppo env=CartPole algo._target_=parts.Waves", "must name a subclass"),
    ],
)
def test_mistakes_with_ones_own_parts_are_named(train, settings, message):
    with pytest.raises(rlcli.UsageError, match=message):
        train(settings, config_dir="conf")


class Values(Head):
    serves = "discrete"

    def __init__(self, in_features, choices, layers):
        super().__init__(in_features, choices[0], layers=layers)


class QLearning(OffPolicy):
    """Only what the docs ask of an off-policy algorithm. It explores at random throughout."""

    Settings, heads = OffPolicySettings, (Values,)

    def __init__(self, settings, blueprint):
        super().__init__(settings, blueprint)
        self.trunk = self.make_trunk("q", settings.hidden)
        self.head = self.make_head(self.trunk)
        self.optimizer = self.make_optimizer(self.trunk, self.head)

    def q(self, obs):
        return self.head(self.trunk(self.observe(obs), {})[0])

    def act(self, obs, state, deterministic):
        return self.q(obs).argmax(1, keepdim=True), state

    def explore(self, obs, state):
        action = torch.rand_like(self.q(obs)).argmax(1, keepdim=True)
        return action, {"action": action}, state

    def updates(self):
        return [Update(self.update)]

    def update(self, batch):
        target = self.td_target(batch, self.q(batch.next_obs).amax(1).detach())
        loss = (self.q(batch.obs).gather(1, batch.action)[:, 0] - target).square().mean()
        self.optimizer.minimize(loss)
        return {"loss/q": loss}


def test_an_off_policy_algorithm_and_its_head_can_be_written_from_nothing(train, tmp_path):
    (tmp_path / "conf/algo").mkdir(parents=True)
    (tmp_path / "conf/algo/q.yaml").write_text(
        "defaults: [shared/off_policy, _self_]\n_target_: test_extending.QLearning"
    )
    settings = "algo=q env=learning_envs:Gamble steps=1100 algo.hidden=[8] algo.lr=0.05"
    policy = rlcli.load(train(settings, config_dir="conf"))
    assert policy.act(ONE) == 0
    assert policy.agent.q({"observation": torch.ones(1, 1, 1)})[0].tolist() == pytest.approx(
        [5, 4], abs=0.7
    )


@pytest.mark.usefixtures("example")
@pytest.mark.slow
def test_the_off_policy_example_runs_as_a_script_and_finds_the_soft_values(train):
    subprocess.run([sys.executable, "soft_q.py"], check=True)
    (run,) = Path("outputs").iterdir()
    assert "name: SoftQ" in (run / "config.yaml").read_text()

    from soft_q import SoftQ

    env = "env=learning_envs:Constant env.kwargs.actions=discrete env.max_episode_steps=5"
    settings = "algo.gamma=0.5 algo.temperature=2 algo.tau=0.5 algo.lr=0.05 algo.warmup_steps=20"
    run = train(env, settings, "steps=300 algo.hidden=[8] algo.prioritized=true", algo=SoftQ)
    agent = rlcli.load(run).agent
    # Both actions pay 1, so q = 1 + 0.5 * (q + 2 log 2).
    q = agent.q(agent.online, {"observation": torch.ones(1, 1, 1)})
    assert q[0].tolist() == pytest.approx([2 + 2 * np.log(2)] * 2, abs=0.05)


@pytest.mark.slow
def test_the_python_examples_run():
    names = {}
    for code in blocks("algorithms.md", "python") + blocks("python.md", "python"):
        exec(code, names)
    assert names["values"].shape == (5, 3, 8)
    assert names["run"].result["ended_by"] == "callback"
    assert "custom/upright_value" in curves(names["run"])


def test_every_setting_of_an_algorithm_or_head_is_in_the_docs():
    composer, text = Composer(), (DOCS / "algorithms.md").read_text()
    for group in "algo", "head":
        for option in composer.options(group):
            keys = composer.draft([f"{group}={option}", "preset=none"]).config[group]
            assert {key for key in keys if f"`{key}`" not in text} <= {"_target_", "name"}


class RolloutQ(OnPolicy):
    """Q-learning on rollouts, with lambda-returns and no replay."""

    heads, epochs = (Q,), 4

    def __init__(self, settings, blueprint):
        super().__init__(settings, blueprint)
        self.trunk = self.make_trunk("q", settings.hidden)
        self.head = self.make_head(self.trunk)
        self.optimizer = self.make_optimizer(self.trunk, self.head)

    q, act = QLearning.q, QLearning.act

    def value(self, obs, state, action=None):
        return self.q(obs).amax(1)

    def explore(self, obs, state):
        action = torch.rand_like(self.q(obs)).argmax(1, keepdim=True)
        return action, {"raw_action": action, "value": self.value(obs, state)}, state

    def update(self, batch):
        loss = batch.mean((self.q(batch.obs).gather(1, batch.raw_action)[:, 0] - batch.target) ** 2)
        self.optimizer.minimize(loss)
        return {"loss/q": loss}


def test_a_q_learner_on_rollouts_needs_no_change_to_the_loop(train):
    settings = "env=learning_envs:Handover env.kwargs.actions=discrete algo.gamma=0.5 steps=1280"
    run = train(settings, "algo.rollout_steps=32 algo.hidden=[8] algo.lr=0.03", algo=RolloutQ)
    assert rlcli.load(run).value([[0], [1]]) == pytest.approx([1, 2], abs=0.1)


class Frozen(torch.nn.Module):
    """A pretrained encoder as they are usually frozen."""

    def __init__(self, in_features):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(in_features).requires_grad_(False)

    def train(self, mode=True):
        return super().train(False)

    def forward(self, x):
        return self.norm(x)


class Unfrozen(Frozen):
    train = torch.nn.Module.train


@pytest.mark.parametrize("algo", ["ppo algo.rollout_steps=8", "sac algo.warmup_steps=8"])
@pytest.mark.parametrize("encoder", ["Frozen", "Unfrozen"])
def test_an_encoder_decides_its_own_training_mode(train, algo, encoder):
    run = train(f"algo={algo} env=Pendulum steps=16 encoder._target_=test_extending.{encoder}")
    weights = rlcli.load(run).get_weights()
    counts = [count for name, count in weights.items() if name.endswith("num_batches_tracked")]
    assert [count > 0 for count in counts] == [encoder == "Unfrozen"] * 2
