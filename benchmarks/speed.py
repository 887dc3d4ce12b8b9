"""Steady-state env steps per second of rlcli and its peers, at equal settings.

Every trainer is started with one thread and with all of them, and warmed up. They then take turns
on the machine, and each is credited with the median of its faster thread count.
"""

import argparse
import itertools
import json
import math
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

from cases import CASES, Case
from venvs import python_for

Rates = dict[str, list[float]]


class Contender:
    def __init__(self, trainer: str, case_name: str, threads: int, stack: ExitStack) -> None:
        self.trainer, self.rates = trainer, []
        self._log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        script = Path(__file__).with_name("contender.py")
        command = [python_for(trainer), script, trainer, case_name, str(threads)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self._process = stack.enter_context(
            subprocess.Popen(command, text=True, cwd=folder, **pipes)
        )

    def answer(self) -> dict:
        if line := self._process.stdout.readline():
            return json.loads(line)
        self._log.seek(0)
        raise SystemExit(f"{self.trainer} failed:\n{self._log.read()}")

    def run(self, seconds: float) -> dict:
        print(seconds, file=self._process.stdin, flush=True)
        answer = self.answer()
        self.rates.append(answer["rate"])
        return answer


def race(name: str, trainers: list[str], repeats: int, seconds: float) -> Rates:
    with ExitStack() as stack:
        counts = sorted({1, len(os.sched_getaffinity(0))})
        field, parameters = [], []
        for trainer, threads in itertools.product(trainers, counts):
            # One at a time: thread pools that share cores slow each other a hundredfold.
            field.append(Contender(trainer, name, threads, stack))
            parameters.append(field[-1].answer()["parameters"])
        for _ in range(repeats):
            for contender in field:
                require_same_work(
                    contender.trainer, contender.run(seconds), CASES[name], parameters[0]
                )
    return {t: max((c.rates for c in field if c.trainer == t), key=median) for t in trainers}


def require_same_work(trainer: str, answer: dict, case: Case, parameters: int) -> None:
    expected = {
        "parameters": parameters,
        "batch_size": case.batch_size,
        "updates_per_step": case.updates_per_step,
    }
    for key, value in expected.items():
        if not math.isclose(answer[key], value):
            raise SystemExit(
                f"{trainer} did other work on {case}: {key} is {answer[key]}, not {value}"
            )


def cell(rates: list[float] | None) -> str:
    if not rates:
        return ""
    return f"{median(rates):,.0f} ±{(max(rates) - min(rates)) / 2 / median(rates):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="|".join(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least that a turn lasts")
    options = parser.parse_args()

    columns = ["rlcli", "rlcli-eager", "sb3", "sbx", "tianshou"]
    print(f"| case | {' | '.join(columns)} | ratio | target |\n{'|---' * (len(columns) + 3)}|")
    ratios: Rates = {}
    for name in options.cases:
        case = CASES[name]
        rates = race(name, ["rlcli", "rlcli-eager", *case.peers], options.repeats, options.seconds)
        for peer in case.peers:
            ratios.setdefault(peer, []).append(median(rates["rlcli"]) / median(rates[peer]))
        rival, target = case.target
        cells = " | ".join(cell(rates.get(column)) for column in columns)
        print(f"| {name} | {cells} | {ratios[rival][-1]:.2f}x {rival} | {target}x |", flush=True)
    print()
    for peer, values in ratios.items():
        print(f"Against {peer}: {geometric_mean(values):.2f}x, geometric mean of {len(values)}")


if __name__ == "__main__":
    main()
