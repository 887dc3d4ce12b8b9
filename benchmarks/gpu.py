"""rlcli beside Stable-Baselines3 on one GPU, at the settings of LeanRL's scripts."""

import sys
import tempfile
from dataclasses import replace
from typing import Any

import race
import torch
from cases import Case
from page import Command, Results, table
from race import Track, best, cell, ratio

import rlcli

PONG_RETURN = 18  # of at most 21

CASES = {
    "sac-halfcheetah": Case("sac", "HalfCheetah-v5", (256, 256), 256, 250),
    "ppo-halfcheetah": Case(
        "ppo", "HalfCheetah-v5", (64, 64), 64, 2048, 1, 2048, 10, feature="normalised"
    ),
    "ppo-breakout": Case(
        "ppo", "ALE/Breakout-v5", (), 256, 2048, 8, 128, 4, peers=("sb3", "sb3-workers")
    ),
}


def measure(case: Case, track: Track, device: str) -> dict[str, Any]:
    gpu = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    return {"gpu": gpu, "scores": track.race(replace(case, device=device), ["rlcli"])}


def row(name: str, result: dict[str, Any]) -> list[str]:
    own, peer = best(result["scores"], "rlcli"), best(result["scores"], *CASES[name].peers)
    return [name, result["gpu"], cell(own), cell(peer), f"{ratio(own, peer):.1f}x"]


def render(results: Results) -> str:
    return table(["case", "GPU", "rlcli", "SB3", "ratio"], (row(*item) for item in results.items()))


def learn_pong(device: str) -> None:
    """With the Atari preset, which ends at 10 million steps if the return is not reached."""
    with tempfile.TemporaryDirectory() as folder:
        run = rlcli.train(
            algo="ppo",
            env="ALE/Pong-v5",
            preset="ppo_Atari",
            device=device,
            target_return=PONG_RETURN,
            out=folder,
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
        raise SystemExit("This benchmark needs a GPU, and torch sees none here.")
    if options.pong:
        learn_pong(options.device)
        return
    with Track(options, sys.executable) as track:  # so that both have the same build of torch
        command.run(lambda name: measure(CASES[name], track, options.device), render)


if __name__ == "__main__":
    main()
