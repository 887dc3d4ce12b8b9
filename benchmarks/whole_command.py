"""Wall time of the main job, from typing the command to its end, beside RL Zoo and SBX."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import yaml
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


def output_of(command: list, check: bool = True) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=check).stdout


def seconds(command: list, repeats: int = 1, check: bool = True) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        output_of(command, check)
        times.append(time.perf_counter() - start)
    return median(times)


def cold_seconds() -> float:
    os.environ["RLCLI_CACHE_DIR"] = tempfile.mkdtemp(dir=Path.cwd())
    return seconds(MAIN_JOB)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    peers = python_for("sb3")
    cold = median(cold_seconds() for _ in range(3))
    warm = seconds(MAIN_JOB, 3)
    print(f"rlcli: {cold:.1f} s with a cold cache, {warm:.1f} s with a warm one")
    print(
        output_of([*RLCLI, "eval", max(Path("outputs").iterdir()), "episodes=100"]),
        end="",
        flush=True,
    )

    torch_import = seconds([sys.executable, "-c", "import torch"], 3)
    quick = {
        "--help": [*RLCLI, "--help"],
        "--cfg job": [*MAIN_JOB, "--cfg", "job"],
        "a mistyped key": [*MAIN_JOB, "algo.lrr=1"],
    }
    for name, command in quick.items():
        took = seconds(command, 3, check=False)
        print(f"{name}: {took:.2f} s, {took / torch_import:.0%} of importing torch (target: 50%)")

    config = yaml.safe_load(output_of(quick["--cfg job"]))
    algo, num_envs = config["algo"], config["env"]["num_envs"]
    updates = round(algo["updates_per_step"] * num_envs)
    script = SBX_JOB.format(**algo, steps=config["steps"], num_envs=num_envs, updates=updates)
    sbx = seconds([peers, "-c", script], 2)
    print(
        f"SBX with the same settings: {sbx:.1f} s, {sbx / warm:.1f}x warm (target: 2.5x)",
        flush=True,
    )

    zoo = seconds([peers, "-m", "rl_zoo3.train", "--algo", "sac", "--env", "Pendulum-v1"])
    print(f"RL Zoo: {zoo:.1f} s, return {output_of([peers, '-c', ZOO_SCORE]).strip()}")
    print(f"  {zoo / warm:.1f}x warm (target: 30x), {zoo / cold:.1f}x cold (target: 10x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
