"""An env for sweeps and studies: its return is known, and it fails or dawdles on request."""

import json
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

NOTED = {
    "cores": "OMP_NUM_THREADS",
    "gpus": "CUDA_VISIBLE_DEVICES",
    "safe_path": "PYTHONSAFEPATH",
    "time_limit": "SUBMITIT_LOCAL_TIMEOUT_S",
}


class Paying(gym.Env):
    """Episodes of two steps that return `pay`, whatever the policy does.

    It breaks in the way that `fault` names, unless the file `mended` exists. While the file `slow`
    exists, it takes its time from step 20 on, and leaves a note of its process in `notes/`.
    """

    observation_space = gym.spaces.Box(0, 2, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, fault=None, fails_above=None):
        self.pay, self.steps = pay, 0
        self.fault = None if Path("mended").exists() else fault
        if fails_above is not None and pay > fails_above:
            self.fault = "step"
        if self.fault == "make":
            os._exit(7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        if self.steps == 20:
            self._misbehave()
        if self.steps > 20 and Path("slow").exists():
            time.sleep(0.3)
        return np.full(1, self.time, np.float32), self.pay / 2, self.time == 2, False, {}

    def _misbehave(self):
        if self.fault == "step":
            raise RuntimeError("the arm fell off")
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        note = {key: os.getenv(name) for key, name in NOTED.items()}
        note |= {"pid": os.getpid(), "memory": psutil.Process().memory_info().rss}
        Path("notes").mkdir(exist_ok=True)
        draft = Path(f".note-{os.getpid()}")
        draft.write_text(json.dumps(note))
        draft.rename(f"notes/{time.time_ns()}-{os.getpid()}")
        while self.fault == "hang":
            time.sleep(0.1)


class Wide(Paying):
    """Its observations fill 160 MB of replay in 400 steps."""

    observation_space = gym.spaces.Box(0, 2, (100_000,), np.float32)

    def reset(self, **options):
        return super().reset(**options)[0].repeat(100_000), {}

    def step(self, action):
        observation, *rest = super().step(action)
        return observation.repeat(100_000), *rest
