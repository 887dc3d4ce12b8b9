"""Every supported space trains, evaluates and loads; any other is refused by name."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from space_envs import BRIEF, Corner, Sampler, require_member
from space_strategies import (
    any_spaces,
    choices,
    float_boxes,
    integer_boxes,
    nested,
)

import rlcli
from rlcli.config.composer import Composer
from rlcli.envs.frames import each_action
from rlcli.errors import UsageError
from rlcli.nets.actions import ActionCoder
from rlcli.nets.observations import ObservationCoder
from rlcli.run.setup import make_plan, set_up
from rlcli.spaces import Spaces
from rlcli.store import tree

FLOAT32_MAX = float(np.finfo(np.float32).max)


@pytest.fixture(autouse=True)
def one_thread():
    """Loaded policies use torch's own thread count, and idle threads spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


few_choices = choices.filter(lambda space: np.prod(space.shape) <= 4)
bounded_boxes = float_boxes(finite=True) | integer_boxes()
ACTIONS = {
    "ppo": any_spaces,
    "a2c": any_spaces,
    "iqn": few_choices,
    "sac": bounded_boxes,
    "td3": bounded_boxes,
}


def play_everywhere(train, env, *overrides):
    """Train, evaluate, then load and act. The toys check each action that they get."""
    run = train(*overrides, env=env)
    score = rlcli.evaluate(run, episodes=1, deterministic=False, max_steps=20)
    assert np.isfinite(score["return_mean"])
    policy, made = rlcli.load(run.path), run.make_env()
    obs, _ = made.reset(seed=0)
    for deterministic in True, False:
        require_member(made.action_space, policy.act(obs, deterministic))
    return run, policy


@pytest.mark.parametrize("algo", ACTIONS)
@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(data=st.data())
@pytest.mark.slow(unless="ppo")
def test_generated_spaces_train_evaluate_and_load(train, algo, data):
    observation, action = data.draw(any_spaces), data.draw(ACTIONS[algo])
    stack, normalize = data.draw(st.integers(1, 2)), data.draw(st.booleans())
    options = f"env.num_envs=2 env.frame_stack={stack} env.normalize_obs={normalize}"
    _, policy = play_everywhere(train, partial(Sampler, observation, action), BRIEF[algo], options)
    assert (policy.spaces.observation, policy.spaces.action) == (observation, action)

    policy.reset()
    batch = gym.vector.utils.batch_space(observation, 5).sample()
    batched_space = gym.vector.utils.batch_space(action, 5)
    for one in gym.vector.utils.iterate(batched_space, policy.act(batch)):
        assert action.contains(one if isinstance(one, dict | tuple) else np.asarray(one))


@settings(max_examples=100)
@given(any_spaces, st.sampled_from([0.0, 1.0, 1e3, 1e30]))
def test_any_output_of_a_network_becomes_an_action_in_the_space(space, spread):
    spaces, rng = Spaces(Discrete(2), space), np.random.default_rng(0)
    continuous = spread * rng.choice([-1, 1, 0.3], (8, spaces.action_size))
    indices = rng.integers(0, np.array(spaces.choices, int), (8, len(spaces.choices)))
    parts = ActionCoder(spaces)(torch.tensor(np.hstack([continuous, indices]), dtype=torch.float32))
    for action in each_action(spaces, {name: part.numpy() for name, part in parts.items()}):
        require_member(space, action)
        assert np.isfinite(gym.spaces.flatten(space, action)).all()


@given(any_spaces)
def test_spaces_survive_a_checkpoint_with_their_order(space):
    before = Spaces(space, space)
    after = Spaces.from_data(tree.loads(*tree.dumps(before.to_data())))
    assert after == before
    assert [(p.name, p.space.dtype) for p in after.action_parts] == [
        (p.name, p.space.dtype) for p in before.action_parts
    ]


@given(nested(float_boxes(finite=True) | choices))
def test_networks_see_what_gymnasium_flattens(space):
    space.seed(0)
    spaces, obs = Spaces(space, Discrete(2)), space.sample()
    frames = {p.name: np.array(p.pick(obs), p.dtype)[None, None] for p in spaces.observation_parts}
    coded = ObservationCoder(spaces, False)({k: torch.from_numpy(v) for k, v in frames.items()})
    seen = [part.flatten() for part in (coded.values() if isinstance(coded, dict) else [coded])]
    np.testing.assert_allclose(torch.cat(seen), gym.spaces.flatten(space, obs), 1e-6, 1e-30)


LEARN = {
    "ppo": "algo=ppo steps=1536 env.num_envs=16 algo.rollout_steps=8 algo.epochs=3 algo.lr=1e-2 "
    "algo.batch_size=128",
    "a2c": "algo=a2c steps=3072 env.num_envs=16 algo.rollout_steps=2 algo.lr=5e-3 "
    "algo.max_grad_norm=0.5",
    "iqn": "algo=iqn steps=640 env.num_envs=8 algo.warmup_steps=64 algo.lr=1e-2",
    "sac": "algo=sac steps=1200 env.num_envs=8 algo.warmup_steps=200 algo.lr=1e-2 "
    "algo.updates_per_step=0.25 algo.batch_size=64",
    "td3": "algo=td3 steps=1600 env.num_envs=8 algo.warmup_steps=400 algo.lr=5e-3 "
    "algo.updates_per_step=0.5 head.noise=0.2",
}
NARROW = "head.init_log_std=-1.5"  # while the noise is wide, the best mean lies past a bound


@pytest.mark.parametrize("algo", ["ppo", "a2c", "iqn"])
def test_discrete_spaces_may_start_below_zero(train, algo):
    policy = rlcli.load(train(LEARN[algo], "algo.hidden=[16] env=space_envs:Echo"))
    assert [policy.act(cue) for cue in (-1, 0, 1)] == [-1, 0, 1]


def test_a_part_called_observation_does_not_hide_the_others(train):
    run = train(LEARN["iqn"], "algo.hidden=[16] env=space_envs:GoalEcho eval.episodes=20")
    assert run.result["return_mean"] == 1


@pytest.mark.parametrize("algo", ["ppo", "a2c", "sac", "td3"])
def test_the_best_action_within_lopsided_bounds_is_learned(train, algo):
    narrow = {"ppo": NARROW, "a2c": f"{NARROW} algo.lr=5e-4"}.get(algo, "")
    policy = rlcli.load(train(LEARN[algo], narrow, "algo.hidden=[32,32] env=space_envs:Lopsided"))
    np.testing.assert_allclose(policy.act([0]), [0, 4], atol=0.4)


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_mixed_actions_are_learned(train, algo):
    run = train(LEARN[algo], NARROW, "head=mixed algo.hidden=[16] env=space_envs:Mixed")
    action = rlcli.load(run).act([0])
    assert action["gear"] == 2
    assert action["throttle"][0] == pytest.approx([3], abs=0.4)


@pytest.mark.parametrize(
    ("algo", "space"),
    [
        ("ppo", MultiDiscrete([[2, 3], [4, 2]], np.int32, start=[[1, -1], [0, 7]])),
        ("iqn", MultiDiscrete([2, 3], start=[5, -2])),
        ("a2c", MultiBinary([2, 2])),
        ("iqn", MultiBinary(3)),
        ("ppo", Box(-1, 2, (2, 3))),
        ("sac", Box(-1, 2, (2, 3))),
        ("ppo", Box(0.1, 0.3, (2,), np.float64)),
        ("td3", Box(0.1, 0.3, (2,), np.float64)),
    ],
    ids=str,
)
def test_actions_arrive_in_the_declared_shape_and_dtype(train, algo, space):
    play_everywhere(train, partial(Sampler, Box(-1, 1, (3,), np.float64), space), BRIEF[algo])


@pytest.mark.parametrize("bound", [np.inf, FLOAT32_MAX])
def test_unbounded_actions_suit_only_on_policy_algorithms(train, tmp_path, bound):
    env = partial(Sampler, action_space=Box(-bound, bound, (2,)))
    for algo in "sac", "td3":
        with pytest.raises(UsageError, match=r"needs finite action bounds.*low and high"):
            train(BRIEF[algo], env=env)
    assert not (tmp_path / "outputs").exists()
    for algo in "ppo", "a2c":
        _, policy = play_everywhere(train, env, BRIEF[algo])
        assert np.abs(policy.act([0])).max() < 1


def test_actions_with_one_bound_start_where_they_can_vary(train):
    env = partial(Sampler, action_space=Box(100, np.inf, (1,)))
    actions = rlcli.load(train(BRIEF["ppo"], env=env)).act(np.zeros((100, 1)), deterministic=False)
    assert 0.2 < (actions > 100).mean() < 0.8


@pytest.mark.parametrize("algo", ["ppo", "iqn"])
@pytest.mark.parametrize("env", ["Blackjack-v1", "FrozenLake-v1", "space_envs:Nested"])
def test_tuples_tables_and_nested_dicts_need_no_wrapper(train, algo, env):
    play_everywhere(train, env, BRIEF[algo])


@pytest.mark.parametrize(
    ("shape", "setting", "layout", "channels"),
    [
        ((7, 7, 3), "auto", "channels_last", 3),
        ((3, 64, 64), "auto", "channels_first", 3),
        ((40, 90, 3), "auto", "channels_last", 3),
        ((7, 7, 20), "auto", "channels_last", 20),
        ((20, 30), "auto", "channels_first", 1),
        ((4, 16, 16, 3), "auto", "channels_last", 12),
        ((2, 3, 16, 20), "auto", "channels_first", 6),
        ((7, 7, 3), "channels_first", "channels_first", 7),
    ],
)
@pytest.mark.parametrize("encoder", ["auto", "impala"])
def test_images_get_a_cnn_that_fits(train, shape, setting, layout, channels, encoder):
    options = f"encoder={encoder} encoder.cnn_features=8 env.image_layout={setting} threads=1"
    algo = "ppo" if encoder == "auto" else "iqn"
    _, policy = play_everywhere(train, partial(Corner, shape), BRIEF[algo], options)
    assert policy.spaces.layout(policy.spaces.observation_parts[0]) == layout
    first = next(m for m in policy.agent.modules() if isinstance(m, torch.nn.Conv2d))
    assert first.in_channels == channels


def test_the_layout_is_reported_and_can_be_flat(capsys):
    brief = [*BRIEF["a2c"].split(), "env=space_envs:Corner", "eval.episodes=1"]
    rlcli.train(brief)
    assert "observation (7, 7, 3) is an image, channels_last" in "".join(capsys.readouterr())
    assert "Conv2d" not in str(rlcli.load(rlcli.train(brief, "env.image_layout=flat")))


def test_stacked_pictures_keep_each_frame_and_colour_in_a_channel():
    spaces = Spaces(Box(0, 255, (5, 6, 3), np.uint8), Discrete(2), frame_stack=2)
    frames = np.random.default_rng(0).integers(0, 256, (1, 2, 5, 6, 3), np.uint8)
    coded = ObservationCoder(spaces, False)({"observation": torch.from_numpy(frames)})
    expected = [frames[0, time, :, :, colour] / 255 for time in range(2) for colour in range(3)]
    np.testing.assert_allclose(coded[0], np.array(expected), rtol=1e-6)


def test_buffers_hold_bytes_and_replay_holds_each_stacked_frame_once():
    def learner_of(*words):
        job = Composer().job([*words, "env=space_envs:Corner", "env.frame_stack=4"])
        with set_up(make_plan(job.config)) as setup:
            return setup.learner

    rollout = learner_of("algo=a2c").rollout.columns.arrays.values()
    assert [array.dtype for array in rollout if array.shape[-3:] == (7, 7, 3)] == [np.uint8]
    replay = learner_of("algo=iqn", "algo.buffer_size=10_000").replay
    assert 1 < replay.columns.nbytes / (10_000 * 7 * 7 * 3) < 1.1


@pytest.mark.parametrize("algo", ["ppo", "iqn"])
def test_pixels_are_learned_from(train, algo):
    options = "env=space_envs:Corner encoder.cnn_features=16 algo.hidden=[16] eval.episodes=20"
    run = train(LEARN[algo], options, "steps=512 algo.lr=3e-3 threads=1")
    assert run.result["return_mean"] == 1


def test_an_unsupported_part_exits_2_with_a_remedy_that_works(cli, train, tmp_path):
    message = cli("train", "env=space_envs:Chatty", status=2).stderr
    assert "observation.radio.message is a Text space" in message
    assert not (tmp_path / "outputs").exists()
    run = train(BRIEF["a2c"], "env=space_envs:Chatty", message.split()[-1].strip("'"))
    assert rlcli.load(run).act({"place": 1}) in (0, 1)


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ({"action_space": Tuple([Discrete(2), Sequence(Discrete(2))])}, "action.1 is a Sequence"),
        ({"observation_space": Dict()}, "is empty"),
        ({"observation_space": Discrete(10**9)}, "observation has 1,000,000,000 options"),
        ({"action_space": Box(2**60, 2**61, (1,), np.int64)}, "action lies beyond 2"),
    ],
)
def test_spaces_past_the_limits_are_refused(train, spaces, message):
    with pytest.raises(UsageError, match=message):
        train(BRIEF["ppo"], env=partial(Sampler, **spaces))


def test_fractions_in_an_integer_space_are_refused_rather_than_rounded(train):
    with pytest.raises(UsageError, match=r"observation holds 0.996.*its dtype uint8"):
        train(BRIEF["ppo"], "env=space_envs:Misdeclared")
    policy = rlcli.load(train(BRIEF["ppo"], "env=space_envs:Corner"))
    with pytest.raises(UsageError, match=r"holds 0.5"):
        policy.act(np.full((7, 7, 3), 0.5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"speed": np.nan}, "observation.speed is not finite"),
        ({"speed": np.zeros((2, 2))}, r"observation.speed has shape \(2, 2\)"),
        ({"speed": np.zeros(2)}, "differ in their batch sizes"),
        ({"inner": {}}, "observation.inner.level cannot be read"),
    ],
)
def test_a_policy_names_the_part_that_it_cannot_read(train, change, message):
    run = train(BRIEF["a2c"], "env=space_envs:Nested")
    with pytest.raises(UsageError, match=message):
        rlcli.load(run).act(run.make_env().reset(seed=0)[0] | change)
