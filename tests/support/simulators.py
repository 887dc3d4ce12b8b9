"""Toy envs whose copies get in each other's way, as those of real simulators do."""

import os
import time
from pathlib import Path
from random import random
from types import SimpleNamespace

import filelock
import numpy as np
from numpy.random import rand
from space_envs import Toy

PAY = 1.0  # which tests change, as scripts do


class Exclusive(Toy):
    """Holds a lock from the call named by `when` until it is closed."""

    def __init__(self, blocks=False, when="make"):
        self.lock = filelock.FileLock("simulator.lock", timeout=-1 if blocks else 0)
        self.when = when
        self._acquire("make")

    def _acquire(self, when):
        if when == self.when and not self.lock.is_locked:
            self.lock.acquire()

    def begin(self):
        self._acquire("reset")

    def pay(self, action):
        self._acquire("step")
        return 1.0

    def close(self):
        self.lock.release()


class _Simulator:
    connected, time = False, 0


_SIMULATOR = _Simulator()


class Shared(Toy):
    """All copies in a process drive one simulator. Its episodes last 7 steps."""

    def __init__(self):
        _SIMULATOR.connected = True

    def begin(self):
        _SIMULATOR.time = 0

    def step(self, action):
        assert _SIMULATOR.connected
        _SIMULATOR.time += 1
        return np.float32([_SIMULATOR.time]), float(action), _SIMULATOR.time >= 7, False, {}

    def close(self):
        _SIMULATOR.connected = False


class Adjustable(Toy):
    factor = 1

    def pay(self, action):
        return PAY * self.factor


RULES, _TABLE = SimpleNamespace(pay=1), np.ones(1)


def bonus():
    return 1


class Configured(Toy):
    def pay(self, action, rules=RULES):
        return rules.pay * _TABLE[-1] * bonus()


class Random(Toy):
    def pay(self, action):
        return random() + rand()


class Traced(Toy):
    """Leaves its process's id in `pids`. A worker's copy goes wrong at its second step."""

    def __init__(self, trainer, fault=None):
        self.fault = fault if os.getpid() != trainer else None
        Path("pids").mkdir(exist_ok=True)
        Path("pids", str(os.getpid())).touch()

    def pay(self, action):
        if self.time == 1 and self.fault == "crash":
            os._exit(3)
        if self.time == 1 and self.fault == "hang":
            Path("hanging").touch()
            time.sleep(600)
        return 1.0
