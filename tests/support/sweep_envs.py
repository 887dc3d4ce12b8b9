"""An env for sweeps and studies: its return is known, and it fails or dawdles on request."""

import json
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Paying(gym.Env):
    """Episodes of two steps that return `pay`, whatever the policy does.

    It breaks in the way that `fault` names, unless the file `mended` exists. While the file `slow`
    exists, it takes its time from step 20 on, and leaves a note of its process in `notes/`.
    While the file `held` exists, it cannot be made.
    """

    observation_space = gym.spaces.Box(0, 2, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, fault=None, fails_above=None):
        self.pay, self.steps = pay, 0
        self.fault = None if Path("mended").exists() else fault
        if fails_above is not None and pay > fails_above:
            self.fault = "step"
        if self.fault == "make":
            raise RuntimeError("the simulator is not licensed")
        while Path("held").exists():
            time.sleep(0.1)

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
        note = {"pid": os.getpid(), "parent": os.getppid(), "cores": os.getenv("OMP_NUM_THREADS")}
        Path("notes").mkdir(exist_ok=True)
        draft = Path(f".note-{os.getpid()}")
        draft.write_text(json.dumps(note))
        draft.rename(f"notes/{time.time_ns()}-{os.getpid()}")
        while self.fault == "hang":
            time.sleep(0.1)
