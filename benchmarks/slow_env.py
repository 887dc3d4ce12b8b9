"""What `algo.overlap` gains on an env that takes 2 ms a step, with the general presets."""

import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import gymnasium as gym
from page import Command, Results, table

import rlcli

STEP_SECONDS, TURNS = 0.002, 7
RUN = (
    "preset=general steps=700 algo.warmup_steps=100 log.every=200 compile=true "
    "eval.every=0 eval.episodes=1 eval.max_steps=1"
)


def wait() -> None:
    time.sleep(STEP_SECONDS)


def compute() -> None:
    end = time.thread_time() + STEP_SECONDS
    while time.thread_time() < end:
        sum(range(300))


CASES = {
    "sac-waits": ("sac", "Pendulum-v1", wait),
    "sac-computes": ("sac", "Pendulum-v1", compute),
    "iqn-computes": ("iqn", "CartPole-v1", compute),
}


class Slow(gym.Wrapper):
    def __init__(self, env: gym.Env, delay: Callable[[], None]) -> None:
        super().__init__(env)
        self.delay = delay

    def step(self, action: Any) -> tuple[Any, ...]:
        self.delay()
        return self.env.step(action)


def rate(name: str, overlap: bool) -> float:
    """Steps a second, from the first log to the last."""
    (algo, env, delay), logs = CASES[name], []
    with tempfile.TemporaryDirectory() as folder:
        rlcli.train(
            [f"algo={algo}", *RUN.split(), f"algo.overlap={overlap}"],
            env=lambda: Slow(gym.make(env), delay),
            out=folder,
            quiet=True,
            callbacks=[lambda event: logs.append((event.step, time.perf_counter()))],
        )
    return (logs[-1][0] - logs[0][0]) / (logs[-1][1] - logs[0][1])


def measure(name: str) -> list[list[float]]:
    return [[round(rate(name, overlap), 1) for overlap in (False, True)] for _ in range(TURNS)]


def row(name: str, turns: list[list[float]]) -> list[str]:
    gains = [overlapped / in_turn for in_turn, overlapped in turns]
    rates = (f"{median(side):.0f}" for side in zip(*turns, strict=True))
    return [name, *rates, f"{median(gains):.2f}x ({min(gains):.2f} to {max(gains):.2f})"]


def render(results: Results) -> str:
    header = "case", "steps/s, in turn", "overlapped", "gain"
    return table(header, (row(*item) for item in results.items()))


if __name__ == "__main__":
    command = Command("slow-env", __doc__, CASES)
    command.parse()
    command.run(measure, render)
