"""Single runs of rlcli and of SB3, timed by the CPU, and kept once they are finished."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

from kept import Kept
from suite import Task, mean_return
from venvs import python_for

import rlcli
from rlcli.config.composer import Composer

SB3_SAC_STEPS = 4_000  # each takes 20 times as long as one of its PPO
SHARE = 1 / 5  # of SB3's time, which rlcli gets
MARGIN = 0.9  # of that, which its runs are sized to take
ATTEMPTS = 4
SHORT_RUN = "steps=500", "compile=true"
# Workers' time would not be counted, and the final policy is scored once the clock has stopped.
COMMON = (
    *("preset=general", "threads=1", "device=cpu", "env.vectorizer=sync"),
    *("eval.every=0", "eval.episodes=1", "eval.max_steps=1"),
)

Result = dict[str, Any]  # of one run: its return, steps, seconds and (seconds, return) curve


def call_sb3(function: str, **request: Any) -> Result:
    script = Path(__file__).with_name("untuned_sb3.py")
    command = [python_for("untuned"), script, function, json.dumps(request)]
    output = subprocess.check_output(command, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return json.loads(output.splitlines()[-1])


def peer_of(algo: str) -> str:
    return "dqn" if algo == "iqn" else algo


@cache
def warm_up(settings: tuple[str, ...]) -> None:
    """Fill the build cache, and import all that such a run imports."""
    with tempfile.TemporaryDirectory() as folder:
        rlcli.train(settings, SHORT_RUN, out=folder, quiet=True)


def train(settings: tuple[str, ...], steps: int, seed: int, episodes: int) -> Result:
    warm_up(settings)
    curve = []

    def record(event: rlcli.LogEvent) -> None:
        if event.episodes:
            curve.append((time.process_time() - start, event.metrics["train/return"]))

    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        run = rlcli.train(
            settings, steps=steps, seed=seed, out=folder, quiet=True, callbacks=[record]
        )
        seconds = time.process_time() - start
        return {
            "return": mean_return(run.make_env, rlcli.load(run).act, episodes)
            if episodes
            else None,
            "steps": run.result["steps"],
            "seconds": seconds,
            "backend": run.result["backend"],
            "hints": list(run.result["hints"]),
            "curve": curve,
        }


def steps_within(settings: tuple[str, ...], seconds: float) -> int:
    """How many steps fit the time, from ever longer runs. Schedules follow `steps`."""
    steps = 1000
    while True:
        run = train((*settings, "compile=true"), steps, seed=0, episodes=0)
        growth = MARGIN * seconds / run["seconds"]
        if growth < 1.5:
            return round(run["steps"] * growth)
        steps = round(run["steps"] * min(growth, 4))


def train_within(run_for: Callable[[int], Result], steps: int, seconds: float) -> Result:
    """Repeat a run that overran with fewer steps. If it still overruns, its seconds show that."""
    for _ in range(ATTEMPTS):
        run = run_for(steps)
        if run["seconds"] <= seconds:
            break
        steps = max(1, round(steps * MARGIN * seconds / run["seconds"]))
    return run


def build_seconds(settings: tuple[str, ...]) -> Result:
    """The CPU time of a short command and its children, with an empty build cache and again."""
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in "cold", "warm":
            command = [sys.executable, "-m", "rlcli", "train", *settings, *SHORT_RUN]
            variables = os.environ | {"RLCLI_CACHE_DIR": f"{folder}/cache"}
            before = sum(os.times()[2:4])
            subprocess.run([*command, f"out={folder}/{name}"], env=variables, check=True)
            seconds[name] = sum(os.times()[2:4]) - before
    return seconds


class Runs:
    def __init__(self, kept: Kept, seeds: Sequence[int], overrides: Sequence[str]) -> None:
        self.kept, self.seeds, self.overrides = kept, seeds, overrides

    def sb3(self, task: Task, algo: str, seed: int) -> Result:
        steps = SB3_SAC_STEPS if algo == "sac" else task.sb3_steps
        request = {"algo": peer_of(algo), "env": task.env, "seed": seed, "steps": steps}
        measure = partial(call_sb3, "train", **request, episodes=task.episodes)
        return self.kept.get(f"sb3_{peer_of(algo)}_{task.name}", request, measure)

    def race(self, task: Task, algo: str) -> dict[str, Any]:
        """SB3's runs, and rlcli's in a share of their time."""
        theirs = [self.sb3(task, algo, seed) for seed in self.seeds]
        recorded, settings = median(run["seconds"] for run in theirs), self.settings(algo, task.env)

        def plan() -> Result:
            # SB3 may have run on a busier machine, where even CPU time is longer.
            rate = call_sb3("speed", algo=peer_of(algo), env=task.env, seconds=2)["rate"]
            seconds = min(recorded, theirs[0]["steps"] / rate)
            return {"sb3_seconds": seconds, "steps": steps_within(settings, SHARE * seconds)}

        steps, seconds = map(
            self.get(settings, plan, recorded=recorded).get, ("steps", "sb3_seconds")
        )

        def ours(seed: int) -> Result:
            run_for = partial(train, settings, seed=seed, episodes=task.episodes)
            measure = partial(train_within, run_for, steps, SHARE * seconds)
            return self.get(settings, measure, seed=seed, seconds=seconds, episodes=task.episodes)

        return {"sb3_seconds": seconds, "sb3": theirs, "rlcli": list(map(ours, self.seeds))}

    def fixed(
        self, algo: str, env: str, steps: int, *more: str, time_sb3: bool = False
    ) -> list[Result]:
        """A run for each seed. `time_sb3` adds SB3's steps/s, taken just before each."""
        settings = self.settings(algo, env, *more)

        def measure(seed: int) -> Result:
            peer = {"algo": algo, "env": env, "seconds": 5, "normalize": False}
            speed = call_sb3("speed", **peer) if time_sb3 else {}
            return train(settings, steps, seed, episodes=20) | speed

        return [
            self.get(settings, partial(measure, seed), steps=steps, seed=seed, time_sb3=time_sb3)
            for seed in self.seeds
        ]

    def build(self, algo: str, env: str) -> Result:
        settings = self.settings(algo, env)
        return self.get(settings, partial(build_seconds, settings), build=True)

    def settings(self, algo: str, env: str, *more: str) -> tuple[str, ...]:
        return f"algo={algo}", f"env={env}", *COMMON, *self.overrides, *more

    def get(self, settings: tuple[str, ...], measure: Callable[[], Result], **key: Any) -> Result:
        config = Composer().job(list(settings)).config
        name = f"rlcli_{config['algo']['name']}_{config['env']['id'].rpartition(':')[2]}"
        return self.kept.get(name, [config, key], measure)
