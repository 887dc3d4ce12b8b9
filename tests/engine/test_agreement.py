"""A compiled step is used only if it does what the eager one does, wherever the fault lies.

The "compiled" steps here are eager ones with a fault added, so no test waits for a build.
"""

import numpy as np
import pytest
import torch
from run_tools import weights
from torch import nn

import rlcli
from rlcli.engine.backend import Backend
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Optimizer
from rlcli.engine.step import Compiled

CPU = torch.device("cpu")
OFF_POLICY = "algo.hidden=[16] algo.batch_size=8 algo.warmup_steps=20 steps=30"


def running_with(tensor, change, step):
    """`step`, as if the compiler had read `tensor` wrongly."""

    def launch():
        right = tensor.detach().clone()
        change(tensor.data)
        step.compute()
        tensor.data.copy_(right)

    return launch


@pytest.fixture
def train_with(monkeypatch, capsys):
    """Train with `launch_for(agent, step)` as the compiled acting step."""

    def run(settings, launch_for):
        def accelerate(backend):
            acting, *updates = backend.steps
            acting.accelerate(Compiled(launch_for(backend.module, acting)))
            for step in updates:
                step.accelerate(Compiled(step.compute))

        monkeypatch.setattr(Backend, "accelerate", accelerate)
        finished = rlcli.train(settings.split(), "preset=none", "eval.episodes=1", compile=True)
        return finished, capsys.readouterr().err

    return run


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("settings", "wrong"),
    [
        (f"algo=sac env=Pendulum {OFF_POLICY}", "actor.head"),
        (f"algo=td3 env=Pendulum {OFF_POLICY}", "actor.head"),
        (f"algo=iqn env=CartPole {OFF_POLICY}", "online.head"),
        (f"algo=dqn env=CartPole {OFF_POLICY}", "online.head"),
        ("algo=a2c env=CartPole encoder=gru algo.rollout_steps=16 steps=16", "from_state"),
    ],
    ids=["sac in warm-up", "td3 in warm-up", "iqn", "dqn", "an RNN whose state starts at zero"],
)
def test_a_wrong_acting_network_is_caught_at_the_first_step(
    train, train_with, settings, wrong, seed
):
    def launch_for(agent, step):
        matrices = [p for name, p in agent.named_parameters() if wrong in name and p.dim() > 1]
        return running_with(matrices[-1], torch.Tensor.neg_, step)

    run, said = train_with(f"{settings} seed={seed}", launch_for)
    assert "Running eagerly: a compiled step disagreed" in said
    assert run.result["backend"] == "eager"
    np.testing.assert_equal(weights(run), weights(train(settings, seed=seed)))


@pytest.mark.parametrize(
    "settings",
    [
        f"algo=td3 env=Pendulum {OFF_POLICY} head.smoothing=0.5 env.normalize_obs=true",
        f"algo=iqn env=Taxi {OFF_POLICY} encoder=gru algo.sequence_length=2",
    ],
    ids=["td3", "iqn"],
)
def test_comparing_changes_nothing_in_a_run(train, train_with, settings):
    run, _ = train_with(settings, lambda agent, step: step.compute)
    assert run.result["backend"] == "compiled"
    np.testing.assert_equal(weights(run), weights(train(settings)))


class Regression(nn.Module):
    """Its output layer is under 1% of its weights, and batch norm cancels its first bias."""

    def __init__(self, kind=torch.optim.Adam):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Linear(4, 128), nn.BatchNorm1d(128), nn.Linear(128, 128), nn.ReLU()
        self.network, self.x = nn.Sequential(*layers, nn.Linear(128, 1)), torch.randn(64, 4)
        self.optimizer = Optimizer(self.network, kind=kind, options={}, lr=Knob(1e-3))

    def update(self, order=slice(None)):
        x = self.x[order]
        self.optimizer.minimize((self.network(x) - x[:, :1]).square().mean())
        return ({},)

    def accepts(self, launch):
        step, discarded = Backend(self, CPU).step(self.update), []
        step.accelerate(Compiled(launch, discard=lambda: discarded.append(True)))
        step()
        assert step.accelerated != bool(discarded)
        return step.accelerated


each_rule = pytest.mark.parametrize(
    "kind", [torch.optim.Adam, torch.optim.RMSprop, torch.optim.SGD]
)


@each_rule
def test_sums_in_another_order_are_no_disagreement(kind):
    model = Regression(kind)
    assert model.accepts(lambda: model.update(torch.arange(64).flip(0)))


@each_rule
@pytest.mark.parametrize("name", ["0.weight", "2.bias", "4.weight", "4.bias"])
def test_one_gradient_of_the_wrong_size_is_caught(kind, name):
    """Adam and RMSprop would take the very same steps with it."""
    model = Regression(kind)

    def launch():
        with model.network.get_parameter(name).register_hook(lambda gradient: 1.1 * gradient):
            model.update()

    assert not model.accepts(launch)


def test_one_parameter_that_stays_put_is_caught():
    model = Regression()
    bias = model.network[-1].bias

    def launch():
        before = bias.detach().clone()
        model.update()
        bias.data.copy_(before)

    assert not model.accepts(launch)


def test_a_fault_that_only_shows_after_the_first_update_is_caught():
    model = Regression()
    assert not model.accepts(lambda: (model.optimizer.rule.mean.zero_(), model.update()))


def test_one_nan_is_caught():
    model = Regression()
    weight = model.network[2].weight
    assert not model.accepts(lambda: (model.update(), weight.data[0, :1].fill_(torch.nan)))
