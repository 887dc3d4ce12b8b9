"""What a policy tells besides its action: distributions, scores, values and weights."""

import copy
import pickle

import numpy as np
import pytest
from learning_envs import plan_for
from scipy import special, stats

from rlcli import Policy, UsageError, load

OBS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
PENDULUM = OBS[:, :3]


def policy_for(settings):
    return Policy(plan_for(f"algo.hidden=[8] {settings}").agent)


def test_a_gaussian_score_matches_scipy():
    policy = policy_for("algo=ppo env=Pendulum head.gain=0.3 head.init_log_std=-1")
    mean, log_std = policy.distribution(PENDULUM).values()
    expected, actions = stats.norm(mean[:, 0], np.exp(log_std[:, 0])), OBS[:, 3:]
    score = policy.score(PENDULUM, actions)
    np.testing.assert_allclose(policy.act(PENDULUM), 2 * mean, rtol=1e-5)  # its bounds are 2
    np.testing.assert_allclose(score.log_prob, expected.logpdf(actions[:, 0] / 2), atol=1e-5)
    np.testing.assert_allclose(score.entropy, expected.entropy(), rtol=1e-5)
    np.testing.assert_array_equal(score.value, policy.value(PENDULUM))
    assert policy.score(PENDULUM[2], actions[2]) == pytest.approx([x[2] for x in score], abs=1e-5)


def test_a_categorical_score_matches_scipy_and_follows_a_mask():
    policy = policy_for("algo=a2c env=CartPole head.gain=2")
    logits, probs = (x[0] for x in policy.distribution(OBS[0]).values())
    np.testing.assert_allclose(probs, special.softmax(logits), rtol=1e-5)
    assert policy.score(OBS[0], 1)[:2] == pytest.approx((np.log(probs[1]), stats.entropy(probs)))
    assert policy.score(OBS[0], 1, mask=[0, 1])[:2] == (0, 0)
    drawn = policy.act(np.tile(OBS[0], (4000, 1)), deterministic=False)
    assert drawn.mean() == pytest.approx(probs[1], abs=0.03)


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_state_action_critics_value_the_given_action(algo):
    policy = policy_for(f"algo={algo} env=Pendulum")
    own, at_bound = (policy.score(PENDULUM, x) for x in (policy.act(PENDULUM), np.full((5, 1), 2)))
    np.testing.assert_allclose(own.value, policy.value(PENDULUM), atol=1e-6)
    assert (own.value != at_bound.value).all()
    assert np.isfinite(at_bound.log_prob).all() if algo == "sac" else at_bound.log_prob is None


def test_quantiles_come_for_one_observation_or_a_batch_and_decide_the_action():
    policy, taus = policy_for("algo=iqn env=CartPole"), (np.arange(32) + 0.5) / 32
    batch = policy.quantiles(OBS, taus)
    assert batch.shape == (5, 2, 32)
    np.testing.assert_allclose(policy.quantiles(OBS[1], taus[:3]), batch[1, :, :3], atol=1e-6)
    np.testing.assert_array_equal(policy.act(OBS), batch.mean(2).argmax(1))


def test_what_an_algorithm_lacks_is_refused():
    iqn, ppo = policy_for("algo=iqn env=CartPole"), policy_for("algo=ppo env=CartPole")
    for call, message in [
        (lambda: iqn.value(OBS), "no critic"),
        (lambda: iqn.distribution(OBS), "no distribution"),
        (lambda: iqn.quantiles(OBS, [1.5]), "between 0 and 1"),
        (lambda: ppo.quantiles(OBS, [0.5]), "only IQN"),
        (lambda: ppo.set_weights(iqn.get_weights()), "do not fit"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3"])
def test_weights_move_between_policies_as_copies(algo):
    source, other = (policy_for(f"algo={algo} env=Pendulum seed={seed}") for seed in (0, 1))
    assert (source.act(PENDULUM) != other.act(PENDULUM)).any()
    weights = source.get_weights()
    other.set_weights(weights)
    for array in weights.values():
        array[...] = 0
    assert source.act(PENDULUM).any()
    np.testing.assert_array_equal(other.act(PENDULUM), source.act(PENDULUM))
    np.testing.assert_array_equal(other.value(PENDULUM), source.value(PENDULUM))


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_acting_runs_the_actor_alone(algo):
    policy = policy_for(f"algo={algo} env=Pendulum")
    expected = policy.act(PENDULUM)
    delattr(policy.agent, "critic" if algo == "ppo" else "critics")
    np.testing.assert_array_equal(policy.act(PENDULUM), expected)


def test_only_acting_moves_a_recurrent_state_on():
    policy = policy_for("algo=ppo env=Pendulum encoder=gru")
    value, first = policy.value(PENDULUM[0]), policy.act(PENDULUM[0])
    assert policy.value(PENDULUM[0]) == policy.value(PENDULUM[0]) != value
    assert policy.act(PENDULUM[0]) != first
    policy.reset()
    assert policy.act(PENDULUM[0]) == first


def test_a_policy_prints_its_architecture():
    text = str(policy_for("algo=ppo env=CartPole algo.critic_hidden=[5] algo.activation=gelu"))
    actor, critic = text.split("critic: ")
    assert "in_features=4, out_features=8" in actor
    assert "in_features=5, out_features=1" in critic
    assert "GELU" in actor


def test_the_pair_that_reset_returns_is_named_as_the_slip(train):
    run = train("algo=a2c env=CartPole steps=20")
    with pytest.raises(UsageError, match="pass the first"):
        load(run).act(run.make_env().reset())


@pytest.mark.parametrize(
    "settings",
    [
        "algo=sac env=Pendulum env.normalize_obs=true env.frame_stack=2",
        "algo=a2c env=CartPole encoder=lstm algo.optimizer=adagrad",
        "algo=iqn env=CartPole",
    ],
)
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_policy_acts_alike_and_is_its_own(train, settings, copied):
    policy = load(train(settings, "steps=20 algo.hidden=[8] env.max_episode_steps=5"))
    first, *rest = np.random.default_rng(0).normal(size=(4, *policy.spaces.observation.shape))
    policy.act(first)
    twin, weights = copied(policy), policy.get_weights()
    np.testing.assert_equal([twin.act(obs) for obs in rest], [policy.act(obs) for obs in rest])
    twin.set_weights({name: 0 * array for name, array in weights.items()})
    np.testing.assert_equal(policy.get_weights(), weights)
    assert not any(array.any() for array in twin.get_weights().values())
