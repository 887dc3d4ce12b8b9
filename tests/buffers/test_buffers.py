"""Replay, samplers, rollouts and normalisers, against naive models."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from simulated_gpu import simulated_gpu

from rlcli import UsageError
from rlcli.buffers.feeds import Draw, feed_for
from rlcli.buffers.prioritized import PrioritizedSampler, SumTree
from rlcli.buffers.replay import Replay, Transitions, UniformSampler
from rlcli.buffers.rollout import Rollout
from rlcli.buffers.sequences import Sequences
from rlcli.buffers.transition import Transition
from rlcli.nets.moments import Moments
from rlcli.spaces import Spaces

GAMMA = 0.5
seeds = st.integers(0, 999)
each_place = pytest.mark.parametrize("place", ["host", "mirror", "excerpt"])


@dataclass
class Episode:
    frames: list = field(default_factory=list)  # the action and reward after frame f are f and -f
    terminated: bool = False

    def stack(self, time, depth):
        return [self.frames[max(0, t)] for t in range(time - depth + 1, time + 1)]

    def outcome(self, time, n_step):
        """The discounted reward, the discount that is left, and the time that is reached."""
        end = min(time + n_step, len(self.frames) - 1)
        reward = sum(-frame * GAMMA**k for k, frame in enumerate(self.frames[time:end]))
        is_over = self.terminated and end == len(self.frames) - 1
        return reward, 0 if is_over else GAMMA ** (end - time), end


class World:
    """Feeds a replay buffer frames that are each a number of their own, and keeps every episode."""

    def __init__(self, size, envs=1, stack=1, burn_in=None, end_odds=0.2, seed=0):
        spaces = Spaces(Box(0, np.inf, ()), Discrete(2), frame_stack=stack)
        self.replay = Replay(spaces, np.zeros(envs, np.int64), size, burn_in)
        self.rng, self.end_odds = np.random.default_rng(seed), end_odds
        self.places, self.acted = [], []  # each frame's episode and time; the frames acted on
        self.begin()

    def show(self, episode):
        self.places.append((episode, len(episode.frames)))
        episode.frames.append(len(self.places) - 1)
        return episode

    def frames(self):
        return {"observation": np.array([episode.frames[-1:] for episode in self.running])}

    def begin(self):
        self.running = [self.show(Episode()) for _ in range(self.replay.num_envs)]
        self.replay.is_interrupted = True

    def step(self):
        obs = self.frames()
        action = obs["observation"][:, 0]
        self.acted += action.tolist()
        ended = self.rng.random(len(action)) < self.end_odds
        terminated = ended & (self.rng.random(len(action)) < 0.4)
        for episode, flag in zip(self.running, terminated, strict=True):
            self.show(episode).terminated = flag
        final_obs = self.frames()
        for env in np.flatnonzero(ended):
            self.running[env] = self.show(Episode())
        outcome = -action, terminated, ended, final_obs, {}, self.frames(), {}
        self.replay.add(Transition(obs, {}, None, {"action": action}, *outcome))
        if self.rng.random() < 0.05 * self.end_odds:  # as a resume does, if the envs are lost
            self.begin()
            self.step()

    def run(self, steps):
        for _ in range(steps):
            self.step()
        return self

    def feed(self, place, sampler, reach):
        free_memory = 2**40 if place == "mirror" else 0
        with nullcontext() if place == "host" else simulated_gpu(free_memory):
            return feed_for([Draw(self.replay, sampler.slots)], torch.device("cpu"), reach)

    def arguments(self, sampler, feed, n_step):
        sampler.draw(0)
        feed.deliver()
        drawn = map(torch.from_numpy, (feed.slots, sampler.weights))
        return feed.reader, *drawn, torch.tensor(GAMMA), n_step


@each_place
@given(
    size=st.integers(8, 40),
    envs=st.integers(1, 4),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 5),
    end_odds=st.sampled_from([0, 0.2, 1]),
    prioritized=st.booleans(),
    seed=seeds,
)
def test_transitions_are_what_happened(
    place, size, envs, stack, n_step, end_odds, prioritized, seed
):
    world = World(size, envs, stack, end_odds=end_odds, seed=seed)
    arguments = world.replay, 16, world.rng
    sampler = PrioritizedSampler(*arguments, 1, 1) if prioritized else UniformSampler(*arguments)
    feed = world.feed(place, sampler, (stack - 1, n_step))
    for steps in world.rng.integers(1, 12, 12):
        # Every other batch has a horizon of its own for each row.
        horizons = world.rng.integers(1, n_step + 1, 16) if steps % 2 else [n_step] * 16
        own = torch.tensor(horizons) if steps % 2 else None
        batch = Transitions(*world.run(steps).arguments(sampler, feed, n_step), own)
        sampler.report(world.rng.random(16))
        for row, frame in enumerate(batch.action.tolist()):
            episode, time = world.places[frame]
            reward, discount, end = episode.outcome(time, horizons[row])
            assert frame in world.acted[-size - 3 * envs :]
            assert batch.obs["observation"][row].tolist() == episode.stack(time, stack)
            assert batch.reward[row] == reward
            assert batch.discount[row] == discount
            if discount:
                assert batch.next_obs["observation"][row].tolist() == episode.stack(end, stack)


def running_total(obs, state, first):
    """A recurrent network whose features are the sum of the frames that it has seen."""
    total, features = state["total"], []
    for frames, starts in zip(obs["observation"].sum(1).view_as(first), first, strict=True):
        total = total * ~starts + frames
        features.append(total)
    return torch.cat(features), {"total": total}


@each_place
@given(
    envs=st.integers(1, 3),
    stack=st.integers(1, 2),
    n_step=st.integers(1, 3),
    length=st.integers(1, 5),
    burn_in=st.integers(0, 4),
    seed=seeds,
)
def test_sequences_stay_within_an_episode_and_remember_their_burn_in(
    place, envs, stack, n_step, length, burn_in, seed
):
    world = World(20, envs, stack, burn_in, seed=seed)
    sampler = UniformSampler(world.replay, 6, world.rng)
    feed = world.feed(place, sampler, (stack - 1 + burn_in, length - 1 + n_step))
    for steps in world.rng.integers(1, 15, 6):
        batch = Sequences(
            *world.run(steps).arguments(sampler, feed, n_step), length=length, burn_in=burn_in
        )
        features = batch.features(running_total, {"total": torch.zeros(6)})
        columns = batch.action, batch.weight, features.now(), features.next(), batch.reward
        action, weight, now, later, reward = (x.view(length, 6).T.tolist() for x in columns)
        assert batch.weight.mean() == pytest.approx(1)
        for row in range(6):
            episode, start = world.places[action[row][0]]
            real = min(length, len(episode.frames) - 1 - start)
            assert [x > 0 for x in weight[row]] == [k < real for k in range(length)]
            assert batch.per_sample(batch.action.float())[row] == pytest.approx(
                np.mean(episode.frames[start : start + real])
            )
            seen = [
                sum(episode.stack(t, stack)) * (t >= start - burn_in)
                for t in range(len(episode.frames))
            ]
            for k in range(real):
                expected, discount, end = episode.outcome(start + k, n_step)
                assert (now[row][k], reward[row][k]) == (sum(seen[: start + k + 1]), expected)
                assert not discount or later[row][k] == sum(seen[: end + 1])


def shares(world, sampler):
    feed = world.feed("host", sampler, (0, 1))
    counts = Counter(Transitions(*world.arguments(sampler, feed, 1)).action.tolist())
    return {frame: count / len(sampler.slots) for frame, count in counts.items()}


def test_uniform_sampling_covers_the_newest_transitions_evenly():
    world = World(30, envs=2, end_odds=0).run(100)
    found = shares(world, UniformSampler(world.replay, 30_000, world.rng))
    assert len(found) >= 30
    assert found == pytest.approx(
        dict.fromkeys(world.acted[-len(found) :], 1 / len(found)), rel=0.15
    )


def test_priorities_set_the_odds_and_weights_undo_them():
    world = World(50, end_odds=0).run(3)
    sampler = PrioritizedSampler(world.replay, 30_000, world.rng, alpha=0.5, beta=0.5)
    sampler.draw(0)
    sampler.report(np.array([1.0, 4, 16])[sampler.slots])
    # Their roots are 1, 2 and 4, and a new transition gets the highest so far.
    found = shares(world.run(1), sampler)
    assert found == pytest.approx({0: 1 / 11, 1: 2 / 11, 2: 4 / 11, 3: 4 / 11}, abs=0.01)
    for progress, beta in (0, 0.5), (0.5, 0.75), (1, 1):
        sampler.draw(progress)
        expected = np.array([1.0, 2, 4, 4])[sampler.slots] ** -beta
        np.testing.assert_allclose(sampler.weights, expected, rtol=1e-5)


@pytest.mark.parametrize("size", [5, 1025, 40_000])
def test_a_sum_tree_of_any_depth_draws_in_proportion(size):
    tree, leaves = SumTree(size), np.array([0, 1, size // 2, size - 1])
    tree.set(np.arange(size), 7.0)
    tree.set(np.arange(size), 0.0)
    tree.set(leaves, np.array([1.0, 2, 3, 4]))
    drawn, counts = np.unique(tree.draw(20_000, np.random.default_rng(0)), return_counts=True)
    assert drawn.tolist() == leaves.tolist()
    assert counts / 20_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)


def test_a_buffer_that_final_frames_could_fill_is_refused():
    with pytest.raises(UsageError, match=r"twice env\.num_envs"):
        World(7, envs=4)


def filled_rollout(steps, envs, length):
    """Everything about the step at `time` in `env` is the number time * envs + env."""
    numbers = np.arange(steps * envs, dtype=np.float32).reshape(steps, envs)

    def step(x):
        choice = dict.fromkeys(("raw_action", "log_prob", "value"), x)
        outcome = x, np.zeros(envs, bool), x == 1, {}, {}, {"observation": x}, {}
        return Transition({"observation": x}, {"memory": x}, x % 3 == 0, choice, *outcome)

    rollout = Rollout(step(numbers[0]), steps, length, torch.device("cpu"))
    for row in numbers:
        rollout.add(step(row))
        rollout.truncate(row == 1, 100.0)
    rollout.finish(numbers, np.full(envs, 10, np.float32), GAMMA, 1.0)
    return rollout


def test_rollout_targets_bootstrap_from_final_and_last_values():
    rollout = filled_rollout(4, 1, 1)
    targets = [0 + 0.5 * 51, 1 + 0.5 * 100, 2 + 0.5 * 8, 3 + 0.5 * 10]
    assert rollout.minibatch(torch.arange(4)).target.tolist() == targets
    explained = 1 - np.var(np.subtract(targets, range(4))) / np.var(targets)
    assert rollout.explained_variance() == pytest.approx(explained)


@given(st.integers(1, 12), st.integers(1, 3), st.integers(1, 5))
def test_minibatches_hold_every_step_once_and_give_padding_no_weight(steps, envs, length):
    rollout = filled_rollout(steps, envs, length)
    starts = torch.tensor([*rollout.sequence_starts, -1])
    batch = rollout.minibatch(starts)
    real, numbers = batch.weight > 0, batch.obs["observation"]
    assert sorted(numbers[real].tolist()) == list(range(steps * envs))
    assert batch.mean(numbers) == pytest.approx((steps * envs - 1) / 2)
    assert torch.equal(batch.raw_action, numbers)
    assert torch.equal(batch.state["memory"], numbers[: len(starts)])
    if length > 1:
        assert (numbers.view(length, -1).diff(dim=0)[real.view(length, -1)[1:]] == envs).all()
        assert torch.equal(batch.first.flatten()[real], numbers[real] % 3 == 0)


@given(st.lists(st.integers(1, 20), min_size=2, max_size=6), st.sampled_from([0, 1e3, 1e6]), seeds)
def test_moments_equal_those_of_all_the_data(sizes, offset, seed):
    data = offset + np.random.default_rng(seed).normal(size=(sum(sizes), 2))
    moments = Moments((2,))
    for batch in torch.from_numpy(data).split(sizes):
        moments.update(batch)
    np.testing.assert_allclose(moments.mean, data.mean(0), atol=1e-9)
    np.testing.assert_allclose(moments.scale, 1 / data.std(0), rtol=1e-5)


def test_moments_clip_outliers_and_leave_constants_in_their_units():
    moments = Moments((2,))
    assert moments.standardize(torch.tensor([3.0, 4])).tolist() == [3, 4]
    moments.update(torch.tensor([[5.0, 0], [5, 4]]))
    assert moments.standardize(torch.tensor([[6.0, 6], [5, 1e9]])).tolist() == [[1, 2], [0, 10]]
