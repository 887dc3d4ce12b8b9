"""Toy envs and callbacks for the tests of saving, stopping and resuming."""

import os
import signal
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Secretive(gym.Env):
    """A noisy walk with episodes of 5 to 12 steps, which has no way to save itself.

    Faults come from environment variables, so that a run and its unbroken twin have one config.
    TRIP=SIGKILL@150 sends that signal in the env's 150th step; nan@150 and hang@150 work alike.
    """

    def __init__(self, discrete=False, offset=0.0, pay=None, nap=0.0):
        self.observation_space = Box(-np.inf, np.inf, (int(os.environ.get("OBS_SIZE", 2)),))
        self.action_space = Discrete(3) if discrete else Box(-1, 1, (1,))
        self.discrete, self.offset, self.pay, self.nap = discrete, offset, pay, nap
        self.calls = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=self.observation_space.shape)
        self.left = int(self.np_random.integers(5, 13))
        return self._observation(), {}

    def step(self, action):
        push = action - 1 if self.discrete else action[0]
        # The global generator too, since many envs draw from it.
        self.place = 0.9 * self.place + 0.3 * push + self.np_random.normal(0, 0.1)
        reward = -abs(self.place[0]) + 0.01 * np.random.rand() if self.pay is None else self.pay
        self.left -= 1
        time.sleep(self.nap)
        fault = self._trip()
        if fault == "nan":
            self.place[0] = np.nan
        ended, is_fall = self.left == 0, bool(self.place[0] > 0)
        reward = np.inf if fault == "inf_reward" else float(reward)
        return self._observation(), reward, ended and is_fall, ended and not is_fall, {}

    def _trip(self):
        self.calls += 1
        fault, _, when = os.environ.get("TRIP", "").partition("@")
        if when != str(self.calls):
            return None
        if fault.startswith("SIG"):
            os.killpg(0, signal.Signals[fault])  # the whole group, as a terminal does
        elif fault == "hang":
            Path("hanging").touch()
            time.sleep(600)
        elif fault == "own_disk":
            raise OSError(28, "the env's own disk is full")
        return fault

    def _observation(self):
        return (self.place + self.offset).astype(np.float32)


class Walk(Secretive):
    def state_dict(self):
        return {"place": self.place, "left": self.left}

    def load_state_dict(self, state):
        self.place, self.left = state["place"], state["left"]


class Unstorable(Walk):
    def state_dict(self):
        return super().state_dict() | {"handle": object()}


class Forgetful(Walk):
    def state_dict(self):
        raise OSError("the simulator cannot take a snapshot")


class Locked(Walk):
    def state_dict(self):
        return super().state_dict() | {"lock": threading.Lock()}


class Fragile(Walk):
    def step(self, action):
        if os.environ.get("FRAGILE") and self.calls:
            raise ConnectionError("the simulator went away")
        return super().step(action)


class Wanderer(Walk):
    def step(self, action):
        Path("elsewhere").mkdir(exist_ok=True)
        if self.calls == 3:
            os.chdir("elsewhere")
        return super().step(action)


class Homebound(Walk):
    """Moves to its own folder as it is made, as simulators that load assets do."""

    def __init__(self):
        super().__init__()
        os.chdir(os.environ["SIMULATOR_HOME"])


class SeedsTorch(Walk):
    def reset(self, *, seed=None, options=None):
        import torch

        torch.manual_seed(42)
        return super().reset(seed=seed)

    def step(self, action):
        import torch

        self.place += torch.rand(()).item()
        return super().step(action)


class Slow(gym.Wrapper):
    """With noise from NumPy's global generator."""

    def step(self, action):
        time.sleep(0.001)
        return self.env.step(action + np.random.normal(0, 0.1, action.shape))


class Counting:
    calls = 0

    def __call__(self, event):
        self.calls += 1
        return {"own/calls": self.calls}

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def episode_count(event):
    return {"own/episodes": len(event.episodes)}


class StopAt:
    def __init__(self, step=40):
        self.step = step

    def __call__(self, event):
        if event.step == self.step:
            event.stop()
