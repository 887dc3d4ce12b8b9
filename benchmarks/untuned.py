"""The general presets, with no tuning: trains, scores, and redraws docs/untuned.md.

Finished runs are kept, so the command can be stopped and started again, or run twice at once. Rows
that are not named keep the figures that docs/untuned.json holds for them.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from filelock import FileLock
from kept import Kept
from suite import TASKS, Task, anchors
from untuned_page import RENDERERS, Row, publish
from untuned_runs import Result, Runs

SEEDS = 3000, 3001, 3002  # the presets were tuned on others
CURVE_POINTS = 20

# RL Zoo's published returns, from its benchmark.md.
ZOO_SAC = {"Hopper": 2326, "Walker2d": 3863, "HalfCheetah": 9535, "Ant": 4616, "Humanoid": 6232}
ZOO_PPO = {"Hopper": 2410, "Walker2d": 3479, "HalfCheetah": 5819, "Ant": 1327}

UNITS = {  # algo: env, steps
    **dict.fromkeys(("ppo", "a2c"), ("CartPole-v1", 40_000)),
    **dict.fromkeys(("dqn", "iqn"), ("CartPole-v1", 15_000)),
    **dict.fromkeys(("sac", "tqc", "td3", "ddpg"), ("Pendulum-v1", 6_000)),
}
REWARD_FACTORS = 0.0001, 10_000.0

ABLATION: list[tuple[str, str, list[str], list[str], int]] = [
    # algo, label, overrides, envs, steps
    *(
        ("sac", label, overrides, ["Hopper-v5", "suite:CartpoleSwingup-v0"], 30_000)
        for label, overrides in {
            "as it is": [],
            "a squared-error critic": ["algo.critic_bins=null"],
            "no unit weights": ["algo.unit_weights=false"],
            "no layer norm": ["algo.layer_norm=false"],
            "1-step returns": ["algo.n_step=1"],
            "no held noise": ["algo.noise_hold=1"],
            "a residual block": ["algo.residual=true", "algo.critic_hidden=[128,256]"],
        }.items()
    ),
    ("iqn", "as it is", [], ["suite:MinBreakout-v0"], 30_000),
    ("iqn", "shifted images", ["algo.image_shift=1"], ["suite:MinBreakout-v0"], 30_000),
]


def summary(runs: list[Result]) -> dict[str, list[Any]]:
    return {
        "returns": [round(run["return"], 2) for run in runs],
        "steps": [run["steps"] for run in runs],
        "seconds": [run["seconds"] for run in runs],
    }


def learning_curve(run: Result, random: float) -> list[float]:
    """The mean training return in equal parts of the run's time. It starts at the random return."""
    seconds, returns = np.transpose([(0, random), *run["curve"]])
    parts = np.ceil(seconds * CURVE_POINTS / run["seconds"])
    filled = np.unique(parts)
    means = [returns[parts == part].mean() for part in filled]
    return np.interp(np.arange(CURVE_POINTS + 1), filled, means).round(2).tolist()


def suite_row(runs: Runs, algo: str, task: Task) -> Row:
    race, scale = runs.race(task, algo), anchors(task)
    race["hints"] = [run["hints"] for run in race["rlcli"]]
    for trainer in "sb3", "rlcli":
        curves = [learning_curve(run, scale["random"]) for run in race[trainer]]
        race[trainer] = summary(race[trainer]) | {"curves": curves}
    return {"algo": algo, "env": task.name, "held_out": task.held_out, **scale, **race}


def sac_row(runs: Runs, env: str) -> Row:
    results = runs.fixed("sac", f"{env}-v5", 300_000, time_sb3=True)
    rate = median(run["rate"] for run in results)
    return {"env": env, "zoo": ZOO_SAC[env], "sb3_rate": rate, **summary(results)}


def ppo_row(runs: Runs, env: str) -> Row:
    return {"env": env, "zoo": ZOO_PPO[env], **summary(runs.fixed("ppo", f"{env}-v5", 1_000_000))}


def units_row(runs: Runs, algo: str) -> Row:
    env, steps = UNITS[algo]
    returns = {"plain": summary(runs.fixed(algo, env, steps))["returns"]}
    for factor in REWARD_FACTORS:
        wrapper = f"env.wrappers=[{{_target_:suite.OtherUnits,reward_factor:{factor}}}]"
        changed = runs.fixed(algo, env, steps, wrapper)
        returns[f"rewards x {factor:,g}"] = [round(run["return"] / factor, 2) for run in changed]
    return {"algo": algo, "env": env, "steps": steps, "returns": returns}


def ablation_row(runs: Runs, algo: str, label: str, more: list[str], env: str, steps: int) -> Row:
    results = runs.fixed(algo, env, steps, *more)
    return {"algo": algo, "label": label, "env": env.removeprefix("suite:"), **summary(results)}


def build_row(runs: Runs, algo: str, env: str) -> Row:
    return {"algo": algo, "env": env, **runs.build(algo, env)}


def parts(runs: Runs) -> dict[str, dict[str, Callable[[], Any]]]:
    """What measures each row, by part and by name."""
    pairs = [(algo, task) for task in TASKS.values() for algo in task.algos]
    builds = {"ppo": "LunarLander-v3", "sac": "Pendulum-v1", "iqn": "LunarLander-v3"}
    return {
        "sb3": {
            f"{algo} {task.name} {seed}": partial(runs.sb3, task, algo, seed)
            for seed in runs.seeds
            for algo, task in pairs
        },
        "suite": {f"{a} {task.name}": partial(suite_row, runs, a, task) for a, task in pairs},
        "build": {f"{a} {env}": partial(build_row, runs, a, env) for a, env in builds.items()},
        "sac": {f"sac {env}": partial(sac_row, runs, env) for env in ZOO_SAC},
        "ppo": {f"ppo {env}": partial(ppo_row, runs, env) for env in ZOO_PPO},
        "units": {algo: partial(units_row, runs, algo) for algo in UNITS},
        "ablation": {
            f"{algo} {env} {label}": partial(ablation_row, runs, algo, label, more, env, steps)
            for algo, label, more, envs, steps in ABLATION
            for env in envs
        },
    }


def main() -> None:
    names = ["sb3", *RENDERERS]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=names, help=f"by default all of: {', '.join(names)}")
    add(
        "--only", nargs="+", default=[""], metavar="TEXT", help="rows whose names hold any of these"
    )
    add("--keep", type=Path, default=Path(__file__).resolve().parents[1] / "outputs" / "untuned")
    add("--seeds", nargs="+", type=int, default=SEEDS, help="others leave docs/ as it is")
    add(
        "--set", nargs="+", default=[], metavar="KEY=VALUE", help="for rlcli; leaves docs/ as it is"
    )
    add("--dry-run", action="store_true", help="leave docs/ as it is")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in names]:
        parser.error(f"there is no part {unknown[0]}. The parts are {', '.join(names)}.")
    is_trial = options.dry_run or options.set or tuple(options.seeds) != SEEDS

    kept = Kept(options.keep)
    everything = parts(Runs(kept, options.seeds, options.set))
    for part in options.parts:
        jobs = {n: job for n, job in everything[part].items() if any(t in n for t in options.only)}
        rows = dict(zip(jobs, kept.share(list(jobs.values())), strict=True))
        if not rows:
            print(f"{part}: no row is chosen. It has: {', '.join(everything[part]) or 'none'}.")
        elif part in RENDERERS:
            print(RENDERERS[part](list(rows.values())), flush=True)
            if not is_trial:
                with FileLock(options.keep / "page.lock"):
                    publish(part, rows, order=list(everything[part]))


if __name__ == "__main__":
    main()
