"""rlcli beside Stable-Baselines3 and sb3-contrib, on sizes and envs that it was not tuned on."""

from statistics import geometric_mean
from typing import Any

import ours
import race
from cases import Case
from page import Command, Results, table
from race import OURS, Track, best, cell, ratio

EITHER = "sb3", "sb3-workers"  # where rlcli steps the envs in worker processes

CASES = {
    "ppo-1-env": Case("ppo", "Acrobot-v1", (64, 64), 64, 1024, 1, 512, 4),
    "ppo-16-envs": Case("ppo", "Hopper-v5", (64, 64), 256, 1024, 16, 64, 4, peers=EITHER),
    "ppo-256-envs": Case("ppo", "Pendulum-v1", (64, 64), 1024, 4096, 256, 16, 4),
    "sac-16-envs": Case("sac", "Swimmer-v5", (128, 128), 128, 1600, 16, peers=EITHER),
    "ppo-32-wide": Case("ppo", "MountainCar-v0", (32, 32), 128, 2048, 4, 128, 4),
    "ppo-256-wide": Case("ppo", "CartPole-v1", (256, 256), 64, 256, 4, 64, 10),
    "a2c-256-wide": Case("a2c", "CartPole-v1", (256, 256), 80, 800, 16, 5),
    "ppo-512-wide": Case("ppo", "Hopper-v5", (512, 512), 128, 512, 4, 128, 4),
    "ppo-1024-wide": Case("ppo", "Walker2d-v5", (1024, 1024), 256, 512, 4, 128, 2),
    "sac-32-wide": Case("sac", "MountainCarContinuous-v0", (32, 32), 64, 200),
    "sac-128-wide": Case("sac", "InvertedPendulum-v5", (128, 128), 256, 100),
    "td3-512-wide": Case("td3", "Hopper-v5", (512, 512), 100, 20),
    "sac-1024-wide": Case("sac", "Walker2d-v5", (1024, 1024), 128, 5),
    "ppo-dict": Case("ppo", "tasks:SplitHopper-v0", (64, 64), 128, 1024, 4, 256, 4, feature="Dict"),
    "ppo-masks": Case("ppo", "tasks:MaskedTaxi-v0", (64, 64), 256, 1024, 8, 64, 4, feature="masks"),
    "ppo-lstm": Case(
        "ppo", "Acrobot-v1", (64,), 128, 1024, 16, 16, 4, feature="LSTM", peers=EITHER
    ),
    "ppo-lstm-large": Case(
        "ppo", "Acrobot-v1", (64,), 512, 1024, 32, 32, 4, feature="LSTM", peers=EITHER
    ),
    "iqn-qrdqn": Case("iqn", "Acrobot-v1", (256, 256), 32, 200, same_networks=False),
    "iqn-256-wide": Case("iqn", "Acrobot-v1", (256, 256), 32, 200),
    "iqn-128-wide": Case("iqn", "CartPole-v1", (128, 128), 64, 250),
    "sac-prioritised": Case("sac", "Reacher-v5", (128, 128), 128, 100, feature="prioritised"),
}


def measure(case: Case, track: Track) -> dict[str, Any]:
    with ours.assembled(case, compile="auto", threads="auto") as setup:
        auto = ["rlcli" if setup.settled["compile"] else "rlcli-eager", setup.settled["threads"]]
    return {"auto": auto, "scores": track.race(case, OURS, auto[1])}


def contenders(name: str, result: dict[str, Any]) -> tuple[race.Score, ...]:
    """rlcli as `auto` sets it up, eager rlcli, and the peer."""
    scores = result["scores"]
    auto = next(s for s in scores if [s["trainer"], s["threads"]] == result["auto"])
    return auto, best(scores, "rlcli-eager"), best(scores, *CASES[name].peers)


def render(results: Results) -> str:
    rows, ratios = [], []
    for name, result in results.items():
        auto, eager, peer = contenders(name, result)
        sizes = " / ".join(dict.fromkeys(f"{score['parameters']:,}" for score in (auto, peer)))
        ratios.append((ratio(auto, peer), ratio(eager, peer)))
        leads = (f"{times:.2f}x" for times in ratios[-1])
        rows.append([name, CASES[name].settings, sizes, cell(auto), cell(peer), *leads])
    header = "case", "settings", "parameters", "rlcli", "SB3", "ratio", "eager ratio"
    default, eager = map(geometric_mean, zip(*ratios, strict=True))
    return f"{table(header, rows)}\nGeometric means: **{default:.1f}x**, and {eager:.2f}x eager.\n"


def main() -> None:
    command = Command("wide", __doc__, CASES)
    with Track(race.training_options(command, CASES, seconds=0.5)) as track:
        command.run(lambda name: measure(CASES[name], track), render)


if __name__ == "__main__":
    main()
