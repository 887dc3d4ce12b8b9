"""One trainer, in its own venv: `python contender.py TRAINER THREADS`. `race.py` drives it.

Each line of its input is JSON. A case makes it set up and warm up; a number then makes it work for
that many seconds; null ends the case. It answers each with a line of JSON, and then rests.
"""

import json
import os
import sys
import time
from functools import partial
from typing import Any

import ours
import peers
from cases import Case

TRAINERS = {
    "rlcli": ours.run,
    "rlcli-eager": partial(ours.run, compiled=False),
    "sb3": peers.run_sb3,
    "sb3-workers": partial(peers.run_sb3, workers=True),
    "sbx": peers.run_sbx,
    "rejax": peers.run_rejax,
    "rl-tools": peers.run_rl_tools,
    "rsl-rl": peers.run_rsl_rl,
    "skrl": peers.run_skrl,
    "tianshou": peers.run_tianshou,
}


class CaseOver(BaseException):
    """Not an Exception, which a trainer would answer by saving its run."""


class Driver:
    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever the libraries print is no answer

    def ask(self, answer: Any) -> Any:
        print(json.dumps(answer), file=self._answers, flush=True)
        return json.loads(sys.stdin.readline() or sys.exit())


class Clock:
    """A trainer calls this after each `unit` of steps, with its running totals."""

    def __init__(self, case: Case, driver: Driver) -> None:
        self.case, self.driver = case, driver
        self.start, self.deadline = (0.0, 0, 0), 0.0

    def __call__(self, steps: int, updates: int, parameters: int, batch_size: int) -> None:
        now = time.perf_counter()
        if now < self.deadline or not updates:
            return  # so warming up lasts until the first unit with updates is over
        then, steps_then, updates_then = self.start
        answer = {
            "rate": (steps - steps_then) / (now - then),
            "updates_per_step": (updates - updates_then) / (steps - steps_then),
            "parameters": parameters,
            "batch_size": batch_size,
        }
        if (seconds := self.driver.ask(answer)) is None:
            raise CaseOver
        self.start = time.perf_counter(), steps, updates
        self.deadline = self.start[0] + seconds


def main(trainer: str, threads: str) -> None:
    driver = Driver()
    while True:
        case = Case(**driver.ask("ready"))
        try:
            TRAINERS[trainer](case, int(threads), Clock(case, driver))
        except CaseOver:
            continue


if __name__ == "__main__":
    main(*sys.argv[1:])
