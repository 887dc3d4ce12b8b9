"""Choosing a device, and keeping every tensor on it. The tests marked gpu need a card."""

import numpy as np
import pytest
import torch

import rlcli
from rlcli.commands.setup import make_plan, set_up
from rlcli.config.composer import Composer
from rlcli.engine.device import choose_device
from rlcli.engine.internals import tree_leaves, tree_map_only

OFF_POLICY = "algo.hidden=[16] algo.batch_size=16 algo.warmup_steps=30"
CASES = {
    "sac": f"algo=sac env=Pendulum {OFF_POLICY} head.smoothing=0.5 env.normalize_reward=true",
    "td3": f"algo=td3 env=Pendulum {OFF_POLICY} algo.n_step=2 env.frame_stack=2",
    "ddpg": f"algo=ddpg env=Pendulum {OFF_POLICY} algo.prioritized=true",
    "iqn": f"algo=iqn env=Taxi {OFF_POLICY} encoder=gru algo.sequence_length=2 algo.munchausen=0.9",
    "ppo": "algo=ppo env=Pendulum algo.rollout_steps=16 encoder=lstm env.normalize_obs=true",
    "a2c": "algo=a2c env=Taxi algo.critic_outputs=per_action",
}
each_algorithm = pytest.mark.parametrize("settings", CASES.values(), ids=CASES)


@pytest.mark.parametrize(
    ("wanted", "cards", "work", "expected"),
    [
        ("auto", 0, 10**9, "cpu"),
        ("auto", 2, 10**9, "cuda:0"),
        ("auto", 2, 10**3, "cpu"),
        ("cpu", 2, 10**9, "cpu"),
        ("cuda", 1, 0, "cuda:0"),
        ("cuda:1", 2, 0, "cuda:1"),
        (1, 2, 0, "cuda:1"),
    ],
)
def test_the_device_follows_the_setting_and_the_work(monkeypatch, wanted, cards, work, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cards > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    assert choose_device(wanted, work) == torch.device(expected)


def test_a_missing_card_is_refused(cli):
    assert "device=auto" in cli("train", "env=CartPole", "device=cuda:99", status=2).stderr


@each_algorithm
def test_steps_keep_to_the_agents_device(settings, monkeypatch):
    """Meta tensors refuse to mix with others or to give their values, much as a capture does."""
    meta = torch.device("meta")
    # Keeps each parameter the same object, as a move to a card does.
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    plan = make_plan(Composer().job([*settings.split(), "preset=none", "device=cpu"]).config)
    with set_up(plan) as setup:
        learner = setup.learner
        (getattr(learner, "replay", None) or learner.rollout).columns.mirror_on(meta)
        plan.agent.to_empty(device=meta)
        for step in setup.backend.steps:
            inputs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(meta), step.inputs)
            assert {output.device for output in tree_leaves(step.function(*inputs))} == {meta}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@each_algorithm
def test_a_run_moves_between_a_card_and_the_cpu(train, settings):
    run = train(settings, "steps=80 device=cuda", compile=True)
    assert run.result["backend"] == "cuda-graph"
    obs, _ = run.make_env().reset(seed=0)
    on_card, on_cpu = (rlcli.load(run, device=device).act(obs) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(on_card, on_cpu, atol=1e-3)
    for steps, device in (160, "cpu"), (240, "cuda"):
        run = rlcli.resume(run, steps=steps, device=device, compile=False, quiet=True)
        assert run.result["steps"] == steps
