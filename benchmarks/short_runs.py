"""How near compile=auto comes to the better choice on short runs, timed whole with a warm cache."""

import contextlib
import tempfile
from statistics import median

from page import Command, Results, judged, table
from whole_command import RLCLI, output_of, seconds
from wide import AUTO_TARGET

CHOICES = "auto", "true", "false"
REPEATS = 5

CASES = {
    "ppo-cartpole": "algo=ppo env=CartPole",
    "a2c-cartpole": "algo=a2c env=CartPole",
    "a2c-acrobot": "algo=a2c env=Acrobot",
    # About the longest that stay eager.
    "ppo-brief": "algo=ppo env=CartPole steps=7000",
    "sac-brief": "algo=sac env=Pendulum steps=1300",
}


def measure(name: str) -> dict[str, float]:
    commands = {x: [*RLCLI, "train", *CASES[name].split(), f"compile={x}"] for x in CHOICES}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        output_of(commands["true"])  # fills the cache
        turns = [{x: seconds(commands[x]) for x in CHOICES} for _ in range(REPEATS)]
    return {x: median(turn[x] for turn in turns) for x in CHOICES}


def row(name: str, times: dict[str, float]) -> list[str]:
    share = min(times.values()) / times["auto"]
    figures = (f"{times[choice]:.2f}" for choice in CHOICES)
    return [name, f"`{CASES[name]}`", *figures, judged(f"{share:.0%}", share >= AUTO_TARGET)]


def render(results: Results) -> str:
    header = "case", "settings", *(f"{choice}, s" for choice in CHOICES), "share of the best"
    return table(header, (row(*item) for item in results.items()))


if __name__ == "__main__":
    command = Command("short-runs", __doc__, CASES)
    command.parse()
    command.run(measure, render)
