"""Cloning demonstrations, and training on from the clone."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from run_tools import assert_twins, curves, recorded, small, weights
from torch.distributions import Categorical, kl_divergence

import rlcli
from rlcli.algos.sac import SAC
from rlcli.buffers.demonstrations import Demonstrations
from rlcli.heads.categorical import Options
from rlcli.spaces import Spaces

_QUICK = "imitation.max_updates=300 imitation.lr=0.01 algo.hidden=[32] eval.episodes=20"
_BRIEF = "imitation.max_updates=5"


def cloned(train, words, env, policy, episodes=60):
    demos = recorded(f"demo_envs:{policy}", env=f"demo_envs:{env}", episodes=episodes)
    return train(f"{_QUICK} env=demo_envs:{env} demos={demos} env.normalize_obs=true {words}")


@pytest.mark.parametrize(
    ("words", "env"),
    [
        ("algo=ppo", "Mixed"),
        ("algo=a2c", "Labels"),
        ("algo=ppo head=squashed", "Amounts"),
        ("algo=sac", "Amounts"),
        ("algo=td3", "Amounts"),
        ("algo=dqn", "Labels"),
        ("algo=iqn algo.acting_fractions=2", "Labels"),
    ],
)
def test_every_head_is_cloned(train, words, env):
    run = cloned(train, f"{words} steps=0", env, "answer")
    assert run.result["steps"] == run.result["updates"] == 0
    assert run.result["return_mean"] >= 0.98 * 3


@pytest.mark.parametrize("words", ["algo=ppo encoder=gru", "algo=dqn env.frame_stack=3"])
def test_a_clone_can_remember(train, words):
    more = "algo.sequence_length=2" * ("gru" in words)
    assert cloned(train, f"{words} {more} steps=0", "Cue", "recall").result["return_mean"] == 1


def test_cloning_stops_early_and_keeps_the_weights_that_did_best_on_held_out_episodes(
    train, capsys
):
    demos = recorded("random", env="CartPole", episodes=10)
    words = f"algo=ppo env=CartPole demos={demos} steps=0 preset=general imitation.lr=0.03"
    run = rlcli.train(words.split())
    updates = int(capsys.readouterr().err.split("demonstrations in ")[1].split()[0])
    assert updates < 300
    probs = rlcli.load(run).distribution(np.random.default_rng(0).normal(0, 0.05, (50, 4)))["probs"]
    assert abs(probs - 0.5).mean() < 0.1  # it has not learned the noise by heart


def test_whole_episodes_are_held_out():
    env = gym.make("Pendulum-v1")
    spaces = Spaces(env.observation_space, env.action_space)
    demos = Demonstrations(spaces, np.zeros((1, 1), np.float32), 20 * 4)
    for episode in range(20):
        demos.add_episode(spaces.frames(4), np.zeros((3, 1)), np.full(3, episode), False)
    learned, held = (demos.arrays["reward"][x] for x in demos.split(0.1, np.random.default_rng(0)))
    assert (len(learned), len(held), len({*held})) == (54, 6, 2)
    assert {*learned}.isdisjoint(held)


def test_the_loss_for_choices_is_the_divergence_from_a_smoothed_choice():
    logits, mask = torch.tensor([[0.3, -1.0, 2.0, 0.5]]), torch.tensor([[True, True, False, True]])
    found = Options([4]).choices(logits, mask).imitation_loss(torch.tensor([[1]]), noise=0.3)
    wanted = Categorical(torch.tensor([0.1, 0.8, 0.1]))
    assert torch.allclose(found, kl_divergence(wanted, Categorical(logits=logits[mask])))


@pytest.mark.parametrize("algo", ["ppo", "a2c", "sac", "td3"])
def test_only_critics_learn_during_their_warm_up(algo):
    words = f"demos={recorded('random', env='run_envs:Walk')} {_BRIEF} imitation.weight=0"
    clone, warmed, later = (
        weights(rlcli.train(small(algo, words, more), quiet=True))
        for more in ("steps=0", "imitation.critic_warmup=100", "imitation.critic_warmup=2")
    )
    for after, parts in (warmed, {"critic"}), (later, {"critic", "actor"}):
        changed = {name for name in clone if not np.array_equal(clone[name], after[name])}
        assert {name.split(".")[0].rstrip("s") for name in changed} - {"temperature"} == parts


@pytest.mark.parametrize("prioritized", ["false", "true"])
def test_off_policy_batches_end_with_demonstrations(monkeypatch, prioritized):
    batches, update = [], SAC.update_critics

    def watched(self, batch):
        batches.append((batch.action[:, 0].tolist(), batch.discount.tolist()))
        return update(self, batch)

    monkeypatch.setattr(SAC, "update_critics", watched)
    demos = recorded("demo_envs:nothing", env="demo_envs:Lottery")
    words = f"env=demo_envs:Lottery demos={demos} {_BRIEF} algo.prioritized={prioritized}"
    rlcli.train(small("sac", words, "algo.n_step=2 algo.gamma=0.5"), quiet=True)
    actions, discounts = np.transpose(batches[1:], (1, 0, 2))
    assert ((actions == -1) == (np.arange(8) >= 6)).all()
    assert {*discounts[:, 6:].flat} == {0, 0.25}


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.slow(unless="ppo")
def test_twenty_demonstrations_open_a_lock_that_exploration_cannot(train, algo):
    words = f"algo={algo} preset=general steps=2048 eval.every=512"
    words += " algo.warmup_steps=100 algo.updates_per_step=0.1" * (algo == "dqn")
    assert train(f"{words} env=demo_envs:Lock").result["return_mean"] == 0
    run = cloned(train, words, "Lock", "combination", episodes=20)
    assert [*zip(*curves(run)["eval/return"], strict=True)] == [
        (0, 512, 1024, 1536, 2048),
        (1,) * 5,
    ]


@pytest.mark.parametrize(
    "words",
    [
        "ppo encoder=lstm",
        "sac env.normalize_obs=true env.normalize_reward=true",
        "dqn encoder=gru algo.sequence_length=2 algo.prioritized=true",
        "td3 env=goal_envs:Trail algo.hindsight=true",
    ],
)
def test_a_resume_is_exact(words):
    algo, more = words.split(" ", 1)
    env = "goal_envs:Trail" if "goal" in more else "run_envs:Walk"
    demos = recorded("random", env=env, **{"env.kwargs.discrete": algo == "dqn"})
    words = small(
        algo, more, f"demos={demos} {_BRIEF} imitation.critic_warmup=10 checkpoint.keep=9"
    )
    twin = rlcli.train(words, out="twin", quiet=True)
    run = rlcli.train(words, out="run", quiet=True).path
    for path in run.glob("checkpoints/[89]?"):
        shutil.rmtree(path)
    (run / "result.json").unlink()
    assert_twins(rlcli.resume(run), twin)


def test_a_clone_trains_on_with_the_same_demonstrations_wherever_they_are():
    demos, others = (recorded("random", env="run_envs:Walk", seed=seed) for seed in (0, 1))
    run = rlcli.train(small("sac", f"demos={demos} {_BRIEF} steps=0"), quiet=True)
    shutil.move(demos, "moved")
    for changes, problem in (
        ({}, "neither a Minari dataset's folder"),
        ({"demos": str(others)}, "not those that this run began with"),
        ({"demos": None}, "demos cannot change"),
    ):
        with pytest.raises(rlcli.UsageError, match=problem):
            rlcli.resume(run, steps=40, **changes)
    assert rlcli.resume(run, steps=40, demos="moved").result["updates"] == 8


def test_a_clone_leaves_compiling_to_the_resume_that_trains_it():
    words = f"demos={recorded('random', env='run_envs:Walk')} {_BRIEF} steps=0 compile=auto"
    run = rlcli.train(small("ppo", words), quiet=True)
    assert (run.result["backend"], run.config["compile"]) == ("eager", "auto")
    assert len(rlcli.evaluate(run, episodes=1)["returns"]) == 1


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("steps=0", "for cloning"),
        ("imitation.weight=2", "needs demos="),
        ("demos=DEMOS imitation.fraction=0.5", "needs an off-policy algorithm"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(words, problem):
    words = words.replace("DEMOS", str(recorded("random", env="run_envs:Walk")))
    with pytest.raises(rlcli.UsageError, match=problem):
        rlcli.train(small("ppo", words))
