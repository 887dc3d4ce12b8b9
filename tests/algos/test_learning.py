"""Each algorithm finds the known answers of tiny envs."""

import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit, TransformAction
from learning_envs import ONE, Constant, Dice, curves

import rlcli
from rlcli import UsageError

OFF_POLICY = "algo.hidden=[32] algo.lr=0.01 algo.tau=0.2 algo.batch_size=32 algo.warmup_steps=50"
# Settings under which each learns a tiny env in a few hundred updates.
QUICK = {
    "ppo": "algo=ppo algo.hidden=[16] algo.lr=0.02 algo.rollout_steps=32 algo.epochs=4",
    "a2c": "algo=a2c algo.hidden=[16] algo.lr=0.01 algo.rollout_steps=8",
    "sac": f"algo=sac {OFF_POLICY}",
    "tqc": f"algo=tqc {OFF_POLICY} algo.quantiles=5 algo.dropped_quantiles=1",
    "dqn": f"algo=dqn {OFF_POLICY} algo.updates_per_step=1",
    "td3": f"algo=td3 {OFF_POLICY}",
    "ddpg": f"algo=ddpg {OFF_POLICY}",
    "iqn": f"algo=iqn {OFF_POLICY} algo.updates_per_step=1",
}
ON_POLICY = ("ppo", "a2c")


@pytest.fixture
def learn(train):
    """Trains on one of the tiny envs, and returns the policy."""

    def run(algo, env, *settings):
        common = f"env=learning_envs:{env} algo.lr_schedule=linear eval.max_steps=5"
        return rlcli.load(train(QUICK[algo], common, *settings))

    return run


def for_values(algo):
    """Settings that leave the rewards as all there is to a value."""
    own = {
        **dict.fromkeys(("sac", "tqc"), "algo.learn_temperature=false algo.temperature=1e-9"),
        **dict.fromkeys(("dqn", "iqn"), "env.kwargs.actions=discrete"),
    }
    return f"steps={1200 if algo in ON_POLICY else 400} {own.get(algo, '')}"


def value(policy, obs):
    if type(policy.agent).__name__ == "IQN":
        return policy.quantiles(obs, np.linspace(0.05, 0.95, 10)).mean(1).max()
    return policy.value(obs)


WITH_N_STEPS = [
    *((algo, "") for algo in QUICK),
    ("sac", "algo.n_step=3"),
    ("td3", "algo.n_step=3 algo.prioritized=true"),
    ("iqn", "algo.n_step=3 algo.prioritized=true algo.double=true head.dueling=true"),
    ("dqn", "algo.n_step=3 algo.prioritized=true head.dueling=true"),
]


@pytest.mark.parametrize(("algo", "settings"), WITH_N_STEPS)
@pytest.mark.parametrize(("terminates", "expected"), [(False, 10), (True, 1)])
@pytest.mark.slow(unless=".*(ppo|sac|dqn).*")
def test_a_time_limit_bootstraps_and_a_termination_does_not(
    learn, algo, settings, terminates, expected
):
    env = f"env.max_episode_steps=5 env.kwargs.terminates={terminates} algo.gamma=0.9"
    faster = "" if algo in ON_POLICY else "algo.tau=0.8"
    policy = learn(algo, "Constant", env, for_values(algo), faster, settings)
    assert value(policy, ONE) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", ""),
        ("a2c", "algo.gae_lambda=0"),
        ("sac", ""),
        ("td3", "algo.n_step=3"),
        ("iqn", "algo.n_step=2"),
    ],
)
def test_the_bootstrap_is_from_the_episodes_last_observation(learn, algo, settings):
    policy = learn(algo, "Handover", "algo.gamma=0.5", for_values(algo), settings)
    assert [value(policy, 0 * ONE), value(policy, ONE)] == pytest.approx([1, 2], abs=0.1)


@pytest.mark.parametrize("algo", QUICK)
def test_two_envs_count_whole_episodes_and_no_resets(train, algo):
    events, actions = [], "env.kwargs.actions=discrete" * (algo in ("dqn", "iqn"))
    settings = "env=learning_envs:Counter env.num_envs=2 steps=64"
    train(QUICK[algo], settings, actions, callbacks=[events.append])
    episodes = [episode for event in events for episode in event.episodes]
    assert [(e.length, e.total_reward) for e in episodes] == [(3, 1 + 2 + 3)] * 2 * (32 // 3)


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ("algo=ppo algo.rollout_steps=65 algo.batch_size=64 algo.epochs=2 steps=130", 8),
        ("algo=ppo algo.rollout_steps=8 algo.batch_size=1 algo.epochs=2 steps=8", 16),
        ("algo=ppo algo.rollout_steps=1 algo.epochs=1 algo.value_clip_range=0.2 steps=4", 4),
        ("algo=a2c algo.rollout_steps=1 algo.normalize_advantage=true steps=4", 4),
        ("algo=iqn algo.batch_size=1 algo.warmup_steps=0 algo.prioritized=true steps=16", 4),
        ("algo=sac env=Pendulum algo.batch_size=1 algo.warmup_steps=0 steps=4", 4),
        (
            "algo=td3 env=Pendulum algo.warmup_steps=2 algo.updates_per_step=2.5 steps=6",
            10,
        ),
    ],
)
def test_awkward_batch_sizes_leave_finite_weights(train, settings, updates):
    run = train("env=CartPole algo.hidden=[8] eval.max_steps=2", settings)
    assert run.result["updates"] == updates
    assert all(np.isfinite(array).all() for array in rlcli.load(run).get_weights().values())


@pytest.mark.parametrize("env", ["CartPole", "rlcli/CartPole-v1"])
def test_updates_wait_for_the_end_of_a_round_and_so_does_the_run(train, env):
    seen = []
    words = f"algo=dqn env={env} env.num_envs=2 algo.hidden=[8] algo.batch_size=4 log.every=2"
    words += " algo.update_every=3 algo.updates_per_step=0.5 algo.warmup_steps=8 steps=20"
    run = train(words, callbacks=[lambda event: seen.append((event.step, event.metrics))])
    assert [step for step, metrics in seen if "loss/q" in metrics] == [12, 18, 24]
    assert (run.result["steps"], run.result["updates"]) == (24, (24 - 8) // 2)


def test_a_target_kl_cuts_a_rollouts_updates_short(train):
    settings = "algo=ppo env=CartPole algo.rollout_steps=64 algo.lr=0.01 steps=64"
    assert train(settings, "algo.target_kl=1e-6").result["updates"] == 2  # the first has no KL yet
    assert train(settings, "algo.target_kl=100").result["updates"] == 10


def test_iqn_learns_a_gambles_quantiles_and_cvar_avoids_it(train):
    settings = "env=learning_envs:Gamble steps=1200 algo.lr_schedule=linear algo.kappa=0.1"
    run = train(QUICK["iqn"], settings, "algo.batch_size=64")
    policy = rlcli.load(run)
    np.testing.assert_allclose(policy.quantiles(ONE, [0.1, 0.9]), [[0, 10], [4, 4]], atol=0.5)
    assert policy.act(ONE) == 0
    assert rlcli.evaluate(run, episodes=8, cvar=0.25)["returns"] == [4] * 8
    explored = policy.act(np.ones((4000, 1)), deterministic=False)
    assert explored.mean() == pytest.approx(0.1 / 2, abs=0.015)  # epsilon_end, over two arms


def test_cvar_steers_training_too(train):
    run = train(
        QUICK["iqn"],
        "env=learning_envs:Gamble steps=500 log.every=100 algo.cvar=0.25",
        "algo.epsilon_end=0 algo.epsilon_steps=300",
    )
    assert curves(run)["train/return"][-1] == 4


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", "steps=2000"),
        ("ppo", "steps=2000 head=squashed"),
        ("a2c", "steps=3000 head.init_log_std=-1"),
        ("sac", "steps=600 algo.temperature=0.1"),
        ("sac", "steps=600 algo.temperature=0.1 head.squash=false"),
        ("td3", "steps=800 head.noise=0.3"),
        ("ddpg", "steps=600 head.noise=0.3 head.smoothing=0.5"),
    ],
)
@pytest.mark.slow
def test_lopsided_bounds_have_one_scale(learn, algo, settings):
    policy = learn(algo, "Lopsided", settings)
    assert policy.act(ONE) == pytest.approx([0, 4], abs=0.3)
    if algo not in ON_POLICY:
        assert policy.score(ONE, [0, 2]).value == pytest.approx(-2, abs=0.5)


@pytest.mark.parametrize("algo", ON_POLICY)
@pytest.mark.parametrize("actions", ["infinite", "largest"])
def test_on_policy_algorithms_learn_without_bounds(learn, algo, actions):
    policy = learn(algo, "Aim", f"env.kwargs.actions={actions} steps=1000")
    assert policy.act(ONE) == pytest.approx([2], abs=0.3)


@pytest.mark.parametrize(
    "settings", ["algo=sac", "algo=td3", "algo=ddpg", "algo=ppo head=squashed"]
)
@pytest.mark.parametrize("actions", ["infinite", "largest"])
def test_the_others_say_how_to_set_bounds(train, tmp_path, settings, actions):
    with pytest.raises(UsageError, match=r"needs finite action bounds.*low and high"):
        train(settings, f"env=learning_envs:Aim env.kwargs.actions={actions}")
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", "algo.shared_trunk=true"),
        ("a2c", "algo.critic_outputs=per_action"),
        ("iqn", "algo.munchausen=0.9"),
    ],
)
def test_choices_of_unequal_size_are_learned(learn, algo, settings):
    policy = learn(algo, "Combination", "env.kwargs.actions=ragged steps=300", settings)
    assert policy.act(ONE).tolist() == [1, 2]


def test_a_choice_and_numbers_are_learned_together(learn):
    action = learn("ppo", "Combination", "env.kwargs.actions=mixed steps=2000").act(ONE)
    assert action["gear"] == 2
    assert action["pedal"] == pytest.approx([1, 3], abs=0.4)


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_normalisers_measure_what_the_agent_acts_on(learn, algo):
    settings = "env.normalize_obs=true env.normalize_reward=true env.num_envs=4 steps=512"
    agent = learn(algo, "Faraway", settings, "algo.warmup_steps=500" * (algo == "sac")).agent
    scaled = agent.observe({"observation": torch.tensor([[[995.0]], [[1005.0]]])})
    assert scaled.flatten().tolist() == pytest.approx([-1, 1], abs=0.2)
    assert agent.scale_reward(torch.tensor(100.0)) == pytest.approx(1, abs=0.15)


def test_rewards_are_scaled_by_the_discounted_return_and_values_scaled_back(learn):
    policy = learn("ppo", "Counter", "env.normalize_reward=true algo.gamma=0.5 steps=960")
    assert 1 / policy.agent.return_moments.scale == pytest.approx(np.std([1, 2.5, 4.25]))
    assert policy.value(0 * ONE) == pytest.approx(1 + 2 / 2 + 3 / 4, abs=0.25)


@pytest.mark.parametrize("algo", ["ppo", "a2c", "sac", "td3", "iqn"])
@pytest.mark.slow(unless="ppo|sac")
def test_random_streams_are_separate_and_evaluating_changes_nothing(train, algo):
    def run(settings):
        notes, actions = [], "discrete" if algo == "iqn" else "box"
        common = (
            "env.num_envs=4 env.vectorizer=sync steps=128 eval.episodes=4 eval.deterministic=false"
        )
        trained = train(QUICK[algo], common, settings, env=lambda: Dice(notes, actions))
        return notes, rlcli.load(trained).get_weights()

    (notes, weights), (other_notes, other_weights) = run("seed=0"), run("seed=1")
    # Only the look at the env's spaces, before a run, may repeat a number.
    assert len(set(notes[1:] + other_notes[1:])) == len(notes + other_notes) - 2 > 256
    assert any((weights[name] != other_weights[name]).any() for name in weights)
    np.testing.assert_equal(run("seed=0 eval.every=32 log.every=16")[1], weights)


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3"])
def test_smoothed_noise_runs_through_an_episode_and_starts_afresh(train, algo):
    actions = []

    def recording():
        env = TimeLimit(Constant(), 2)
        return TransformAction(env, lambda x: actions.append(x[0]) or x, None)

    idle = "head=squashed algo.rollout_steps=1000 algo.epochs=1 algo.batch_size=1000" * (
        algo == "ppo"
    )
    train(f"algo={algo} algo.hidden=[8] head.smoothing=0.9 steps=1000", idle, env=recording)
    first, second = np.reshape(actions[-1002:-2], (500, 2)).T
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.88, abs=0.05)
    assert np.corrcoef(second[:-1], first[1:])[0, 1] == pytest.approx(0, abs=0.15)
    assert first.std() == pytest.approx(second.std(), rel=0.1)


def test_held_draws_make_random_actions_come_in_runs_within_an_episode(train):
    actions = []

    def recording():
        env = TimeLimit(Constant("discrete"), 2)
        return TransformAction(env, lambda x: actions.append(x) or x, None)

    train("algo=iqn algo.hidden=[8] algo.epsilon_hold=0.8 steps=1000", env=recording)
    first, second = np.reshape(actions[-1002:-2], (500, 2)).T
    assert np.mean(first == second) == pytest.approx(0.8 + 0.2 / 2, abs=0.04)
    assert np.mean(second[:-1] == first[1:]) == pytest.approx(0.5, abs=0.07)
