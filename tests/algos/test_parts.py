"""The parts that the general presets are made of, against worked examples and plain rewrites."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from learning_envs import plan_for
from torch import distributions, nn, tensor
from torch.nn.functional import cross_entropy, layer_norm, normalize, pad
from torch.testing import assert_close

import rlcli
from rlcli.algos.exploration import HELD, held
from rlcli.nets.layers import MLP, Layers
from rlcli.nets.moments import BoundedMoments
from rlcli.nets.observations import _shifted

CATEGORICAL = "env=Pendulum algo.hidden=[8] algo.critic_bins=20 algo.max_return=4"


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_a_categorical_critic_learns_a_gaussian_around_its_target(algo):
    critics = plan_for(f"algo={algo} {CATEGORICAL}").agent.critics
    obs, action, target = torch.randn(4, 3), torch.rand(4, 1), tensor([0.3, -2.1, 3.0, 1e6])
    logits = critics.head.project(torch.cat([obs, action], 1))
    centres = torch.arange(20) * 0.5 - 4.75  # 20 bins from -5 to 5
    density = distributions.Normal(target.clamp(max=5)[:, None], 0.375).log_prob(centres).exp()
    wanted = density / density.sum(1, keepdim=True)
    assert_close(wanted[:3] @ centres, target[:3], atol=1e-3, rtol=0)

    values, losses = critics.fit(obs, action, target)
    assert_close(losses, torch.stack([cross_entropy(x, wanted, reduction="none") for x in logits]))
    assert_close(values, logits.softmax(-1) @ centres)
    assert_close(critics(obs, action), values)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=sac algo.critic_bins=20", "needs algo.max_return"),
        ("algo=tqc algo.critic_bins=20 algo.max_return=4", "learn quantiles"),
        ("algo=sac algo.max_return=4", "needs env.normalize_reward=true"),
        ("algo=sac algo.image_shift=4", "needs image observations"),
        ("algo=sac algo.n_step_lambda=0.5", "needs algo.n_step above 1"),
        ("algo=sac algo.target_entropy=0 algo.entropy_per_action=0", "target_entropy=auto"),
        ("algo=ppo env=CartPole algo.noise_hold=8", "needs continuous actions"),
    ],
)
def test_a_part_that_cannot_work_is_refused(train, words, message):
    with pytest.raises(rlcli.UsageError, match=message):
        train("env=Pendulum", words)


@pytest.mark.parametrize("optimizer", ["sgd", "nadam"])
def test_unit_weights_are_projected_after_each_step_and_outputs_are_not(optimizer):
    words = f"algo.optimizer={optimizer} algo.lr=0.1 algo.hidden=[8,6] algo.unit_weights=true"
    agent = plan_for(f"algo=sac env=Pendulum {words}").agent
    for network, own in (
        (agent.actor, agent.actor_optimizer),
        (agent.critics, agent.critic_optimizer),
    ):
        names, weights = zip(*network.named_parameters(), strict=True)
        copies = [weight.detach().clone().requires_grad_() for weight in weights]
        reference = type(getattr(own.rule, "optimizer", torch.optim.SGD(copies)))(copies, lr=0.1)
        sum(copy.sin().sum() for copy in copies).backward()
        reference.step()
        own.minimize(sum(weight.sin().sum() for weight in weights))
        for name, weight, copy in zip(names, weights, copies, strict=True):
            is_hidden = name.endswith("weight") and "output" not in name
            assert_close(weight, normalize(copy, dim=1) if is_hidden else copy)


def test_a_residual_block_adds_to_its_input():
    mlp = MLP(3, [4, 16], Layers(layer_norm=True, residual=True))
    embed, widen, narrow = (layer for layer in mlp.modules() if isinstance(layer, nn.Linear))
    x = torch.randn(5, 3)
    stream = embed(x) + narrow(widen(layer_norm(embed(x), [4])).relu())
    assert (mlp.out_features, widen.out_features) == (4, 16)
    assert_close(mlp(x), layer_norm(stream, [4]).relu())


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=20), st.integers(-12, 12))
def test_bounded_returns_stay_within_their_bound_in_any_units(returns, power):
    samples, moments = tensor(returns).double() * 10.0**power, BoundedMoments(4)
    for part in samples.chunk(2):
        moments.update(part)
    divisor = max(np.std(returns), np.abs(returns).max() / 4) or 1
    assert_close(moments.rescale(samples), tensor(returns).double() / divisor, atol=1e-5, rtol=0)


def test_held_noise_lasts_as_long_as_its_law_says():
    torch.manual_seed(0)
    state, draws = {HELD: torch.zeros(40_000, 3)}, []
    for _ in range(7):
        noise, state = held(torch.randn(40_000, 2), state, limit=5)
        draws.append(noise)
    lasted = torch.stack([(noise == draws[0]).all(1).float().mean() for noise in draws])
    assert_close(lasted, tensor([1, 1 / 3, 1 / 5, 1 / 7, 1 / 9, 0, 0]), atol=0.01, rtol=0)
    assert_close(torch.stack(draws).std((1, 2)), torch.ones(7), atol=0.02, rtol=0)


def test_mixed_horizons_are_geometric():
    torch.manual_seed(0)
    agent = plan_for("algo=sac env=Pendulum algo.n_step=3 algo.n_step_lambda=0.6").agent
    shares = agent.horizons(40_000).bincount() / 40_000
    assert_close(shares, tensor([0, 0.4, 0.6 * 0.4, 0.6 * 0.6]), atol=0.01, rtol=0)


def test_a_shifted_image_is_a_crop_of_the_padded_one_and_every_crop_occurs():
    torch.manual_seed(0)
    image = torch.rand(2, 5, 7)
    padded = pad(image, [2] * 4, mode="replicate").permute(1, 2, 0)
    crops = torch.stack([padded[y : y + 5, x : x + 7] for y in range(5) for x in range(5)])
    shifted = _shifted(image.permute(1, 2, 0).expand(500, -1, -1, -1), 2)
    assert torch.equal(shifted.unique(dim=0), crops.unique(dim=0))
