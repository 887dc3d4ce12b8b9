"""Using a trained policy: `policy.act` beside Stable-Baselines3's `predict`, and `rlcli.evaluate`
beside its `evaluate_policy`, with the same networks. Neither side's networks are trained.
"""

import tempfile
from dataclasses import replace
from typing import Any

import ours
import race
from cases import Case
from page import Command, Results, judged, table
from race import Score, Track, best, cell, ratio

import rlcli

BATCH = 64

# A policy needs a run to come from, and these make the shortest that both sides accept.
PPO = Case("ppo", "MountainCar-v0", (64, 64), 2, 0, rollout_steps=2)
POLICIES = {
    "ppo": PPO,
    "sac": Case("sac", "HalfCheetah-v5", (256, 256), 2, 0),
    "dict": replace(PPO, env="tasks:SplitHopper-v0", feature="Dict"),
    "cnn": replace(PPO, env="ALE/Pong-v5", hidden=()),
    "lstm": replace(PPO, hidden=(64,), feature="LSTM"),
}
CASES = {
    f"act-{name}-{rows}": replace(policy, task="act", num_envs=rows, unit=5 * rows)
    for name, policy in POLICIES.items()
    for rows in (1, BATCH)
} | {
    # In these envs, an untrained policy's episodes all last until the time limit.
    f"evaluate-{name}-{envs}": replace(
        POLICIES[name], task="evaluate", num_envs=envs, unit=episodes
    )
    for name, envs, episodes in (("ppo", 1, 10), ("ppo", 16, 96), ("sac", 1, 4), ("sac", 16, 16))
}


def measure(case: Case, track: Track) -> list[Score]:
    """The run is made here, since training tunes the allocator of the process that does it."""
    short = {"steps": 2, "env.num_envs": 1, "eval.episodes": 1, "compile": False}
    with tempfile.TemporaryDirectory() as folder:
        settings: dict[str, Any] = ours.settings(case) | short
        settings["eval.max_steps"] = "auto" if case.task == "evaluate" else 1
        rlcli.train(settings, threads=1, out=folder, quiet=True)
        return track.race(replace(case, run=folder), ["rlcli"])


def row(name: str, scores: list[Score]) -> list[str]:
    own, peer = best(scores, "rlcli"), best(scores, "sb3")
    times = ratio(own, peer)
    return [name, CASES[name].settings, cell(own), cell(peer), judged(f"{times:.2f}x", times >= 1)]


def render(results: Results) -> str:
    header = "case", "settings", "rlcli", "SB3", "ratio"
    return table(header, (row(*item) for item in results.items()))


def main() -> None:
    command = Command("inference", __doc__, CASES)
    race.add_options(command.parser, seconds=0.15)
    with Track(command.parse()) as track:
        command.run(lambda name: measure(CASES[name], track), render)


if __name__ == "__main__":
    main()
