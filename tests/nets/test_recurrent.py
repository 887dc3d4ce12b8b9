"""Recurrent encoders and stacked frames."""

import numpy as np
import pytest
import torch
from space_envs import BRIEF

import rlcli
from rlcli.errors import UsageError
from rlcli.nets.recurrent import GRU, LSTM

LEARN = {
    "ppo": "algo=ppo steps=3072 algo.rollout_steps=8 algo.epochs=3 algo.batch_size=256 "
    "algo.lr=1e-2",
    "a2c": "algo=a2c steps=10240 algo.rollout_steps=8 algo.lr=5e-3 algo.normalize_advantage=true "
    "algo.max_grad_norm=0.5",
    "iqn": "algo=iqn steps=2560 algo.warmup_steps=256 algo.updates_per_step=0.0625 algo.lr=1e-2 "
    "algo.tau=0.2 algo.epsilon_steps=2000",
}
RECALL = "env=space_envs:Recall env.num_envs=32 algo.hidden=[16] algo.gamma=0.9 eval.episodes=64"
FIRST, BLANK, LAST = ([-1, 0], [1, 0]), [0, 0], [0, 1]


def answer(policy, cue, mask=None):
    policy.reset()
    return [policy.act(obs, mask=mask) for obs in (FIRST[cue], BLANK, BLANK, LAST)][-1]


@pytest.mark.parametrize(("ours", "theirs"), [(GRU, torch.nn.GRUCell), (LSTM, torch.nn.LSTMCell)])
def test_cells_match_torch_in_outputs_and_gradients_across_episode_starts(ours, theirs):
    torch.manual_seed(0)
    layer, cell = ours(3, 5), theirs(3, 5)
    for linear, side in (layer.from_input, "ih"), (layer.from_state, "hh"):
        linear.weight, linear.bias = getattr(cell, f"weight_{side}"), getattr(cell, f"bias_{side}")
    x, start = torch.randn(6, 2, 3), torch.randn(2, layer.state_size)
    first = torch.zeros(6, 2, dtype=torch.bool)
    first[0, 0] = first[3, 1] = first[4, 0] = True

    expected, state = [], start
    for step, starts in zip(x, first, strict=True):
        state = state * ~starts[:, None]
        state = cell(step, state) if ours is GRU else torch.cat(cell(step, state.chunk(2, 1)), 1)
        expected.append(state[:, :5])
    outputs, last = layer(x.flatten(0, 1), start, first)

    torch.testing.assert_close((outputs, last), (torch.cat(expected), state))
    losses = outputs.square().sum(), torch.cat(expected).square().sum()
    torch.testing.assert_close(*(torch.autograd.grad(y, list(cell.parameters())) for y in losses))


@pytest.mark.parametrize("algo", LEARN)
@pytest.mark.parametrize("encoder", ["gru", "lstm"])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.slow(unless=".*gru.*")
def test_an_rnn_solves_recall(train, algo, encoder, masked):
    memory = f"encoder={encoder} encoder.memory_size=16 env.kwargs.masked={masked}"
    sequences = "algo.sequence_length=4 algo.burn_in=3" if algo == "iqn" else ""
    run = train(LEARN[algo], RECALL, memory, sequences)
    assert run.result["return_mean"] == 1
    policy = rlcli.load(run)
    assert [answer(policy, cue, [1, 1, 0] if masked else None) for cue in (0, 1, 0)] == [0, 1, 0]


@pytest.mark.parametrize("algo", LEARN)
def test_recall_defeats_a_feed_forward_network(train, algo):
    assert train(LEARN[algo], RECALL).result["return_mean"] < 0.7


@pytest.mark.parametrize("algo", ["ppo", "iqn"])
def test_stacked_frames_solve_recall(train, algo):
    run = train(LEARN[algo], RECALL, "env.frame_stack=4")
    assert run.result["return_mean"] == 1
    assert [answer(rlcli.load(run), cue) for cue in (0, 1)] == [0, 1]


@pytest.mark.parametrize("memory", ["encoder=lstm", "env.frame_stack=3"])
def test_each_row_of_a_batch_has_its_own_past(train, memory):
    policy = rlcli.load(train(BRIEF["ppo"], "env=Pendulum env.max_episode_steps=5", memory))
    obs = np.random.default_rng(0).normal(size=(3, 2, 3))

    def alone(steps):
        policy.reset()
        return [policy.act(step) for step in steps][-1]

    policy.act(obs[0])
    policy.act(obs[1])
    policy.reset([1])
    peeked = policy.distribution(obs[2])
    together = policy.act(obs[2])
    with pytest.raises(UsageError, match=r"Call policy.reset\(\)"):
        policy.act(obs[2, 0])

    np.testing.assert_allclose(together, [alone(obs[:, 0]), alone(obs[2:, 1])], atol=1e-7)
    np.testing.assert_allclose(together, 2 * peeked["mean"], atol=1e-7)
    assert abs(alone(obs[:, 1]) - together[1]) > 1e-5


def test_smoothed_noise_alone_does_not_tie_a_policy_to_one_batch_size(train):
    policy = rlcli.load(train(BRIEF["td3"], "env=Pendulum head.smoothing=0.5 eval.max_steps=2"))
    assert [policy.act(np.ones((rows, 3))).shape for rows in (1, 7)] == [(1, 1), (7, 1)]


def test_an_algorithm_that_takes_no_rnn_says_which_do(train):
    with pytest.raises(UsageError, match="ppo, a2c, dqn and iqn"):
        train(BRIEF["sac"], "env=Pendulum encoder=gru")


@pytest.mark.parametrize("algo", LEARN)
def test_an_rnn_works_on_stacked_images(train, algo):
    options = "env=space_envs:Corner env.frame_stack=2 encoder=gru encoder.cnn_features=8"
    run = train(BRIEF[algo], options, "algo.sequence_length=2")
    assert run.result["updates"] > 0
    assert rlcli.load(run).act(np.zeros((3, 7, 7, 3), np.uint8)).shape == (3,)
