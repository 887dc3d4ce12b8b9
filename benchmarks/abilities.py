"""Shows that memory and pixels are learned from, and measures the replay buffer's memory.

python benchmarks/abilities.py [NAME ...]   # by default all of them; a few minutes in all
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from gymnasium.spaces import Box, Discrete

import rlcli
from rlcli.buffers.replay import Replay

Result = dict[str, Any]


class HiddenVelocities(gym.ObservationWrapper):
    """CartPole's place and angle alone."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = Box(-np.inf, np.inf, (2,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


class Catch(gym.Env):
    """Move a paddle under a falling ball, seen as 40x40 colour pixels. Catching pays 1, else -1."""

    CELLS, SCALE = 8, 5
    observation_space = Box(0, 255, (CELLS * SCALE, CELLS * SCALE, 3), np.uint8)
    action_space = Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Result]:
        super().reset(seed=seed)
        self.row, (self.column, self.paddle) = 0, self.np_random.integers(self.CELLS, size=2)
        return self._picture(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Result]:
        self.paddle = min(max(self.paddle + action, 0), self.CELLS - 1)
        self.row += 1
        landed, caught = self.row == self.CELLS - 1, self.paddle == self.column
        return self._picture(), landed * (2.0 * caught - 1), landed, False, {"is_success": caught}

    def _picture(self) -> np.ndarray:
        cells = np.zeros((self.CELLS, self.CELLS, 3), np.uint8)
        cells[self.row, self.column, 0] = cells[-1, self.paddle, 1] = 255
        return cells.repeat(self.SCALE, 0).repeat(self.SCALE, 1)


def blind_cartpole() -> gym.Env:
    return HiddenVelocities(gym.make("CartPole-v1"))


def train(settings: str, **more: Any) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        words = f"preset=none threads=1 eval.every=0 checkpoint.every=0 {settings}".split()
        result = rlcli.train(words, out=Path(folder, "run"), quiet=True, **more).result
    return {key: result[key] for key in ("steps", "backend", "return_mean", "info")}


BLIND = (
    "algo=ppo steps=150_000 env.num_envs=16 env.normalize_obs=true env.normalize_reward=true "
    "algo.hidden=[64] algo.rollout_steps=64 algo.batch_size=256 algo.epochs=8 algo.lr=2e-3 "
    "algo.lr_schedule=linear algo.gamma=0.98 eval.episodes=100 eval.num_envs=100"
)
MEMORY = "encoder=gru encoder.memory_size=32 algo.sequence_length=8 compile=true"
PIXELS = "encoder.cnn_features=128 env.num_envs=16 eval.episodes=200 compile=false"


def replay_memory(settings: str, steps: int) -> Result:
    """Fill a buffer with no updates, and see how the process grows over the last 80% of that."""
    sizes, policies = {}, []

    def note(event: rlcli.LogEvent) -> None:
        sizes[event.step] = psutil.Process().memory_info().rss
        policies.append(event.policy)

    filling = f"steps={steps} algo.warmup_steps={steps} log.every={steps // 5}"
    quick = "checkpoint.replay=false compile=false eval.episodes=1 eval.max_steps=1"
    train(f"{settings} {filling} {quick} algo.buffer_size=1_000_000", callbacks=[note])
    first, last = min(sizes), max(sizes)
    per_step = (sizes[last] - sizes[first]) / (last - first)
    whole = sizes[last] + per_step * (1_000_000 - last)
    spaces = policies[0].spaces
    action = np.zeros((1, spaces.action_size), np.float32) if spaces.action_size else np.int16([0])
    replay = Replay(spaces, action, size=10)
    # Each frame once, the action, a float32 reward and the flag for an episode's end.
    raw = sum(frame.nbytes for frame in spaces.frames(1).values()) + action.nbytes + 4 + 1
    slot = replay.columns.nbytes // replay.capacity
    return {
        "bytes_per_slot": slot,
        "times_raw": round(slot / raw, 2),
        "growth_per_step": round(per_step),
        "process_gb_at_1M": round(whole / 1e9, 2),
    }


SHOWS: dict[str, Callable[[], Result]] = {
    "blind_cartpole_gru": lambda: train(f"{BLIND} {MEMORY}", env=blind_cartpole),
    "blind_cartpole_no_memory": lambda: train(f"{BLIND} compile=false", env=blind_cartpole),
    "taxi_iqn_lstm": lambda: train(
        "algo=iqn env=Taxi steps=2000 encoder=lstm encoder.memory_size=16 algo.hidden=[16] "
        "algo.sequence_length=4 algo.burn_in=2 compile=true"
    ),
    "catch_ppo": lambda: train(
        f"algo=ppo steps=40_000 {PIXELS} algo.hidden=[] algo.rollout_steps=32 algo.epochs=4 "
        "algo.batch_size=128 algo.lr=1e-3 algo.entropy_weight=0.01",
        env=Catch,
    ),
    "catch_iqn": lambda: train(
        f"algo=iqn steps=24_000 {PIXELS} algo.hidden=[] algo.updates_per_step=0.125 algo.lr=1e-3 "
        "algo.batch_size=32 algo.gamma=0.9 algo.tau=0.05",
        env=Catch,
    ),
    "replay_pong": lambda: replay_memory(
        "algo=iqn env=ALE/Pong-v5 env.num_envs=8 encoder.cnn_features=32 algo.hidden=[]", 40_000
    ),
    "replay_flat": lambda: replay_memory(
        "algo=sac env=HalfCheetah env.num_envs=50 env.vectorizer=envpool algo.hidden=[8]", 750_000
    ),
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - SHOWS.keys():
        sys.exit(f"{', '.join(unknown)}: the names are {', '.join(SHOWS)}")
    for name in sys.argv[1:] or SHOWS:
        print(name, json.dumps(SHOWS[name]()), flush=True)
