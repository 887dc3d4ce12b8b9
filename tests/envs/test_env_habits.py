"""Envs as people write them: each trains, or is refused with its true cause."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit
from space_envs import BRIEF, Toy, maker_of

import rlcli
from rlcli import RunError, UsageError

A2C = BRIEF["a2c"]


def scripted(space, first, later, *, reward=1.0, terminated=True, truncated=False, info=None):
    """A factory of envs that show `first`, and then `later` as their episode ends."""

    class Scripted(gym.Env):
        observation_space, action_space = space, Discrete(2)

        def reset(self, *, seed=None, options=None):
            return first, {"action_mask": [1, 1]} if info else {}

        def step(self, action):
            return later, reward, terminated, truncated, info or {}

    return Scripted


def weights(run):
    return rlcli.load(run).get_weights()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module that only this test imports."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write_module(name, text):
        names.append(name)
        Path(f"{name}.py").write_text(f"import sys, gymnasium, space_envs\n{text}")

    yield write_module
    for name in names:
        sys.modules.pop(name, None)


BYTES, FLOATS = Box(0, 255, (2,), np.uint8), Box(-9, 9, (2,))


@pytest.mark.parametrize(
    ("space", "value", "shown", "vectorizer"),
    [
        (BYTES, np.float32([0, 0.9]), "0.9", "sync"),
        (BYTES, np.float32([0, 0.9]), "0.9", "async"),
        (BYTES, np.array([256, 0]), "256", "sync"),
        (BYTES, [0, -1], "-1", "sync"),
        (BYTES, torch.tensor([0, 0.5]), "0.5", "sync"),
        (Box(0, 1, (2,), bool), [0, 2], "2", "sync"),
        (Box(-9, 9, (2,), np.int32), [np.nan, 0], "nan", "sync"),
        (MultiBinary(2), [0.5, 1], "0.5", "sync"),
        (Discrete(3), 1.5, "1.5", "sync"),
    ],
)
def test_a_lossy_cast_stops_the_run_and_names_the_part(train, space, value, shown, vectorizer):
    first = {"seen": np.zeros(space.shape)}
    env = scripted(Dict(seen=space), first, {"seen": value}, terminated=False)
    with pytest.raises(RunError, match=f"at step 1: observation.seen holds {shown}, which"):
        train(A2C, f"env.vectorizer={vectorizer}", env=env)


def test_a_lossy_cast_counts_in_a_last_observation_and_in_a_mask(train):
    with pytest.raises(RunError, match=r"observation holds 0\.9"):
        train(A2C, env=scripted(BYTES, [0, 0], [0.9, 0]))
    with pytest.raises(RunError, match=r"action_mask cannot be read \(it holds -inf"):
        train(A2C, env=scripted(BYTES, [0, 0], [0, 0], info={"action_mask": [0, -np.inf]}))


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize(
    ("last", "vectorizer"),
    [
        (None, "sync"),
        (None, "async"),
        (np.nan, "sync"),
        ({"place": None, "room": None}, "sync"),
        ({"place": np.float32([np.nan, np.inf]), "room": np.nan}, "sync"),
    ],
)
def test_a_terminated_episode_needs_no_last_observation(train, algo, last, vectorizer):
    space, first = Dict(place=FLOATS, room=Discrete(3)), {"place": [1, 2], "room": 1}
    settings = BRIEF[algo], f"env.normalize_obs=true env.frame_stack=2 env.vectorizer={vectorizer}"
    blank, clean = (train(*settings, env=scripted(space, first, obs)) for obs in (last, first))
    np.testing.assert_equal(weights(blank), weights(clean))


@pytest.mark.parametrize("last", [None, np.float32([0, np.nan])])
def test_a_truncated_episode_needs_its_last_observation(train, last):
    with pytest.raises(RunError, match=r"at step 1: observation (is not finite|cannot be read)"):
        train(A2C, env=scripted(FLOATS, [0, 0], last, terminated=False, truncated=True))


@pytest.mark.parametrize(
    ("obs", "reward", "flag"),
    [
        (0.5, [2.0], [False]),
        ([[0.5]], (2,), np.array([False])),
        (torch.tensor([0.5], requires_grad=True), torch.tensor(2.0, requires_grad=True), 0),
        ([torch.tensor(0.5, requires_grad=True)], np.float32([[2]]), torch.tensor(False)),
    ],
)
def test_loosely_typed_values_train_like_exact_ones(train, obs, reward, flag):
    space, exact = Box(0, 1, (1,)), np.float32([0.5])
    loose = scripted(space, obs, obs, reward=reward, terminated=flag, truncated=flag)
    clean = scripted(space, exact, exact, reward=2.0, terminated=False)
    runs = [train(A2C, "env.max_episode_steps=3", env=env) for env in (loose, clean)]
    assert runs[0].result["return_mean"] == 6
    np.testing.assert_equal(*map(weights, runs))


class NoOptions(Toy):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class NoSeed(Toy):
    def reset(self):
        return super().reset()


@pytest.mark.parametrize("kind", [NoOptions, NoSeed])
def test_a_reset_with_fewer_arguments_trains_under_any_time_limit(train, monkeypatch, kind):
    spec = gym.envs.registration.EnvSpec("Short-v0", kind, max_episode_steps=2)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    runs = [
        train(A2C, "env.max_episode_steps=2", env=kind),
        train(A2C, env=lambda: TimeLimit(kind(), 2)),
        train(A2C, env="Short-v0"),
    ]
    assert [run.result["return_mean"] for run in runs] == [2, 2, 2]


class Configured(Toy):
    """Its spaces change at its first reset, as highway-env's do after `configure`."""

    def begin(self):
        self.observation_space, self.action_space = Box(0, 1, (2, 3)), Discrete(5)

    def observe(self):
        return np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("wrappers", "shape"), [("[]", (2, 3)), ("[gymnasium.wrappers.FlattenObservation]", (6,))]
)
def test_spaces_may_change_at_the_first_reset(train, wrappers, shape):
    spaces = rlcli.load(train(A2C, f"env.wrappers={wrappers}", env=Configured)).spaces
    assert (spaces.observation.shape, spaces.action.n) == (shape, 5)


@pytest.mark.parametrize(
    ("method", "code", "vectorizer"),
    [
        ("__init__", 0, "sync"),
        ("reset", 0, "sync"),
        ("step", 0, "sync"),
        ("step", "gave up", "async"),
        ("close", 3, "sync"),
    ],
)
def test_an_env_that_exits_fails_the_run_and_says_where(train, method, code, vectorizer):
    quitter = type("Quitter", (Toy,), {method: lambda *args, **kwargs: sys.exit(code)})
    # A worker gets the lambda through cloudpickle, whose newer versions drop its file's name.
    file = "(<dynamic-code>|test_env_habits.py)" if vectorizer == "async" else "test_env_habits.py"
    with pytest.raises(RunError, match=rf"called sys.exit\({code!r}\) in <lambda> .*{file}, line"):
        train(A2C, f"env.vectorizer={vectorizer}", env=lambda: quitter())


def test_an_exit_in_a_step_is_a_failed_command_and_in_close_is_harmless(cli, write):
    write("quits", "class Step(space_envs.Toy):\n  def step(self, action): sys.exit()\n")
    done = cli("train", *A2C.split(), "env=quits:Step", "compile=false", status=1)
    assert "quits:Step called sys.exit() in step" in done.stderr
    write("tidy", "class Close(space_envs.Toy):\n  def close(self): sys.exit()\n")
    assert rlcli.train(A2C.split(), env="tidy:Close", compile=False).result["return_mean"] == 3


def test_parse_args_gets_its_defaults_on_import_and_in_the_constructor(cli, write):
    write(
        "parses",
        "import argparse\nparser = argparse.ArgumentParser()\n"
        "parser.add_argument('--length', default=2)\nARGS = parser.parse_args()\n"
        "class Env(space_envs.Toy):\n"
        "  def __init__(self): self.length = ARGS.length + parser.parse_args().length\n",
    )
    cli("train", *A2C.split(), "env=parses:Env", "env.vectorizer=async", "compile=false", "out=run")
    assert json.loads(Path("run/result.json").read_text())["return_mean"] == 4


def test_each_copy_and_the_config_get_the_arguments_as_typed(train, write):
    write(
        "pops",
        "class Env(space_envs.Toy):\n  def __init__(self, sizes): self.length = sizes.pop()\n"
        "def wrap(env, limits): return gymnasium.wrappers.TimeLimit(env, limits['all'].pop())\n",
    )
    wrappers = "env.wrappers=[{_target_:pops.wrap,limits:{all:[1,9]}}]"
    run = train(
        A2C, "env=pops:Env env.kwargs.sizes=[1,2,4] env.num_envs=3 eval.episodes=3", wrappers
    )
    assert rlcli.evaluate(run)["lengths"] == [4, 4, 4]
    assert run.config["env"]["kwargs"] == {"sizes": [1, 2, 4]}


class OwnNormalizer(NormalizeObservation):
    pass


class Holder(Toy):
    def __init__(self):
        self.levels = {"easy": TimeLimit(NormalizeReward(Toy()), 5)}


@pytest.mark.parametrize(
    ("env", "wrappers", "setting"),
    [
        ("Pendulum", "[gymnasium.wrappers.NormalizeObservation]", "obs"),
        ("Pendulum", "[gymnasium.wrappers.NormalizeReward,space_envs.Doubled]", "reward"),
        (lambda: TimeLimit(OwnNormalizer(Toy()), 5), "[]", "obs"),
        (Holder, "[]", "reward"),
    ],
)
def test_gymnasium_s_normalizers_are_refused_for_rlcli_s(train, env, wrappers, setting):
    with pytest.raises(UsageError, match=f"set env.normalize_{setting}=true"):
        train(A2C, f"env.wrappers={wrappers}", env=env)


def test_a_normalizer_with_frozen_statistics_trains(train):
    def frozen():
        env = NormalizeObservation(Toy())
        env.update_running_mean = False
        return env

    assert train(A2C, env=frozen).result["return_mean"] == 3


def test_a_run_that_already_has_a_normalizer_opens_with_a_notice(train, capsys):
    run = train(A2C, env=lambda: Toy())

    def normalized():
        return NormalizeObservation(Toy())

    assert rlcli.evaluate(run, env=normalized)["return_mean"] == 3
    assert "running statistics are not saved" in capsys.readouterr().err
    with pytest.raises(UsageError, match=r"env\.normalize_reward"):
        rlcli.evaluate(run, "env.wrappers=[gymnasium.wrappers.NormalizeReward]")


def test_an_entry_point_in_the_main_script_reaches_workers():
    Path("script.py").write_text(
        "import gymnasium, rlcli, space_envs\n"
        "class Mine(space_envs.Toy): length = 2\n"
        "gymnasium.register('Mine-v0', entry_point='__main__:Mine')\n"
        f"words = '{A2C} env.num_envs=2 env.vectorizer=async compile=false'.split()\n"
        "print(rlcli.train(words, env='Mine-v0').result['return_mean'])\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == "2.0\n", done.stderr


@pytest.fixture
def minatar_like(write):
    """A package that registers its envs only on request, and declares that as a plugin."""
    write("mini", "def register_envs(): gymnasium.register('Mini/Toy-v0', space_envs.Toy)\n")
    write("other", "def register_all(): pass\n")
    Path("mini-1.dist-info").mkdir()
    Path("mini-1.dist-info/METADATA").write_text("Name: mini\n")
    Path("mini-1.dist-info/entry_points.txt").write_text(
        "[gymnasium.envs]\nMiniToys = mini:register_envs\n"
    )
    yield
    gym.registry.pop("Mini/Toy-v0", None)


def test_a_package_that_registers_on_request_is_asked(minatar_like):
    with pytest.raises(UsageError, match="as in env=mini:MiniToys/Toy-v0"):
        maker_of("MiniToys/Toy-v0")
    with pytest.raises(UsageError, match=r"If register_all\(\) registers it"):
        maker_of("other:Mini/Toy-v0")
    assert maker_of("mini:Mini/Toy").name == "mini:Mini/Toy-v0"


class VecEnv:
    def step_async(self, actions): ...


class Zoo:
    possible_agents = ("first", "second")


@pytest.mark.parametrize(
    ("env", "message"),
    [(Zoo, "multi-agent .PettingZoo. env"), (VecEnv, "a vector env of another library")],
)
def test_other_kinds_of_env_are_recognised(train, env, message):
    with pytest.raises(UsageError, match=message):
        train(A2C, env=env)


CLIP = "gymnasium.wrappers.ClipAction"


@pytest.mark.parametrize(
    ("settings", "blamed"),
    [
        ("env=Pendulum env.kwargs.g=abc", "env.kwargs.g=abc"),
        ("env=LunarLander env.kwargs.continuous=true env.kwargs.gravity=5", "env.kwargs.gravity=5"),
        ("env=Hopper env.kwargs.xml_file=absent.xml", "env.kwargs.xml_file=absent.xml"),
        (f"env=CartPole env.wrappers=[{CLIP}]", f"{CLIP} in env.wrappers"),
        (
            f"env=FrozenLake env.kwargs.map_name=5x5 env.wrappers=[{CLIP}]",
            f"env.kwargs.map_name=5x5, {CLIP} in env.wrappers",
        ),
        ("env=space_envs:Corner env.kwargs.shape=7", "env.kwargs.shape=7"),
        (
            "env=Pendulum env.wrappers=[{_target_:space_envs.Doubled,offset:a}]",
            "offset=a for space_envs.Doubled in env.wrappers",
        ),
    ],
)
def test_an_error_that_a_setting_causes_names_the_setting(train, settings, blamed):
    with pytest.raises(UsageError) as refusal:
        train(A2C, settings)
    assert f"fails with {blamed}:" in str(refusal.value)
    assert not Path("outputs").exists()


def test_a_required_argument_is_blamed_if_the_error_quotes_it(train, write):
    write("maps", "class Env(space_envs.Toy):\n  def __init__(self, path): open(path)\n")
    with pytest.raises(UsageError, match=r"fails with env\.kwargs\.path=absent\.txt"):
        train(A2C, "env=maps:Env env.kwargs.path=absent.txt")


@pytest.mark.parametrize(
    ("body", "error"), [("1 / 0", ZeroDivisionError), ("size and undefined", NameError)]
)
def test_a_bug_in_the_user_s_env_keeps_its_traceback(train, write, body, error):
    write("buggy", f"class Env(space_envs.Toy):\n  def __init__(self, size=0): {body}\n")
    with pytest.raises(error):
        train(A2C, "env=buggy:Env env.kwargs.size=3")
