"""Trainers take turns on the machine, and must all do the same work."""

import argparse
import itertools
import json
import math
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any, TypedDict

import ours
from cases import Case
from page import Command
from venvs import python_for

OURS = "rlcli", "rlcli-eager"
THREAD_COUNTS = sorted({1, len(os.sched_getaffinity(0))})


class Score(TypedDict):
    trainer: str
    threads: int
    rate: float  # the median turn's steps per second
    half_range: float  # of the turns, as a fraction of that
    parameters: int


class Contender:
    """A process that runs `contender.py`."""

    def __init__(self, trainer: str, threads: int, python: str, stack: ExitStack) -> None:
        self.trainer, self.threads = trainer, threads
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self._log = Path(folder, "log")
        script = Path(__file__).resolve().with_name("contender.py")
        with self._log.open("w") as log:
            self._process = stack.enter_context(
                subprocess.Popen(
                    [python, script, trainer, str(threads)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    cwd=folder,
                    env=os.environ | {"SB3_LOGDIR": folder},  # or each unit leaves a new folder
                )
            )
        self._answer()

    def ask(self, request: Any) -> Any:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        line, log = self._process.stdout.readline(), self._log.read_text()
        if not line or "Running eagerly" in log:
            raise SystemExit(f"{self.trainer} failed:\n{log}")
        return json.loads(line)


class Track(ExitStack):
    """Keeps each contender from case to case, since importing takes longer than most races."""

    def __init__(self, options: argparse.Namespace, python: str | None = None) -> None:
        """All contenders run on `python`, if it is given, and otherwise each in its own venv."""
        super().__init__()
        self._python = python
        self.repeats, self.seconds, self.threads = options.repeats, options.seconds, options.threads
        self._contenders: dict[tuple[str, int], Contender] = {}

    def race(self, case: Case, trainers: Sequence[str], *more_threads: int) -> list[Score]:
        """The score of each of `trainers` and of the case's peers, with each thread count."""
        thread_counts = sorted({*self.threads, *more_threads})
        entries = itertools.product([*trainers, *case.peers], thread_counts)
        field = {self._contender(*entry): [] for entry in entries}
        # One at a time: thread pools that share cores slow each other.
        sizes = [contender.ask(asdict(case))["parameters"] for contender in field]
        for _ in range(self.repeats):
            for contender, rates in field.items():
                answer = contender.ask(self.seconds)
                require_same_work(contender.trainer, answer, case, sizes[0])
                rates.append(answer["rate"])
        for contender in field:
            contender.ask(None)
        return [
            Score(
                trainer=contender.trainer,
                threads=contender.threads,
                rate=round(median(rates), 1),
                half_range=round((max(rates) - min(rates)) / 2 / median(rates), 3),
                parameters=size,
            )
            for (contender, rates), size in zip(field.items(), sizes, strict=True)
        ]

    def _contender(self, trainer: str, threads: int) -> Contender:
        if (trainer, threads) not in self._contenders:
            python = self._python or python_for(trainer)
            self._contenders[trainer, threads] = Contender(trainer, threads, python, self)
        return self._contenders[trainer, threads]


def add_options(parser: argparse.ArgumentParser, seconds: float) -> None:
    parser.add_argument("--repeats", type=int, default=3, help="turns for each contender")
    parser.add_argument("--seconds", type=float, default=seconds, help="the least a turn lasts")
    parser.add_argument(
        "--threads", type=int, nargs="+", default=THREAD_COUNTS, help="thread counts to try"
    )


def training_options(
    command: Command, cases: Mapping[str, Case], seconds: float
) -> argparse.Namespace:
    """Read the options of a race between trainers. With --build, compile its cases and exit."""
    add_options(command.parser, seconds)
    command.parser.add_argument("--build", action="store_true", help="only fill rlcli's cache")
    options = command.parse()
    if not options.build:
        return options
    for name, threads in itertools.product(options.cases, options.threads):
        print(f"{name}, threads={threads}", flush=True)
        with ours.assembled(cases[name], threads=threads, compile=True) as setup:
            setup.learner.backend.accelerate()
    raise SystemExit


def require_same_work(trainer: str, answer: dict[str, float], case: Case, parameters: int) -> None:
    expected = {
        "parameters": parameters if case.same_networks else min(parameters, answer["parameters"]),
        "batch_size": case.batch_size,
        "updates_per_step": case.updates_per_step,
    }
    for key, value in expected.items():
        if not math.isclose(answer[key], value):
            raise SystemExit(
                f"{trainer} did other work on {case}: {key} is {answer[key]}, not {value}"
            )


def best(scores: list[Score], *trainers: str) -> Score | None:
    own = (score for score in scores if score["trainer"] in trainers)
    return max(own, key=lambda score: score["rate"], default=None)


def cell(score: Score | None) -> str:
    return f"{score['rate']:,.0f} ±{score['half_range']:.0%}" if score else ""


def ratio(score: Score, other: Score) -> float:
    return score["rate"] / other["rate"]
