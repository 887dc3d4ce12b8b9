"""What logging, checkpoints and the progress bar cost, and whether a long run slows or grows."""

import gc
import os
import pty
import tempfile
import termios
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, Popen
from typing import Any
from unittest.mock import patch

import psutil
from page import Command, Results, table

import rlcli
from rlcli.config.composer import Composer
from rlcli.loop import trainer
from rlcli.loop.events import Events
from rlcli.run import train as training
from rlcli.run.checkpointer import Checkpointer

CASES = {
    "sac-pendulum": ["algo=sac", "env=Pendulum"],
    "ppo-cartpole": ["algo=ppo", "env=CartPole"],
    "a2c-cartpole": ["algo=a2c", "env=CartPole"],
    "a2c-64-envs": ["algo=a2c", "env=CartPole", "preset=none", "env.num_envs=64", "steps=1000000"],
}
TIMED = [
    ("run", rlcli, "train"),
    ("loop", trainer, "train"),
    ("logging", training, "open_writers"),
    ("logging", Events, "_log"),
    ("checkpoints", Events, "save"),
    ("checkpoints", Checkpointer, "save_if_best"),
    ("bar", Events, "_show"),
]
OVERHEADS = "logging", "checkpoints", "bar"
REPEATS = 5


@contextmanager
def terminal() -> Iterator[None]:
    """Make standard error a terminal that someone reads."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 100))
    reader = Popen(["cat"], stdin=screen, stdout=DEVNULL, stderr=DEVNULL)
    os.close(screen)
    with reader, open(device, "w") as stream, redirect_stderr(stream):
        yield


def train(*overrides: Any, **options: Any) -> None:
    Path("outputs").mkdir(exist_ok=True)  # on the disk that runs go to; /tmp may be memory
    with tempfile.TemporaryDirectory(dir="outputs") as folder, terminal():
        rlcli.train(*overrides, out=folder, **options)


def overhead_seconds(overrides: list[str]) -> Counter[str]:
    seconds: Counter[str] = Counter()

    def timed(name: str, method: Callable) -> Callable:
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments, **options)
            seconds[name] += time.perf_counter() - start
            return result

        return call

    with ExitStack() as stack:
        for name, owner, method in TIMED:
            stack.enter_context(patch.object(owner, method, timed(name, getattr(owner, method))))
        train(overrides)
    return seconds


def overheads(overrides: list[str]) -> dict[str, float]:
    """The median seconds of each, in runs that have a process of their own, as users' do."""
    train(overrides)  # so that the cache is warm
    as_a_command = partial(gc.set_threshold, 100_000)
    with ProcessPoolExecutor(1, max_tasks_per_child=1, initializer=as_a_command) as pool:
        runs = list(pool.map(overhead_seconds, [overrides] * REPEATS))
    return {name: round(median(run[name] for run in runs), 4) for name in runs[0]}


def long_run(overrides: list[str]) -> dict[str, float]:
    """Ten times the steps. A replay buffer is sized to be full half way."""
    config = Composer().job(overrides).config
    steps, process, marks = 10 * config["steps"], psutil.Process(), []

    def note(event: rlcli.LogEvent) -> None:
        if event.metrics["train/updates"]:
            marks.append((event.step, time.perf_counter(), process.memory_info().rss))

    replay = {"algo.buffer_size": steps // 2} if "buffer_size" in config["algo"] else {}
    train(overrides, replay, {"steps": steps, "eval.every": 0}, callbacks=[note])
    # Fifths rather than tenths, which are too short to even out the noise.
    part = len(marks) // 5
    first, last = (
        (end[0] - start[0]) / (end[1] - start[1])
        for start, end in ((marks[0], marks[part]), (marks[-1 - part], marks[-1]))
    )
    return {
        "steps": steps,
        "first_rate": round(first),
        "last_rate": round(last),
        "megabytes": round(marks[-1][2] / 1e6, 1),
        "growth": round((marks[-1][2] - marks[3 * part][2]) / 1e6, 1),
    }


def row(name: str, result: dict[str, float]) -> list[str]:
    total, run = sum(result[overhead] for overhead in OVERHEADS), result["run"]
    return [
        name,
        f"{run:.2f}",
        *(f"{result[overhead] / run:.1%}" for overhead in OVERHEADS),
        f"{total / run:.1%}",
        f"{total / result['loop']:.1%}",
        *(f"{result[key]:,}" for key in ("steps", "first_rate", "last_rate")),
        f"{result['megabytes']:,.0f} ({result['growth']:+.1f})",
    ]


def render(results: Results) -> str:
    overheads = "case", "run, s", *OVERHEADS, "together", "of the loop alone"
    long = "long run's steps", "steps/s at first", "at last", "MB at last (growth)"
    return table([*overheads, *long], (row(*item) for item in results.items()))


def main() -> None:
    command = Command("steadiness", __doc__, CASES)
    command.parse()
    command.run(lambda name: overheads(CASES[name]) | long_run(CASES[name]), render)


if __name__ == "__main__":
    main()
