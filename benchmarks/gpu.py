"""rlcli beside Stable-Baselines3 on one CUDA card, at the settings of LeanRL's scripts."""

import tempfile
from dataclasses import replace
from typing import Any

import race
import torch
from cases import Case
from page import Command, Results, judged, table
from race import Track, best, cell, ratio

import rlcli

TIMES_SB3 = 5
PONG_RETURN = 18  # of at most 21

# Each with its target on an H100, in steps per second: twice what LeanRL publishes.
CASES = {
    "sac-halfcheetah": (Case("sac", "HalfCheetah-v5", (256, 256), 256, 250), 1_450),
    "ppo-halfcheetah": (
        Case("ppo", "HalfCheetah-v5", (64, 64), 64, 2048, 1, 2048, 10, feature="normalised"),
        3_550,
    ),
    "ppo-breakout": (
        Case("ppo", "ALE/Breakout-v5", (), 256, 2048, 8, 128, 4, peers=("sb3", "sb3-workers")),
        13_600,
    ),
}


def measure(case: Case, track: Track, device: str) -> dict[str, Any]:
    card = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    return {"card": card, "scores": track.race(replace(case, device=device), ["rlcli"])}


def row(name: str, result: dict[str, Any]) -> list[str]:
    case, target = CASES[name]
    own, peer = best(result["scores"], "rlcli"), best(result["scores"], *case.peers)
    times = ratio(own, peer)
    speed, lead = judged(cell(own), own["rate"] >= target), f"{times:.1f}x"
    cells = speed, f"{target:,}", cell(peer), judged(lead, times >= TIMES_SB3), f"{TIMES_SB3}x"
    return [name, result["card"], *cells]


def render(results: Results) -> str:
    header = "case", "card", "rlcli", "target on an H100", "SB3", "ratio", "target"
    return table(header, (row(*item) for item in results.items()))


def learn_pong(device: str) -> None:
    """With the Atari preset, which ends at 10 million steps if the return is not reached."""
    with tempfile.TemporaryDirectory() as folder:
        run = rlcli.train(
            algo="ppo", env="ALE/Pong-v5", device=device, target_return=PONG_RETURN, out=folder
        )
    print(
        "Pong: a return of {return_mean:.1f} after {steps:,} steps "
        "and {train_seconds:.0f} s of training ({backend}).".format(**run.result)
    )
    if run.result["return_mean"] < PONG_RETURN:
        raise SystemExit(f"PPO did not reach a return of {PONG_RETURN}.")


def main() -> None:
    command = Command("gpu", __doc__, CASES)
    race.add_options(command.parser, seconds=2)
    command.parser.add_argument("--device", default="cuda", help="cpu only tries the command out")
    command.parser.add_argument("--pong", action="store_true", help="instead, learn Pong with PPO")
    options = command.parse()
    if options.device == "cpu":
        options.dry_run = True
    elif not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA card, and torch sees none here.")
    if options.pong:
        learn_pong(options.device)
        return
    with Track(options) as track:
        command.run(lambda name: measure(CASES[name][0], track, options.device), render)


if __name__ == "__main__":
    main()
