"""The returns of the presets and the defaults: trains, scores, and redraws docs/returns.md.

Finished runs are kept in outputs/returns, so the command can be stopped and started again. Rows
that are not named keep the scores that docs/returns.json holds for them.
"""

import argparse
import hashlib
import json
import math
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from page import fill, table

import rlcli
from rlcli.config.composer import Composer
from rlcli.store.files import write_json
from rlcli.store.folder import METRICS

ROOT = Path(__file__).resolve().parent.parent
KEPT, PAGE = ROOT / "outputs" / "returns", ROOT / "docs" / "returns.md"
FIRST_SEED = 3000  # the presets were tuned on seeds below 100
EPISODES = 100
CURVE_POINTS = 20

Score = dict[str, Any]  # of one seed: its return, its cost and its learning curve


@dataclass(frozen=True)
class Row:
    algo: str
    env: str
    head: str | None = None
    steps: int | None = None  # of a run with no preset
    seeds: int = 5

    @property
    def preset(self) -> bool:
        return self.steps is None

    @property
    def name(self) -> str:
        parts = self.algo, self.env, self.head, None if self.preset else "defaults"
        return "_".join(filter(None, parts))

    @property
    def label(self) -> str:
        return f"{self.algo}, {self.head}" if self.head else self.algo

    @property
    def overrides(self) -> list[str]:
        head = [f"head={self.head}"] if self.head else []
        defaults = [] if self.preset else ["preset=none", f"steps={self.steps}"]
        return [f"algo={self.algo}", f"env={self.env}", *head, *defaults]


ROWS = {
    row.name: row
    for row in (
        Row("sac", "Pendulum", seeds=10),
        Row("td3", "Pendulum"),
        Row("ddpg", "Pendulum"),
        Row("ppo", "Pendulum", head="gaussian"),
        Row("ppo", "Pendulum", head="squashed"),
        Row("ppo", "CartPole"),
        Row("a2c", "CartPole"),
        Row("iqn", "CartPole"),
        Row("ppo", "Acrobot"),
        Row("a2c", "Acrobot"),
        Row("iqn", "Acrobot"),
        Row("iqn", "MountainCar"),
        Row("sac", "MountainCarContinuous"),
        Row("ppo", "LunarLander"),
        Row("iqn", "LunarLander"),
        Row("sac", "LunarLanderContinuous"),
        Row("ppo", "HalfCheetah", seeds=3),
        Row("sac", "HalfCheetah", seeds=3),
        Row("ppo", "CartPole", steps=100_000, seeds=1),
        Row("a2c", "CartPole", steps=100_000),
        Row("iqn", "CartPole", steps=100_000),
        Row("ppo", "Acrobot", steps=100_000, seeds=1),
        Row("a2c", "Acrobot", steps=100_000),
        Row("sac", "Pendulum", steps=10_000, seeds=1),
        Row("td3", "Pendulum", steps=10_000, seeds=1),
    )
}


def score(row: Row, seed: int) -> Score:
    """Measure one seed, unless a run with the very same settings was kept."""
    overrides = [*row.overrides, f"seed={seed}", "threads=1", "device=cpu"]
    settings = json.dumps(Composer().job(overrides).config, sort_keys=True)
    path = KEPT / row.name / f"{seed}-{hashlib.sha256(settings.encode()).hexdigest()[:12]}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, measure(overrides, seed))
    return json.loads(path.read_text())


def measure(overrides: list[str], seed: int) -> Score:
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        # Evaluations during a run do not change what it learns, so they are left out.
        run = rlcli.train(overrides, "eval.every=0", "eval.episodes=1", out=folder, quiet=True)
        seconds = time.process_time() - start
        return {
            "seed": seed,
            "return": rlcli.evaluate(run, episodes=EPISODES, seed=seed)["return_mean"],
            "steps": run.result["steps"],
            "backend": run.result["backend"],
            "cpu_seconds": round(seconds, 1),
            "curve": learning_curve(run),
        }


def learning_curve(run: rlcli.Run) -> list[float]:
    """The mean return of training episodes in equal parts of the run; empty parts are filled in."""
    logs = map(json.loads, (run.path / METRICS).read_text().splitlines())
    steps, returns = np.transpose(
        [(x["step"], x["train/return"]) for x in logs if "train/return" in x]
    )
    parts = np.ceil(steps * CURVE_POINTS / run.result["steps"])
    filled = np.unique(parts)
    means = [returns[parts == part].mean() for part in filled]
    return np.interp(np.arange(1, CURVE_POINTS + 1), filled, means).round(1).tolist()


def summary(scores: list[Score]) -> dict[str, Any]:
    curves = np.array([each["curve"] for each in scores])
    return {
        "seeds": [each["seed"] for each in scores],
        "returns": [round(each["return"], 2) for each in scores],
        "steps": scores[0]["steps"],
        "backend": "/".join(sorted({each["backend"] for each in scores})),
        "cpu_seconds": median(each["cpu_seconds"] for each in scores),
        "curve": {f.__name__: f(curves, 0).round(1).tolist() for f in (np.min, np.median, np.max)},
    }


def render(rows: list[Row], results: dict[str, Any]) -> str:
    header = "env", "algo", "steps", "return", "worst", "best", "seeds", "CPU s"
    lines = []
    for row in rows:
        result = results[row.name]
        returns, seeds = result["returns"], result["seeds"]
        lines.append(
            [
                row.env,
                row.label,
                f"{result['steps']:,}",
                f"**{median(returns):.1f}**",
                f"{min(returns):.1f}",
                f"{max(returns):.1f}",
                f"{seeds[0]}-{seeds[-1]}" if len(seeds) > 1 else str(seeds[0]),
                f"{result['cpu_seconds']:.1f} ({result['backend']})",
            ]
        )
    return table(header, lines)


def picture(rows: list[Row], results: dict[str, Any]) -> Figure:
    envs = list(dict.fromkeys(row.env for row in rows))
    labels = list(dict.fromkeys(row.algo for row in rows))
    figure = Figure((13, 3 * math.ceil(len(envs) / 4)), layout="constrained")
    panels = {
        env: figure.add_subplot(math.ceil(len(envs) / 4), 4, number, title=env)
        for number, env in enumerate(envs, 1)
    }
    for row in rows:
        panel, result = panels[row.env], results[row.name]
        curve, colour = result["curve"], f"C{labels.index(row.algo)}"
        thousands = np.linspace(0, result["steps"] / 1000, CURVE_POINTS + 1)[1:]
        style = "--" if row.head == "squashed" else "-"
        panel.plot(thousands, curve["median"], style, color=colour, label=row.label)
        panel.fill_between(thousands, curve["min"], curve["max"], color=colour, alpha=0.15, lw=0)
        panel.legend(loc="lower right", frameon=False)
    figure.supxlabel("env steps (thousands)")
    figure.supylabel("return of training episodes")
    return figure


def publish(new: dict[str, Any]) -> None:
    stored = PAGE.with_suffix(".json")
    results = (json.loads(stored.read_text()) if stored.exists() else {}) | new
    rows = [row for row in ROWS.values() if row.name in results]
    lines = (f"{json.dumps(row.name)}: {json.dumps(results[row.name])}" for row in rows)
    stored.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    presets, defaults = ([row for row in rows if row.preset is kind] for kind in (True, False))
    fill(PAGE, "presets", render(presets, results))
    fill(PAGE, "defaults", render(defaults, results))
    if presets:
        picture(presets, results).savefig(PAGE.with_suffix(".png"), dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all of: {', '.join(ROWS)}")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}. The rows are {', '.join(ROWS)}.")
    for name in arguments.rows or ROWS:
        row, scores = ROWS[name], []
        for seed in range(arguments.first_seed, arguments.first_seed + row.seeds):
            scores.append(score(row, seed))
            print(f"{name}, seed {seed}: {scores[-1]['return']:.1f}", flush=True)
        publish({name: summary(scores)})


if __name__ == "__main__":
    main()
