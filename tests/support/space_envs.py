"""Toy envs with unusual spaces and habits. Each refuses an action that is not in its space."""

import multiprocessing
import os
import signal
import time
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple

# The smallest runs in which each algorithm acts and learns.
BRIEF = {
    "ppo": "algo=ppo steps=16 algo.rollout_steps=8 algo.epochs=1 algo.hidden=[8]",
    "a2c": "algo=a2c steps=16 algo.rollout_steps=8 algo.hidden=[8]",
    **{
        algo: f"algo={algo} steps=16 algo.warmup_steps=8 algo.batch_size=4 algo.hidden=[8] "
        "algo.buffer_size=64"
        for algo in ("dqn", "iqn", "sac", "td3")
    },
}


@cache
def _default_settings():
    from rlcli.config.composer import Composer

    return Composer().job(["env=CartPole", "preset=none"]).config["env"]


def maker_of(name, factory=None, **settings):
    # Imported here, so that worker processes, which import this module, start quickly.
    from rlcli.envs.maker import EnvMaker
    from rlcli.settings.checking import parse
    from rlcli.settings.schema import EnvSettings

    return EnvMaker(parse(EnvSettings, _default_settings() | {"id": name} | settings), factory)


@contextmanager
def opened(name, vectorizer, **settings):
    from rlcli.envs.vectorizers import open_envs

    maker = maker_of(name, **settings)
    with closing(open_envs(maker, maker.spaces(), vectorizer, 0)) as envs:
        yield envs


def require_member(space, value):
    """`contains`, and also the exact dtype and shape, which that is lenient about."""
    assert space.contains(value), f"{value!r} is not in {space}"
    if isinstance(space, Dict | Tuple):
        for key in space.keys() if isinstance(space, Dict) else range(len(space)):
            require_member(space[key], value[key])
    else:
        assert (value.dtype, value.shape) == (space.dtype, space.shape)


class Toy(gym.Env):
    observation_space = Box(-100, 100, (1,))
    action_space = Discrete(2)
    length = 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return self.observe(), self.info()

    def step(self, action):
        require_member(self.action_space, action)
        reward = self.pay(action)
        self.time += 1
        return self.observe(), reward, self.time == self.length, False, self.info()

    def begin(self):
        pass

    def observe(self):
        return np.array([self.time], np.float32)

    def pay(self, action):
        return 1.0

    def info(self):
        return {}


class Sampler(Toy):
    """Observes samples of any space."""

    def __init__(self, observation_space=Toy.observation_space, action_space=Toy.action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def observe(self):
        return self.observation_space.sample()


class Nested(Sampler):
    def __init__(self):
        inner = Dict(level=Discrete(3, start=-1), pair=Tuple([Box(0, 1, (2,)), Discrete(2)]))
        super().__init__(Dict(inner=inner, speed=Box(-1, 1, (), np.float64)))


class Chatty(Sampler):
    def __init__(self):
        super().__init__(Dict(place=Discrete(2), radio=Dict(message=Text(5))))


class Echo(Toy):
    """Pays for repeating what it shows."""

    length = 1

    def __init__(self):
        self.observation_space, self.action_space = Discrete(3, start=-1), Discrete(3, start=-1)

    def begin(self):
        self.cue = int(self.np_random.integers(-1, 2))

    def observe(self):
        return self.cue

    def pay(self, action):
        return float(action == self.cue)


class GoalEcho(Echo):
    """A goal env's keys, with the cue outside the part called "observation"."""

    def __init__(self):
        super().__init__()
        self.observation_space = Dict(observation=Box(0, 1, (2,)), desired_goal=Box(-1, 1, (1,)))

    def observe(self):
        return {"observation": np.zeros(2, np.float32), "desired_goal": np.float32([self.cue])}


class Lopsided(Toy):
    action_space = Box(np.float32([-1, 0]), np.float32([1, 5]))
    length = 1

    def pay(self, action):
        return -float(np.square(action - [0, 4]).sum())


class Mixed(Toy):
    """Pays for gear 2 with the throttle at 3."""

    action_space = Dict(gear=Discrete(3, start=1), throttle=Tuple([Box(0, 4, (1,))]))
    length = 1

    def pay(self, action):
        return float(action["gear"] == 2) - abs(float(action["throttle"][0][0]) - 3)


class Lure(Toy):
    """Arm 0 would pay most and is never allowed; arm 1 is the best of the rest."""

    action_space = Discrete(3)

    def pay(self, action):
        assert action != 0, "a masked action was taken"
        return [10.0, 1.0, 0.0][action]

    def info(self):
        return {"action_mask": np.int8([0, 1, 1])}


class LureByMethod(Lure):
    def info(self):
        return {}

    def action_masks(self):
        return [False, True, True]


class Trap(Toy):
    """Arm 0 pays 10 in the state that allows it, and nothing else pays. The state is not shown.

    Episodes start where it is masked or where it is not, and stay there for two steps.
    """

    action_space = Discrete(2)
    length = 2

    def begin(self):
        self.is_open = bool(self.np_random.integers(2))

    def pay(self, action):
        assert self.is_open or action == 1, "a masked action was taken"
        return 10.0 * (action == 0 and self.time == 1)

    def observe(self):
        return np.float32([1 if self.time else 2 * self.is_open - 2])

    def info(self):
        return {"action_mask": [self.is_open, True]}


class Shifting(Toy):
    """Allows one random option of each choice, in a dict whose order is not the space's."""

    action_space = Dict(a=Discrete(3), b=MultiDiscrete([2, 4]), c=Box(-1, 1, (1,)))

    def info(self):
        self.allowed = self.np_random.integers([3, 2, 4])
        a, *b = (np.eye(n, dtype=np.int8)[i] for n, i in zip((3, 2, 4), self.allowed, strict=True))
        return {"action_mask": {"c": None, "b": tuple(b), "a": a}}

    def pay(self, action):
        assert [action["a"], *action["b"]] == list(self.allowed), "a masked action was taken"
        return 1.0


class Recall(Toy):
    """Shows a cue at the first step alone, and pays for naming it at the last."""

    observation_space = Box(-1, 1, (2,))
    length = 4

    def __init__(self, masked=False):
        self.masked, self.action_space = masked, Discrete(2 + masked)

    def begin(self):
        self.cue = int(self.np_random.integers(2))

    def observe(self):
        return np.float32([0 if self.time else 2 * self.cue - 1, self.time == self.length - 1])

    def pay(self, action):
        assert action != 2, "a masked action was taken"
        return float(self.time == self.length - 1 and action == self.cue)

    def info(self):
        return {"action_mask": [1, 1, 0]} if self.masked else {}


class Corner(Toy):
    """Pays for naming the half of the picture that holds a bright patch."""

    length = 1

    def __init__(self, shape=(7, 7, 3), rows=0):
        """`rows` is the axis that runs down the picture."""
        self.observation_space, self.rows = Box(0, 255, tuple(shape), np.uint8), rows

    def begin(self):
        self.half = int(self.np_random.integers(2))

    def observe(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        np.moveaxis(picture, self.rows, 0)[slice(-2, None) if self.half else slice(2)] = 255
        return picture

    def pay(self, action):
        return float(action == self.half)


class Counter(Toy):
    """Observes its step count in one array that it reuses. It ends at 3, one way or the other."""

    def __init__(self, truncates=False):
        self.truncates, self.array = truncates, np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.time
        return self.array

    def step(self, action):
        obs, reward, ended, _, info = super().step(action)
        return obs, reward, ended and not self.truncates, ended and self.truncates, info

    def info(self):
        return {"is_success": self.time == 3, "height": np.float32([2.5]), "name": "counter"}


class Endless(Counter):
    length = None


class Lives(Toy):
    """Three lives of two steps, each paying 10 as it is lost."""

    length = 6

    def pay(self, action):
        return 10.0 * (self.time % 2)

    def info(self):
        return {"lives": 3 - self.time // 2}


class Uneven(Toy):
    """Half of its episodes last 1 step, and the rest 9."""

    def begin(self):
        self.length = int(self.np_random.choice([1, 9]))


class Dice(Toy):
    """Observes every source of chance that envs use, and forgets to pass its seed on."""

    observation_space = Box(0, 1, (3,), np.float64)

    def __init__(self, log=None):
        self.log = log

    def reset(self, *, seed=None, options=None):
        return super().reset()

    def observe(self):
        obs = np.array([self.np_random.random(), np.random.rand(), 0.0])
        obs[2] = self.observation_space.sample()[0]
        if self.log is not None:
            self.log.append(obs)
        return obs


class Drift(Toy):
    """Carries its place from one episode into the next, so only its own methods can restore it."""

    length = None

    def __init__(self):
        self.place = 0.0

    def observe(self):
        self.place += self.np_random.normal() + np.random.normal()
        return np.float32([self.place])

    def state_dict(self):
        return {"place": self.place, "time": self.time}

    def load_state_dict(self, state):
        self.place, self.time = state["place"], state["time"]


class Faulty(Toy):
    """Goes wrong at its step number `at`, counted over all episodes."""

    def __init__(self, fault, at=500, pids=None):
        self.fault, self.at, self.steps, self.pids = fault, at, 0, pids
        self.observation_space = Dict(place=Box(-100, 100, (1,)), room=Discrete(4))

    def observe(self):
        return {"place": super().observe(), "room": self.time}

    def info(self):
        return {"action_mask": [1, 1]}

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        self.steps += 1
        if self.steps == 1 and self.pids:
            self._start_simulator()
        match self.fault if self.steps == self.at else None:
            case "spoil":
                obs["place"][0] = np.nan
            case "shape":
                obs["place"] = np.zeros(2, np.float32)
            case "range":
                obs["room"] = 4
            case "missing":
                del obs["room"]
            case "reward":
                reward = np.inf
            case "no_option":
                info["action_mask"] = [0, 0]
            case "short_mask":
                info["action_mask"] = [1]
            case "no_mask":
                info = {}
            case "no_info":
                info = None
            case "raise":
                raise ZeroDivisionError("the toy broke")
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(600)
        return obs, reward, terminated, truncated, info

    def _start_simulator(self):
        self.simulator = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        self.simulator.start()
        for pid in os.getpid(), self.simulator.pid:
            Path(self.pids, str(pid)).touch()

    def close(self):
        if hasattr(self, "simulator"):
            self.simulator.terminate()
            self.simulator.join()


class NotAnEnv:
    observation_space, action_space = Toy.observation_space, Toy.action_space


class OldReset(Toy):
    def reset(self):
        return np.zeros(1, np.float32)


class BareReset(Toy):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


class OldStep(Toy):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class Misdeclared(Corner):
    def observe(self):
        return super().observe() / 256


class OwnLimit(Toy):
    def __init__(self, max_episode_steps=3):
        self.length = max_episode_steps


class Doubled(gym.ObservationWrapper):
    def __init__(self, env, offset=0):
        super().__init__(env)
        self.offset = offset

    def observation(self, observation):
        return 2 * observation + self.offset


for _env in Counter, NotAnEnv, OldReset, OldStep, OwnLimit:
    gym.register(f"SpaceToys/{_env.__name__}-v1", _env, max_episode_steps=50)
