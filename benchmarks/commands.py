"""Times `rlcli eval`, `export` and `report` as whole processes, on small and large inputs.

python benchmarks/commands.py [FOLDER]

The inputs are made in FOLDER, by default a temporary one, unless it already holds them.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

import rlcli

CASES = {
    "eval: 10 Pendulum episodes": "eval small episodes=10",
    "eval: 1,000 Pendulum episodes": "eval small episodes=1000",
    "eval: 10 Pendulum episodes and a video": "eval small episodes=10 video=true",
    "export: a 64x64 network": "export small",
    "export: Pong's CNN with 4 frames and an LSTM": "export large",
    "report: 10 runs of 100 log lines": "report 10x100",
    "report: 1,000 runs of 100 log lines": "report 1000x100",
    "report: 1,000 runs of 1,000 log lines": "report 1000x1000",
}
_SEEDS = 5


def make_inputs(folder: Path) -> None:
    """The cost of these commands depends on sizes alone, so nothing is trained for long."""
    quick = {"preset": "none", "compile": False, "eval.every": 0, "eval.episodes": 1}
    rlcli.train(quick, algo="ppo", env="Pendulum", steps=2048, out=folder / "small", quiet=True)
    brief = {"algo.rollout_steps": 16, "eval.max_steps": 5, "encoder": "lstm", "steps": 16}
    rlcli.train(quick, brief, algo="ppo", env="ALE/Pong-v5", out=folder / "large", quiet=True)
    for runs, lines in (10, 100), (1000, 100), (1000, 1000):
        make_sweep(folder / "small", folder / f"{runs}x{lines}", runs, lines)


def make_sweep(model: Path, sweep: Path, runs: int, lines: int) -> None:
    """Runs with the files and log keys of `model`, five seeds to a group, and made-up returns."""
    config = yaml.safe_load((model / "config.yaml").read_text())
    result = json.loads((model / "result.json").read_text())
    logged = max(map(json.loads, (model / "metrics.jsonl").read_text().splitlines()), key=len)
    own = ("step", "seconds", "train/return")
    rest = json.dumps({key: value for key, value in logged.items() if key not in own})[1:]
    rng = np.random.default_rng(0)
    for number in range(runs):
        (run := sweep / str(number)).mkdir(parents=True)
        config["seed"], config["algo"]["lr"] = number % _SEEDS, 1e-4 * (1 + number // _SEEDS)
        (run / "config.yaml").write_text(yaml.safe_dump(config))
        returns = rng.normal(1, 5, lines).cumsum()
        with (run / "metrics.jsonl").open("w") as file:
            for index, value in enumerate(returns, 1):
                start = f'{{"step": {1000 * index}, "seconds": {index}'
                print(f'{start}, "train/return": {value}, {rest}', file=file)
                if index % 25 == 0:
                    print(f'{start}, "eval/return": {value}}}', file=file)
        ended = {"steps": 1000 * lines, "return_mean": returns[-1]}
        (run / "result.json").write_text(json.dumps(result | ended))


def main(folder: Path) -> None:
    if not (folder / "small").exists():
        make_inputs(folder)
    print("| command | seconds |\n|---|---|")
    for name, words in CASES.items():
        started = time.perf_counter()
        command = [sys.executable, "-m", "rlcli", *words.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        print(f"| {name} | {time.perf_counter() - started:.1f} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
