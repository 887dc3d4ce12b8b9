"""Steady-state env steps per second of rlcli and its peers, at equal settings.

Every trainer is started with one thread and with all of them, and warmed up. They then take turns
on the machine, and each is credited with the median of its faster thread count.
"""

import math
from statistics import geometric_mean
from typing import Any

import race
from cases import Case
from matplotlib.figure import Figure
from page import PAGE, Command, Results, table
from race import OURS, Track, best, cell, ratio

NAMES = {
    "rlcli": "rlcli",
    "rlcli-eager": "rlcli, eager",
    "sb3": "SB3",
    "sbx": "SBX",
    "tianshou": "Tianshou",
}
BOTH = "sbx", "sb3"

CASES = {
    "sac-pendulum": Case("sac", "Pendulum-v1", (64, 64), 100, 500, peers=BOTH),
    "sac-halfcheetah": Case("sac", "HalfCheetah-v5", (256, 256), 256, 50, peers=BOTH),
    "ppo-cartpole": Case("ppo", "CartPole-v1", (64, 64), 256, 2048, 8, 32, 20, peers=BOTH),
    "ppo-halfcheetah": Case("ppo", "HalfCheetah-v5", (64, 64), 64, 2048, 1, 2048, 10, peers=BOTH),
    "a2c-cartpole": Case("a2c", "CartPole-v1", (64, 64), 40, 4000, 8, 5),
    "td3-pendulum": Case("td3", "Pendulum-v1", (64, 64), 100, 500, peers=BOTH),
    "iqn-cartpole": Case("iqn", "CartPole-v1", (128, 128), 64, 250, peers=("tianshou",)),
    "ppo-pong": Case("ppo", "ALE/Pong-v5", (), 256, 1024, 8, 128, 4),
}


def lead(result: dict[str, Any], peer: str) -> float:
    return ratio(best(result["scores"], "rlcli"), best(result["scores"], peer))


def row(name: str, result: dict[str, Any]) -> list[str]:
    peer = CASES[name].peers[0]
    speeds = (cell(best(result["scores"], trainer)) for trainer in NAMES)
    return [name, *speeds, f"{lead(result, peer):.2f}x {NAMES[peer]}"]


def render(results: Results) -> str:
    means = []
    for peer in BOTH:
        if leads := [lead(r, peer) for name, r in results.items() if peer in CASES[name].peers]:
            means.append(f"**{geometric_mean(leads):.1f}x {NAMES[peer]}** over {len(leads)} cases")
    parts = [
        table(["case", *NAMES.values(), "ratio"], (row(*item) for item in results.items())),
        f"Geometric means: {', and '.join(means)}.\n",
        table(["case", "settings"], ([name, CASES[name].settings] for name in results)),
    ]
    return "\n".join(parts)


def picture(results: Results) -> Figure:
    """A panel for each case, since their speeds differ a hundredfold."""
    rows = math.ceil(len(results) / 4)
    figure = Figure((13, 2 * rows + 0.3), layout="constrained")
    colours = dict(zip(NAMES, ["#1f6fb4", "#9cc3e4", "#999", "#999", "#999"], strict=True))
    for number, (name, result) in enumerate(results.items(), 1):
        scores = list(filter(None, (best(result["scores"], trainer) for trainer in NAMES)))
        panel = figure.add_subplot(rows, 4, number, title=name)
        bars = panel.barh(
            [NAMES[score["trainer"]] for score in scores],
            [score["rate"] for score in scores],
            color=[colours[score["trainer"]] for score in scores],
        )
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set(xticks=[], xmargin=0.3, ylim=(3.5, -0.5))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("env steps per second")
    return figure


def main() -> None:
    command = Command("speed", __doc__, CASES)
    options = race.training_options(command, CASES, seconds=1)
    with Track(options) as track:
        results = command.run(lambda name: {"scores": track.race(CASES[name], OURS)}, render)
    if not options.dry_run:
        picture(results).savefig(PAGE.with_suffix(".png"), dpi=90)


if __name__ == "__main__":
    main()
