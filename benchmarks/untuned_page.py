"""The tables and the chart of docs/untuned.md."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from page import fill, table
from scipy.stats import trim_mean
from untuned_runs import SHARE, peer_of

PAGE = Path(__file__).resolve().parents[1] / "docs" / "untuned.md"
COLOURS = {"rlcli": "#0b62d6", "sb3": "#e07b18"}

Row = dict[str, Any]


def figure(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1}f}"


def with_range(values: Sequence[float]) -> str:
    return f"{figure(median(values))} ({figure(min(values))} to {figure(max(values))})"


def by_algo(rows: list[Row]) -> dict[str, list[Row]]:
    algos = dict.fromkeys(row["algo"] for row in rows)
    return {algo: [row for row in rows if row["algo"] == algo] for algo in algos}


def normalised(row: Row, returns: Any) -> np.ndarray:
    return (np.array(returns) - row["random"]) / (row["reference"] - row["random"])


def overran(row: Row) -> np.ndarray:
    return np.array(row["rlcli"]["seconds"]) > SHARE * row["sb3_seconds"]


def scores(row: Row, trainer: str) -> np.ndarray:
    """Of each seed. A run that overran its time earns nothing."""
    score = normalised(row, row[trainer]["returns"])
    return np.where(overran(row), np.minimum(score, 0), score) if trainer == "rlcli" else score


def interquartile_mean(rows: list[Row], trainer: str) -> float:
    return trim_mean(np.concatenate([scores(row, trainer) for row in rows]), 0.25)


def compared(ours: float, theirs: float) -> list[str]:
    """Two scores, the higher in bold."""
    pair = round(ours, 2), round(theirs, 2)
    return [f"**{x:.2f}**" if x > min(pair) else f"{x:.2f}" for x in pair]


def hints_table(rows: list[Row]) -> str:
    """How many runs ended by naming a fault, by how well they had learned."""
    score = np.concatenate([normalised(row, row["rlcli"]["returns"]) for row in rows])
    told = np.array([bool({*hints} - {"still_rising"}) for row in rows for hints in row["hints"]])
    groups = {"0.5 or more": score >= 0.5, "0.1 to 0.5": (score >= 0.1) & (score < 0.5)}
    groups["under 0.1"] = score < 0.1
    lines = ([label, str(group.sum()), str(told[group].sum())] for label, group in groups.items())
    return table(["rlcli's score", "runs", "ended with a hint of a fault"], lines)


def render_suite(rows: list[Row]) -> str:
    means, details = [], []
    for algo, all_envs in by_algo(rows).items():
        tuning, held_out = ([r for r in all_envs if r["held_out"] is x] for x in (False, True))
        for label, group in ("tuning", tuning), ("held out", held_out), ("all", all_envs):
            if group:
                pair = compared(*(interquartile_mean(group, trainer) for trainer in COLOURS))
                means.append([algo, f"{label} ({len(group)})", *pair])
        for row in all_envs:
            ours, theirs, late = row["rlcli"], row["sb3"], overran(row).sum()
            details.append(
                [
                    algo,
                    row["env"] + " (held out)" * row["held_out"],
                    *compared(*(np.median(scores(row, trainer)) for trainer in COLOURS)),
                    *(with_range(side["returns"]) for side in (ours, theirs)),
                    f"{max(ours['seconds']):.1f}" + (f" ({late} overran)" if late else ""),
                    f"{row['sb3_seconds']:.1f}",
                    *(f"{median(side['steps']):,.0f}" for side in (ours, theirs)),
                ]
            )
    columns = [f"{who} {x}" for x in ("score", "return", "s", "steps") for who in ("rlcli", "SB3")]
    scales = {row["env"]: (figure(row["random"]), figure(row["reference"])) for row in rows}
    tables = (
        table(["algo", "envs", "rlcli, in a fifth of the time", "SB3"], means),
        table(["algo", "env", *columns], details),
        table(["env", "random", "reference"], ([env, *pair] for env, pair in scales.items())),
        hints_table(rows),
    )
    return "\n".join(["![Score against time, beside SB3](untuned.png)\n", *tables])


def render_build(rows: list[Row]) -> str:
    lines = ([row["algo"], row["env"], f"{row['cold'] - row['warm']:.0f}"] for row in rows)
    return table(["algo", "env", "CPU s that a first run adds"], lines)


def render_sac(rows: list[Row]) -> str:
    header = "env", "return", "RL Zoo", "CPU s", "SB3 steps/s", "sooner than SB3's 1M steps"
    lines = (
        [
            row["env"],
            with_range(row["returns"]),
            figure(row["zoo"]),
            figure(median(row["seconds"])),
            figure(row["sb3_rate"]),
            f"{1e6 / row['sb3_rate'] / median(row['seconds']):.1f}x",
        ]
        for row in rows
    )
    return table(header, lines)


def render_ppo(rows: list[Row]) -> str:
    ratios = [median(row["returns"]) / row["zoo"] for row in rows]
    lines = [
        [
            r["env"],
            with_range(r["returns"]),
            figure(r["zoo"]),
            f"{x:.2f}",
            figure(median(r["seconds"])),
        ]
        for r, x in zip(rows, ratios, strict=True)
    ]
    last = ["mean", "", "", f"**{mean(ratios):.2f}**", ""]
    return table(["env", "return", "RL Zoo", "ratio", "CPU s"], [*lines, last])


def render_units(rows: list[Row]) -> str:
    lines = (
        [row["algo"], row["env"], f"{row['steps']:,}", *map(with_range, row["returns"].values())]
        for row in rows
    )
    return table(["algo", "env", "steps", *rows[0]["returns"]], lines)


def render_ablation(rows: list[Row]) -> str:
    def cell(row: Row | None) -> str:
        return f"{with_range(row['returns'])}, {median(row['seconds']):.0f} s" if row else ""

    tables = []
    for algo, group in by_algo(rows).items():
        found = {(row["label"], row["env"]): row for row in group}
        labels, envs = (dict.fromkeys(names) for names in zip(*found, strict=True))
        steps = {row["env"]: row["steps"][0] for row in reversed(group)}
        lines = ([label, *(cell(found.get((label, env))) for env in envs)] for label in labels)
        tables.append(table([algo, *(f"{env}, {steps[env]:,} steps" for env in envs)], lines))
    return "\n".join(tables)


RENDERERS: dict[str, Callable[[list[Row]], str]] = {
    "suite": render_suite,
    "build": render_build,
    "sac": render_sac,
    "ppo": render_ppo,
    "units": render_units,
    "ablation": render_ablation,
}


def mean_curve(rows: list[Row], trainer: str) -> tuple[np.ndarray, np.ndarray]:
    """The interquartile mean of training scores, against time as a fraction of SB3's."""
    runs = [
        (1 if trainer == "sb3" else seconds / row["sb3_seconds"], normalised(row, curve))
        for row in rows
        for seconds, curve in zip(row[trainer]["seconds"], row[trainer]["curves"], strict=True)
    ]
    times = np.linspace(0, 1 if trainer == "sb3" else SHARE, 21)
    curves = [np.interp(times, np.linspace(0, end, len(curve)), curve) for end, curve in runs]
    return times, trim_mean(curves, 0.25)


def picture(rows: list[Row]) -> Figure:
    chart, groups = Figure((11, 3.7), layout="constrained"), by_algo(rows)
    panels = chart.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for panel, (algo, group) in zip(panels, groups.items(), strict=True):
        names = {"rlcli": f"rlcli {algo.upper()}", "sb3": f"SB3 {peer_of(algo).upper()}"}
        for trainer, colour in COLOURS.items():
            times, curve = mean_curve(group, trainer)
            final = times[-1], interquartile_mean(group, trainer)
            panel.plot(times, curve, color=colour, lw=2.2, label=names[trainer])
            panel.plot([times[-1]] * 2, [curve[-1], final[1]], ":", color=colour)
            panel.plot(*final, "o", color=colour)
            panel.annotate(
                f"{final[1]:.2f}", final, (7, -3), textcoords="offset points", color=colour
            )
        panel.set(title=f"{algo.upper()}, {len(group)} envs", xlim=(0, 1.14))
        panel.xaxis.set_major_formatter(PercentFormatter(1))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.25)
        panel.legend(loc="best", frameon=False)
    panels[0].set_ylabel("return (0 is random, 1 is the reference)")
    chart.supxlabel(
        "time on one core, as a share of SB3's run. "
        "Lines are training episodes, and dots are final policies.",
        fontsize="medium",
    )
    return chart


def publish(part: str, new: dict[str, Row], order: list[str]) -> None:
    stored = PAGE.with_suffix(".json")
    results = json.loads(stored.read_text()) if stored.exists() else {}
    merged = results.get(part, {}) | new
    results[part] = {name: merged[name] for name in order if name in merged}
    lines = (f"{json.dumps(name)}: {json.dumps(rows)}" for name, rows in results.items())
    stored.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    rows = list(results[part].values())
    fill(PAGE, part, RENDERERS[part](rows))
    if part == "suite":
        picture(rows).savefig(PAGE.with_suffix(".png"), dpi=110)
