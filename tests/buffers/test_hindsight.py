"""Relabelled batches, against what each step would have been with its new goal."""

from collections import Counter

import numpy as np
import pytest
import torch
from goal_envs import FALL, TIME_LIMIT
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from learning_envs import plan_for
from run_tools import assert_twins, small

import rlcli
from rlcli.run.setup import set_up
from rlcli.spaces import ACHIEVED, DESIRED

GAMMA = 0.9
TRAIL = "env=goal_envs:Trail algo.hindsight=true"


def samples(words, steps, every):
    """Each row of the batches that updates would get: obs, reward, discount and next_obs."""
    base = f"algo=td3 algo.hidden=[4] algo.batch_size=32 algo.gamma={GAMMA} compile=false"
    with set_up(plan_for(f"{base} algo.hindsight=true {words}")) as setup:
        learner = setup.learner
        setup.source.reset(0)
        for step in range(1, steps + 1):
            setup.source.step()
            learner.add()
            if step == steps // 2:  # as a resume does when the envs cannot be restored
                learner.interrupt()
                setup.source.reset(1)
            if step % every == 0:
                learner.sampler.draw(0)
                learner.feed.deliver_for_update()
                batch = learner._batch(torch.tensor(learner.feed.slots), torch.ones(32))
                for row in range(32):
                    obs, after = (
                        {k: v[row].numpy() for k, v in x.items()}
                        for x in (batch.obs, batch.next_obs)
                    )
                    yield obs, float(batch.reward[row]), float(batch.discount[row]), after


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    env=st.sampled_from(["Trail", "Trail", "Undecided"]),
    envs=st.integers(1, 4),
    size=st.integers(32, 70),
    n_step=st.integers(1, 4),
    stack=st.integers(1, 3),
    every=st.sampled_from([3, 40]),
)
def test_a_sample_is_what_its_goal_would_have_made_it(env, envs, size, n_step, stack, every):
    words = f"env=goal_envs:{env} env.num_envs={envs} algo.buffer_size={size} algo.n_step={n_step}"
    relabelled = 0
    for obs, reward, discount, after in samples(f"{words} env.frame_stack={stack}", 90, every):
        (name, start), goal = obs[ACHIEVED][-1], obs[DESIRED][-1]
        (length, ending), stop = obs["observation.observation"][-1], after[ACHIEVED][-1, 1]
        assert (np.concatenate([obs[DESIRED], after[DESIRED]]) == goal).all()
        assert goal[0] == name == after[ACHIEVED][-1, 0]
        assert goal[1] == -1 or start < goal[1] <= length
        assert obs[ACHIEVED][:, 1].tolist() == [max(0, start - n) for n in range(stack)][::-1]
        assert start < stop <= min(start + n_step, length)
        relabelled += 0 < goal[1] < length
        expected, weight = 0, 1
        for time in range(int(start) + 1, int(stop) + 1):
            expected += weight * -abs(time - goal[1])
            if env == "Trail":
                ends = time == goal[1] or (time == length and ending == FALL)
            else:
                ends = time == length and ending != TIME_LIMIT
            weight *= GAMMA * (not ends)
        assert (reward, discount) == pytest.approx((expected, weight), abs=1e-5)
    assert relabelled


@pytest.mark.parametrize(
    ("goals", "shares"),
    [("future", {-1: 0.2, 1: 0.8 / 3, 2: 0.8 / 3, 3: 0.8 / 3}), ("final", {-1: 0.2, 3: 0.8})],
)
def test_goals_are_drawn_evenly_from_what_followed(goals, shares):
    found = Counter()
    words = (
        f"env=goal_envs:Trail env.num_envs=16 algo.buffer_size=9999 algo.hindsight_goals={goals}"
    )
    for obs, *_ in samples(words, 200, 1):
        (length, ending), time = obs["observation.observation"][-1], obs[ACHIEVED][-1, 1]
        if length - time == 3 and ending != 1:
            found[int(max(-1, obs[DESIRED][-1, 1] - time))] += 1
    # Episodes under way, or cut by the reset, move the shares a little.
    for steps in -1, 1, 2, 3:
        assert found[steps] / found.total() == pytest.approx(shares.get(steps, 0), abs=0.09)


@pytest.mark.parametrize(
    "words",
    [
        small("sac", TRAIL, "env.num_envs=2 algo.n_step=3 env.normalize_obs=true"),
        small("dqn", TRAIL, "encoder=gru algo.prioritized=true"),
    ],
    ids=["sac", "dqn"],
)
def test_a_resume_is_exact(words):
    words = [*words, "env.kwargs.discrete=true"] if "algo=dqn" in words else words

    def interrupt(event):
        if event.step == 80:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rlcli.train(words, "checkpoint.every=70", out="stopped", callbacks=[interrupt])
    assert_twins(rlcli.resume("stopped"), rlcli.train(words, "checkpoint.every=70"))


@pytest.mark.parametrize(
    ("env", "obstacle"),
    [
        ("goal_envs:Taxed", "where compute_reward gives"),
        ("goal_envs:NeedsInfo", "with an empty info"),
        ("Pendulum", "no achieved_goal"),
    ],
)
def test_auto_is_off_where_true_is_refused(env, obstacle):
    words = f"algo=sac algo.hidden=[4] env={env} algo.hindsight="
    assert plan_for(f"{words}auto").config.algo["hindsight"] is False
    with pytest.raises(rlcli.UsageError, match=obstacle):
        plan_for(f"{words}true")


def test_the_general_preset_learns_bit_flipping():
    env = "env=goal_envs:BitFlip env.kwargs.bits=6 env.max_episode_steps=6"
    words = f"algo=dqn {env} steps=2500 algo.warmup_steps=500 algo.hidden=[64] compile=false"
    run = rlcli.train(words.split(), "eval.episodes=50")
    assert run.config["algo"]["hindsight"] is True
    assert run.result["info"]["is_success"] > 0.6
