"""One seed, many independent random streams."""

import random
import zlib
from typing import Any

import numpy as np


def derive(seed: int, purpose: str, index: int = 0) -> int:
    """A seed for one purpose, unrelated to any other's. It fits the int32 that some envs take."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    return int(sequence.generate_state(1)[0] >> 1)


def seed_globals(seed: int) -> None:
    """Seed `random` and `np.random`, which many envs draw from instead of their own generator."""
    random.seed(seed)
    np.random.seed(seed)


def global_states() -> dict[str, Any]:
    version, words, spare = random.getstate()
    return {"python": (version, np.array(words), spare), "numpy": np.random.get_state(legacy=False)}


def set_global_states(states: dict[str, Any]) -> None:
    version, words, spare = states["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    np.random.set_state(states["numpy"])
