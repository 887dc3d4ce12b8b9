"""Losses and returns on worked examples."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from rlcli.algos.ppo import clipped_surrogate, clipped_value_error, standardized
from rlcli.buffers.rollout import generalized_advantages
from rlcli.heads.q import quantile_huber


def test_the_surrogate_stops_gaining_outside_the_clip_range_but_never_stops_losing():
    ratio = tensor([1.5, 1.5, 0.5, 0.5, 1.1], requires_grad=True)
    loss = clipped_surrogate(ratio, tensor([2.0, -2, 2, -2, 2]), tensor(0.2))
    loss.sum().backward()
    assert_close(loss, -tensor([1.2 * 2, 1.5 * -2, 0.5 * 2, 0.8 * -2, 1.1 * 2]))
    assert ratio.grad.tolist() == [0, 2, -2, 0, -2]


def test_a_value_gains_nothing_from_moving_past_its_clip_range():
    # From 0 towards a target of 3: 2 counts as 1, while 0.5 and -2 count as they are.
    errors = clipped_value_error(tensor([2, 0.5, -2]), torch.zeros(3), tensor(3.0), tensor(1.0))
    assert errors.tolist() == [2**2, 2.5**2, 5**2]


@pytest.mark.parametrize(
    ("kappa", "expected"),
    [
        # Quantile 0 at fraction 0.25 is off by 0.5 and 3; quantile 2 at 0.9 by -1.5 and 1.
        (1.0, (0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.1 * 1.0 + 0.9 * 0.5) / 2),
        (2.0, ((0.25 * 0.125 + 0.25 * 4.0) / 2 + (0.1 * 1.125 + 0.9 * 0.5) / 2) / 2),
    ],
)
def test_quantile_huber(kappa, expected):
    loss = quantile_huber(
        tensor([[0.0, 2]]), tensor([[0.25, 0.9]]), tensor([[0.5, 3]]), tensor(kappa)
    )
    assert_close(loss, tensor([expected]))


def test_the_quantile_loss_is_least_at_the_quantile():
    guesses = torch.linspace(0, 1, 101)[:, None]
    targets = torch.linspace(0, 1, 1001).expand(101, -1)
    losses = quantile_huber(guesses, torch.full_like(guesses, 0.3), targets, tensor(1e-3))
    assert losses.argmin() == 30


def test_standardizing_ignores_padding_and_spares_a_lone_value():
    assert_close(standardized(tensor([1.0, 5, 99]), tensor([0.5, 0.5, 0]))[:2], tensor([-1.0, 1]))
    assert standardized(tensor([7.0, 99]), tensor([1.0, 0]))[0] == 7
    assert standardized(tensor([7.0, 7]), tensor([0.5, 0.5])).tolist() == [0, 0]


def test_gae_stops_at_an_episodes_end():
    reward, value, next_value = np.array([[1.0, 2, 3], [1, 2, 4], [2, 10, 6]])[..., None]
    ended = np.array([[False], [True], [False]])
    # The errors are 1 + 0.5 * 2 - 1 = 1, then 2 + 0.5 * 10 - 2 = 5, then 3 + 0.5 * 6 - 4 = 2.
    advantage = generalized_advantages(reward, value, next_value, ended, 0.5, 0.8)
    assert advantage[:, 0] == pytest.approx([1 + 0.4 * 5, 5, 2])


@given(st.integers(1, 70), st.integers(1, 3), st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_gae_equals_the_backward_recursion(steps, envs, gamma, gae_lambda, seed):
    rng = np.random.default_rng(seed)
    reward, value, next_value = rng.normal(size=(3, steps, envs))
    ended = rng.random((steps, envs)) < 0.05
    expected = np.zeros((steps + 1, envs))
    for t in reversed(range(steps)):
        error = reward[t] + gamma * next_value[t] - value[t]
        expected[t] = error + gamma * gae_lambda * ~ended[t] * expected[t + 1]
    found = generalized_advantages(reward, value, next_value, ended, gamma, gae_lambda)
    np.testing.assert_allclose(found, expected[:-1], atol=1e-9)
