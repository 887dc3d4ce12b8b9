"""Gradient steps against torch.optim, target networks, and schedules."""

from copy import deepcopy

import pytest
import torch
from learning_envs import curves, plan_for
from torch import nn, optim
from torch.testing import assert_close

import rlcli
from rlcli import UsageError
from rlcli.engine.backend import Backend
from rlcli.engine.device import using_threads
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Optimizer, Target, TorchRule
from rlcli.run.setup import set_up


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))


@pytest.mark.parametrize("max_grad_norm", [None, 0.1])
@pytest.mark.parametrize(
    ("kind", "options", "compiles"),
    [
        (optim.Adam, {}, True),
        (optim.Adam, {"betas": (0.5, 0.9), "eps": 1e-2, "weight_decay": 0.1}, True),
        (optim.AdamW, {}, True),
        (optim.AdamW, {"weight_decay": 0.3}, True),
        (optim.RMSprop, {}, True),
        (optim.RMSprop, {"alpha": 0.9, "eps": 1e-2}, True),
        (optim.SGD, {}, True),
        (optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}, True),
        (optim.Adam, {"amsgrad": True}, False),
        (optim.Adagrad, {}, False),
    ],
)
def test_steps_equal_torchs_under_a_falling_rate(kind, options, compiles, max_grad_norm):
    ours, theirs, rate = network(), network(), Knob(0.01, "linear")
    optimizer = Optimizer(ours, kind=kind, options=options, lr=rate, max_grad_norm=max_grad_norm)
    reference = kind(theirs.parameters(), lr=0.01, **options)
    schedule = optim.lr_scheduler.LinearLR(reference, 1, 0, total_iters=12)
    for step, x in enumerate(torch.randn(12, 8, 3)):
        rate.advance(step, 12)
        optimizer.minimize((ours(x) - 1).square().mean())
        reference.zero_grad()
        (theirs(x) - 1).square().mean().backward()
        if max_grad_norm:
            nn.utils.clip_grad_norm_(theirs.parameters(), max_grad_norm)
        reference.step()
        schedule.step()
    assert_close(ours.state_dict(), theirs.state_dict())
    assert isinstance(optimizer.rule, TorchRule) != compiles


def test_a_target_trails_its_network():
    online = network()
    optimizer = Optimizer(online, kind=optim.SGD, options={}, lr=Knob(1.0))
    target, before = Target(online), deepcopy(online.state_dict())
    optimizer.minimize(online(torch.ones(1, 3)).sum())
    assert_close(target.network.state_dict(), before)
    target.follow(optimizer, torch.tensor(0.25))
    expected = {name: 0.75 * before[name] + 0.25 * x for name, x in online.state_dict().items()}
    assert_close(target.network.state_dict(), expected)


@pytest.mark.parametrize("kind", [optim.Adam, optim.Adagrad])
@pytest.mark.parametrize("moved", [False, True])
def test_a_layer_in_two_optimisers_learns_from_both_as_with_torchs(kind, moved):
    def towers():
        torch.manual_seed(0)
        shared = nn.Linear(3, 5)
        return nn.ModuleList(nn.Sequential(shared, nn.Tanh(), nn.Linear(5, 2)) for _ in range(2))

    ours, theirs = towers(), towers()
    optimizers = [Optimizer(net, kind=kind, options={}, lr=Knob(0.01)) for net in ours]
    references = [kind(net.parameters(), lr=0.01) for net in theirs]
    if moved:  # as a move to another device unties the parameters from the flat vectors
        ours.double().float()
    for step, x in enumerate(torch.randn(8, 4, 3)):
        turn = step % 2
        optimizers[turn].minimize((ours[turn](x) - 1).square().mean())
        references[turn].zero_grad()
        (theirs[turn](x) - 1).square().mean().backward()
        references[turn].step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_layer_that_one_optimisers_networks_share_steps_once():
    shared, x = nn.Linear(3, 1), torch.ones(1, 3)
    before = shared.weight.detach().clone()
    networks = nn.Sequential(shared), nn.Sequential(shared)
    Optimizer(*networks, kind=optim.SGD, options={}, lr=Knob(0.5)).minimize(shared(x).sum())
    assert_close(shared.weight, before - 0.5)


@pytest.mark.parametrize("followed", [[0], [2], [2, 0]], ids=["first", "last", "reordered"])
def test_a_target_trails_any_part_of_an_optimisers_networks(followed):
    online = network()
    optimizer = Optimizer(online, kind=optim.SGD, options={}, lr=Knob(1.0))
    part = nn.ModuleList(online[index] for index in followed)
    target, before = Target(part), deepcopy(part.state_dict())
    optimizer.minimize(online(torch.ones(1, 3)).sum())
    target.follow(optimizer, torch.tensor(0.25))
    expected = {name: 0.75 * before[name] + 0.25 * x for name, x in part.state_dict().items()}
    assert_close(target.network.state_dict(), expected)


def test_a_target_stays_in_evaluation_mode():
    agent = nn.ModuleList([online := network(), target := Target(online)]).train()
    assert agent[0].training
    assert not any(part.training for part in target.network.modules())


@pytest.mark.slow
def test_a_shared_layer_and_a_partial_target_compile():
    def train(compiled):
        shared, _, head = network()
        both = nn.Sequential(shared, head)
        first, second = (
            Optimizer(x, kind=optim.Adam, options={}, lr=Knob(0.01)) for x in (both, shared)
        )
        target, rate, x = Target(head), Knob(0.5), torch.randn(8, 3)

        def update():
            first.minimize(both(x).square().mean())
            second.minimize(shared(x).sin().mean())
            target.follow(first, rate.value)
            return ({},)

        backend = Backend(nn.ModuleList([both, first, second, target, rate]), torch.device("cpu"))
        step = backend.step(update)
        if compiled:
            with using_threads(1):
                backend.accelerate()
        for _ in range(5):
            step()
        assert step.accelerated == compiled
        return backend.module.state_dict()

    assert_close(train(compiled=True), train(compiled=False))


@pytest.mark.parametrize(
    ("knob", "expected"),
    [
        (Knob(2), [2, 2, 2, 2, 2]),
        (Knob(2, "linear"), [2, 1.5, 1, 0.5, 0]),
        (Knob(2, "cosine"), [2, 1 + 0.5**0.5, 1, 1 - 0.5**0.5, 0]),
        (Knob(1, "linear", end=0.2, steps=50), [1, 0.6, 0.2, 0.2, 0.2]),
    ],
)
def test_schedules(knob, expected):
    for step, value in zip(range(0, 101, 25), expected, strict=True):
        knob.advance(step, 100)
        assert float(knob.value) == pytest.approx(value)


def test_a_runs_schedules_are_logged_as_they_fall(train):
    logged = curves(
        train(
            "algo=ppo env=CartPole steps=64 log.every=16 algo.rollout_steps=16 algo.epochs=1",
            "algo.lr=0.004 algo.lr_schedule=linear algo.clip_schedule=cosine",
        )
    )
    assert logged["train/lr"] == pytest.approx([0.004, 0.003, 0.002, 0.001])
    assert logged["train/clip_range"] == pytest.approx([0.2, 0.1707, 0.1, 0.0293], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "follows"),
    [("", False), ("algo.lr_schedule=cosine", True), ("algo.prioritized=true", True)],
)
def test_a_learner_knows_whether_its_schedules_follow_the_budget(settings, follows):
    with set_up(plan_for(f"algo=iqn env=CartPole {settings}")) as setup:
        assert setup.learner.follows_budget == follows


@pytest.mark.parametrize("name", ["NAdam", "adafactor", "torch.optim.Adadelta"])
def test_other_torch_optimisers_train_eagerly_and_say_why(name, capsys):
    settings = "algo=a2c env=CartPole preset=none steps=20 eval.episodes=1 compile=true"
    run = rlcli.train(settings.split(), f"algo.optimizer={name}", "algo.rollout_steps=5")
    assert (run.result["backend"], run.result["updates"]) == ("eager", 4)
    assert "optimiser" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("algo.optimizer=adamm", "Did you mean Adam"),
        ("algo.optimizer=lbfgs", "algo.optimizer=lbfgs cannot"),
        ("algo.optimizer=sparseadam", "algo.optimizer=sparseadam cannot"),
        ("algo.optimizer=muon", "algo.optimizer=muon cannot"),
        ("algo.optimizer_options.betas=[0.9,1.5]", "algo.optimizer_options.betas"),
        ("algo.optimizer_options.weight_decay=lots", "algo.optimizer_options.weight_decay"),
        ("algo.optimizer_options.weight_decai=0.1", "Did you mean"),
        ("algo.optimizer=sgd algo.optimizer_options.nesterov=true", "momentum"),
        ("algo.optimizer=sgd algo.optimizer_eps=0.1", "no effect"),
    ],
)
def test_an_unusable_optimiser_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        plan_for(f"algo=ppo env=CartPole {settings}")
