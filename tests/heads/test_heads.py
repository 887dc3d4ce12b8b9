"""The heads, against torch.distributions and float64."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions as reference
from torch import nn
from torch.testing import assert_close

from rlcli import UsageError
from rlcli.config.composer import Composer
from rlcli.heads import Categorical, Deterministic, Gaussian, Head, Mixed, Quantile, Squashed
from rlcli.heads.continuous import SquashedNormal
from rlcli.nets.layers import MLP, Layers
from rlcli.settings.recipe import Recipe


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def emitting(head, outputs):
    """Make the head's output layer give these numbers, whatever the features."""
    head.output.weight.data.zero_()
    head.output.bias.data = torch.tensor(outputs, dtype=torch.float32)
    return head


def normal_of(distribution):
    return reference.Independent(reference.Normal(distribution.mean, distribution.log_std.exp()), 1)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Gaussian, {"init_log_std": -1}),
        (Gaussian, {"state_dependent_std": True}),
        (Squashed, {"squash": False}),
    ],
)
def test_a_gaussian_matches_torch(kind, options):
    distribution = kind(4, 3, **options)(torch.randn(5, 4))
    expected, sample = normal_of(distribution), distribution.sample()
    assert_close(sample.log_prob, expected.log_prob(sample.action))
    assert_close(distribution.log_prob(2 * sample.action), expected.log_prob(2 * sample.action))
    assert_close(distribution.entropy(), expected.entropy())
    assert_close(distribution.mode(), expected.mean)


def test_the_gaussian_log_std_is_learned_and_depends_on_the_state_only_if_asked():
    features, head = torch.randn(5, 4), Gaussian(4, 2, init_log_std=-0.5)
    assert (head(features).log_std == -0.5).all()
    head(features).entropy().mean().backward()
    assert_close(head.log_std.grad, torch.ones(2))
    assert Gaussian(4, 2, state_dependent_std=True)(features).log_std.std(0).min() > 0


def test_one_squashed_sample_holds_everything_and_matches_torch():
    distribution = Squashed(4, 3).double()(torch.randn(6, 4).double())
    expected = reference.TransformedDistribution(normal_of(distribution), reference.TanhTransform())
    sample = distribution.sample()
    mean, log_std = sample.parameters["mean"], sample.parameters["log_std"]
    assert_close(sample.raw, mean + log_std.exp() * sample.latent)
    assert_close(sample.action, sample.raw.tanh())
    assert_close(sample.log_prob, expected.log_prob(sample.action))
    assert_close(sample.mean_log_prob, expected.log_prob(sample.action).mean())
    assert_close(distribution.log_prob(sample.action), sample.log_prob)
    assert_close(distribution.mode(), mean.tanh())


def test_the_squashed_log_std_is_clipped():
    distribution = emitting(Squashed(1, 3), [0, 0, 0, -50, 0.5, 50])(torch.zeros(1, 1))
    assert distribution.log_std.tolist() == [[-20, 0.5, 2]]
    assert distribution.sample().log_prob.isfinite().all()


@pytest.mark.parametrize("centre", [20.0, -20.0, 9.0, 0.3])
def test_the_tanh_correction_is_exact_where_tanh_saturates(centre):
    latent, start = torch.randn(8, 1), torch.tensor([centre, math.log(0.1)])
    ours, exact = start.clone().requires_grad_(), start.double().requires_grad_()
    found = SquashedNormal(ours[0].expand(8, 1), ours[1].expand(8, 1)).sample(latent).log_prob
    raw = exact[0] + exact[1].exp() * latent.double()[:, 0]
    # The slope of tanh is 1 / cosh ** 2, and float64 holds cosh(20) with ease.
    expected = reference.Normal(exact[0], exact[1].exp()).log_prob(raw) + 2 * raw.cosh().log()
    (found.mean() + expected.mean()).backward()
    assert_close(found, expected.float())
    assert_close(ours.grad, exact.grad.float())


def test_actions_at_the_bounds_can_be_scored():
    head = Squashed(2, 2)
    log_prob = head(torch.randn(2, 2)).log_prob(torch.tensor([[1.0, -1.0], [-1.0, 0.0]]))
    log_prob.sum().backward()
    assert log_prob.isfinite().all()
    assert head.output.weight.grad.isfinite().all()


def test_the_squashed_density_and_entropy_agree_with_integration():
    def repeated(rows):
        return SquashedNormal(torch.full([rows, 1], 0.5), torch.full([rows, 1], -0.5))

    grid = torch.linspace(-1, 1, 4001)
    log_density = repeated(len(grid)).log_prob(grid[:, None])
    assert torch.trapezoid(log_density.exp(), grid) == pytest.approx(1, abs=1e-3)
    entropy = -torch.trapezoid(log_density.exp() * log_density, grid)
    assert repeated(50_000).entropy().mean() == pytest.approx(float(entropy), abs=0.01)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        (Gaussian, [2]),
        (Squashed, [2]),
        (Deterministic, [2]),
        (Categorical, [[3, 2]]),
        (Mixed, [2, [3, 2]]),
    ],
)
def test_the_same_latent_gives_the_same_action(kind, sizes):
    distribution = kind(4, *sizes)(torch.randn(50, 4))
    sample = distribution.sample()
    assert torch.equal(distribution.sample(sample.latent).action, sample.action)
    assert not torch.equal(distribution.sample().action, sample.action)


@pytest.mark.parametrize("kind", [Squashed, Deterministic])
@pytest.mark.parametrize("smoothing", [0.0, 0.5, 0.95])
def test_smoothed_latents_keep_unit_variance_from_the_first_step(kind, smoothing):
    head, latents = kind(1, 1, smoothing=smoothing), [torch.zeros(20_000)]
    for _ in range(6):
        latents.append(head.next_latent(latents[-1]))
    lags = (torch.arange(6)[:, None] - torch.arange(6)).abs()
    assert_close(torch.stack(latents[1:]).cov(), smoothing**lags, atol=0.04, rtol=0)


def test_the_squashed_diagnostics_describe_one_sample():
    distribution = Squashed(4, 2)(torch.randn(5, 4))
    found = distribution.diagnostics()
    assert found.keys() == {"mean", "log_std", "neg_log_prob", "raw_action", "action"}
    assert_close(found["action"], found["raw_action"].tanh())
    assert_close(found["neg_log_prob"], -distribution.raw_log_prob(found["raw_action"]))


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.booleans(), st.integers(0, 99))
def test_choices_match_torch_however_ragged_or_masked(choices, masked, seed):
    torch.manual_seed(seed)
    head, features = Categorical(3, choices), 3 * torch.randn(6, 3)
    noise = torch.rand(6, sum(choices)).split(choices, 1)
    mask = torch.cat([(x > 0.5) | (x == x.amax(1, True)) for x in noise], 1) if masked else None
    logits = head.output(features)
    logits = logits.masked_fill(~mask, -math.inf) if masked else logits
    parts = [reference.Categorical(logits=part) for part in logits.split(choices, 1)]

    distribution = head(features, mask)
    sample = distribution.sample()
    log_prob = sum(part.log_prob(sample.action[:, i]) for i, part in enumerate(parts))
    assert log_prob.isfinite().all()
    assert_close(sample.log_prob, log_prob)
    assert_close(distribution.entropy(), sum(part.entropy() for part in parts))
    assert torch.equal(distribution.mode(), torch.stack([part.mode for part in parts], 1))
    for i, (part, options) in enumerate(zip(parts, choices, strict=True)):
        assert_close(distribution.parameters()["probs"][:, i, :options], part.probs)
    (distribution.entropy() + sample.log_prob).sum().backward()
    assert head.output.weight.grad.isfinite().all()


def test_choices_are_drawn_as_often_as_their_probabilities_say():
    head = emitting(Categorical(1, [4]), [math.log(p) for p in (0.1, 0.2, 5, 0.7)])
    mask = torch.tensor([True, True, False, True])
    counts = head(torch.zeros(20_000, 1), mask).sample().action[:, 0].bincount()
    assert counts[2] == 0
    assert_close(counts / 20_000, torch.tensor([0.1, 0.2, 0, 0.7]), atol=0.01, rtol=0)


def test_a_mixed_head_multiplies_its_parts():
    head, features = Mixed(4, 2, [3], init_log_std=-1), torch.randn(5, 4)
    mean, logits = head.output(features).split([2, 3], 1)
    numbers, choice = reference.Normal(mean, math.exp(-1)), reference.Categorical(logits=logits)
    sample = head(features).sample()
    expected = numbers.log_prob(sample.action[:, :2]).sum(1) + choice.log_prob(sample.action[:, 2])
    assert_close(sample.log_prob, expected)
    assert_close(head(features).entropy(), numbers.entropy().sum(1) + choice.entropy())


def test_deterministic_noise_has_its_spread_and_stays_within_bounds():
    distribution = emitting(Deterministic(1, 2, noise=0.2), [0.1, 9])(torch.zeros(10_000, 1))
    assert_close(distribution.mode()[0], torch.tensor([0.1, 9]).tanh())
    action = distribution.sample().action.detach()
    assert action[:, 0].std() == pytest.approx(0.2, rel=0.03)
    assert action[:, 1].max() == 1


@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize("options", [{}, {"cosines": 5}])
def test_quantiles_follow_the_papers_embedding(options, dueling):
    head, features = Quantile(6, [3], dueling=dueling, **options), torch.randn(2, 6)
    values, fractions = head(features, 7)
    assert values.shape == (2, 3, 7)
    for row in range(2):
        for column, tau in enumerate(fractions[row].tolist()):
            cosines = [
                math.cos(math.pi * i * tau) for i in range(1, options.get("cosines", 64) + 1)
            ]
            outputs = head.output(features[row] * head.embedding(torch.tensor(cosines)).relu())
            expected = outputs[0] + outputs[1:] - outputs[1:].mean() if dueling else outputs
            assert_close(values[row, :, column], expected, atol=1e-4, rtol=1e-4)
    assert_close(head(features, fractions[:1, :2]).values[0], values[0, :, :2])


def test_a_quantile_head_scores_combinations_of_choices_up_to_a_limit():
    head = Quantile(4, [2, 3])
    allowed = head.masked(torch.ones(1, 6), torch.tensor([[False, True, True, False, True]]))[0] > 0
    assert head.combinations[allowed].tolist() == [[1, 0], [1, 2]]
    with pytest.raises(UsageError, match="at most 4,096"):
        Quantile(4, [2] * 13)


class Dense(nn.Linear):
    pass


def test_a_heads_own_layers_are_as_set():
    layers = Layers(activation=nn.ELU, dense=Dense, layer_norm=True, init="orthogonal", gain=3)
    head = Head(8, 2, layers=layers, hidden=[4], output_activation="sigmoid", gain=0.5)
    kinds = [type(layer) for layer in (*head.hidden, *head.output)]
    assert kinds == [Dense, nn.LayerNorm, nn.ELU, Dense, nn.Sigmoid]
    for layer, gain in (head.hidden[0], 3), (head.output[0], 0.5):
        assert_close(layer.weight @ layer.weight.T, gain**2 * torch.eye(layer.out_features))
        assert not layer.bias.any()


@pytest.mark.parametrize("dense", [nn.Linear, Dense])
def test_an_ensemble_equals_separate_layers(dense):
    torch.manual_seed(1)
    ensemble = MLP(3, [4], Layers(dense=dense, copies=2))
    torch.manual_seed(1)
    members, x = [MLP(3, [4]), MLP(3, [4])], torch.randn(5, 3)
    assert_close(ensemble(x), torch.stack([member(x) for member in members]))


@pytest.mark.parametrize(
    "name", ["gaussian", "squashed", "categorical", "mixed", "deterministic", "quantile"]
)
def test_yaml_defaults_equal_python_defaults(name):
    in_yaml = dict(Composer().draft([f"head={name}", "preset=none"]).config["head"])
    assert Recipe.of(in_yaml.pop("_target_"), "head").defaults() == in_yaml
