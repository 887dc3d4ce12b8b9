"""Steady-state env steps per second of rlcli and its peers, at equal settings.

Every trainer is started with one thread and with all of them, and warmed up. They then take turns
on the machine, and each is credited with the median of its faster thread count.
"""

import math
from statistics import geometric_mean
from typing import Any

import floor
import race
from cases import Case
from matplotlib.figure import Figure
from page import PAGE, Command, Results, judged, table
from race import Track, best, cell, ratio

NAMES = {
    "rlcli": "rlcli",
    "rlcli-eager": "rlcli, eager",
    "sb3": "SB3",
    "sbx": "SBX",
    "tianshou": "Tianshou",
}
BOTH = "sbx", "sb3"

# Each with how many times as fast as its first peer rlcli should be.
CASES = {
    "sac-pendulum": (Case("sac", "Pendulum-v1", (64, 64), 100, 500, peers=BOTH), 3),
    "sac-halfcheetah": (Case("sac", "HalfCheetah-v5", (256, 256), 256, 50, peers=BOTH), 1.5),
    "ppo-cartpole": (Case("ppo", "CartPole-v1", (64, 64), 256, 2048, 8, 32, 20, peers=BOTH), 3),
    "ppo-halfcheetah": (
        Case("ppo", "HalfCheetah-v5", (64, 64), 64, 2048, 1, 2048, 10, peers=BOTH),
        4,
    ),
    "a2c-cartpole": (Case("a2c", "CartPole-v1", (64, 64), 40, 4000, 8, 5), 4),
    "td3-pendulum": (Case("td3", "Pendulum-v1", (64, 64), 100, 500, peers=BOTH), 3),
    "iqn-cartpole": (Case("iqn", "CartPole-v1", (128, 128), 64, 250, peers=("tianshou",)), 3),
    "ppo-pong": (Case("ppo", "ALE/Pong-v5", (), 256, 1024, 8, 128, 4), 1.5),
}


def measure(case: Case, track: Track, product_rate: float) -> dict[str, Any]:
    limits = {
        "gflops": round(product_rate / 1e9, 1),
        "mflop_per_step": round(floor.operations_per_step(case) / 1e6, 4),
        "env_microseconds": round(floor.env_seconds_per_step(case) * 1e6, 2),
    }
    return {"floor": limits, "scores": track.race(case, ["rlcli", "rlcli-eager"])}


def lead(result: dict[str, Any], peer: str) -> float:
    return ratio(best(result["scores"], "rlcli"), best(result["scores"], peer))


def speed_row(name: str, result: dict[str, Any]) -> list[str]:
    case, target = CASES[name]
    times = lead(result, case.peers[0])
    speeds = (cell(best(result["scores"], trainer)) for trainer in NAMES)
    verdict = judged(f"{times:.2f}x {NAMES[case.peers[0]]}", times >= target)
    return [name, *speeds, verdict, f"{target}x"]


def floor_row(name: str, result: dict[str, Any]) -> list[str]:
    gflops, mflop, env = map(result["floor"].get, ("gflops", "mflop_per_step", "env_microseconds"))
    least, taken = 1e3 * mflop / gflops + env, 1e6 / best(result["scores"], "rlcli")["rate"]
    figures = f"{mflop:,.2f}", f"{gflops:.0f}", *(f"{x:,.1f}" for x in (env, least, taken))
    return [name, *figures, f"{least / taken:.0%}"]


def render(results: Results) -> str:
    means = []
    for peer in BOTH:
        if leads := [lead(r, peer) for name, r in results.items() if peer in CASES[name][0].peers]:
            means.append(f"**{geometric_mean(leads):.1f}x {NAMES[peer]}** over {len(leads)} cases")
    header = "case", *NAMES.values(), "ratio", "target"
    parts = [
        table(header, (speed_row(*item) for item in results.items())),
        f"Geometric means: {', and '.join(means)}.\n",
        table(["case", "settings"], ([name, CASES[name][0].settings] for name in results)),
    ]
    if floors := [floor_row(name, r) for name, r in results.items() if "floor" in r]:
        header = "case", "MFLOP a step", "GFLOP/s", "env µs", "floor µs", "rlcli µs", "share"
        parts.append(table(header, floors))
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
    cases = {name: case for name, (case, _) in CASES.items()}
    options = race.training_options(command, cases, seconds=1)
    product_rate = floor.product_rate(options.threads)
    with Track(options) as track:
        results = command.run(lambda name: measure(cases[name], track, product_rate), render)
    if not options.dry_run:
        picture(results).savefig(PAGE.with_suffix(".png"), dpi=90)


if __name__ == "__main__":
    main()
