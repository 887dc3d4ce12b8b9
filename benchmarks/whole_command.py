"""Wall time of the main job, from typing the command to its end, beside RL Zoo and SBX."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import yaml
from page import Command, Results, table
from venvs import python_for

RLCLI = [sys.executable, "-m", "rlcli"]
MAIN_JOB = [*RLCLI, "train", "algo=sac", "env=Pendulum"]

SBX_JOB = """
import sbx
from stable_baselines3.common.env_util import make_vec_env
sbx.SAC(
    "MlpPolicy", make_vec_env("Pendulum-v1", {num_envs}), policy_kwargs=dict(net_arch={hidden}),
    learning_rate={lr}, gamma={gamma}, tau={tau}, batch_size={batch_size}, n_steps={n_step},
    ent_coef="auto_{temperature}", seed=0,
    learning_starts={warmup_steps}, policy_delay={policy_delay}, gradient_steps={updates},
).learn({steps})
"""
ZOO_SCORE = """
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
model = sb3.SAC.load("logs/sac/Pendulum-v1_1/Pendulum-v1.zip")
print(round(evaluate_policy(model, make_vec_env("Pendulum-v1", 10, seed=1), 100)[0], 1))
"""


def output_of(command: list) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def seconds(command: list, repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        output_of(command)
        times.append(time.perf_counter() - start)
    return round(median(times), 3)


def cold() -> dict[str, Any]:
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            times.append(seconds(["env", f"RLCLI_CACHE_DIR={cache}", *MAIN_JOB]))
    return {"seconds": round(median(times), 2)}


def warm() -> dict[str, Any]:
    output_of([*MAIN_JOB, "out=scored"])  # which also fills the cache
    scored = json.loads(output_of([*RLCLI, "eval", "scored", "episodes=100", "--json"]))
    return {"seconds": seconds(MAIN_JOB, 3), "return": round(scored["return_mean"], 1)}


def sbx() -> dict[str, Any]:
    config = yaml.safe_load(output_of([*MAIN_JOB, "--cfg", "job"]))
    algo, num_envs = config["algo"], config["env"]["num_envs"]
    updates = round(algo["updates_per_step"] * num_envs)
    script = SBX_JOB.format(**algo, steps=config["steps"], num_envs=num_envs, updates=updates)
    return {"seconds": seconds([python_for("sbx"), "-c", script], 2)}


def zoo() -> dict[str, Any]:
    python = python_for("sb3")
    took = seconds([python, "-m", "rl_zoo3.train", "--algo", "sac", "--env", "Pendulum-v1"])
    return {"seconds": took, "return": float(output_of([python, "-c", ZOO_SCORE]))}


CASES: dict[str, tuple[str, Callable[[], dict[str, Any]]]] = {
    "warm": ("rlcli, warm cache", warm),
    "cold": ("rlcli, first time on a machine", cold),
    "sbx": ("SBX with the preset's settings, but a constant learning rate", sbx),
    "zoo": ("RL Zoo", zoo),
}
PEERS = {"sbx": "SBX", "zoo": "RL Zoo"}


def row(name: str, results: Results) -> list[str]:
    result = results[name]
    figures = f"{result['seconds']:.2f}", f"{result['return']:.0f}" if "return" in result else ""
    peers = [] if name in PEERS else [peer for peer in PEERS if peer in results]
    leads = (f"{results[p]['seconds'] / result['seconds']:.1f}x {PEERS[p]}" for p in peers)
    return [name, CASES[name][0], *figures, ", ".join(leads)]


def render(results: Results) -> str:
    header = "case", "command", "seconds", "return", "speed-up"
    return table(header, (row(name, results) for name in results))


def measure(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        return CASES[name][1]()


if __name__ == "__main__":
    command = Command("whole-command", __doc__, CASES)
    command.parse()
    command.run(measure, render)
