"""Scores, counts and tables as people read them."""

from collections.abc import Mapping, Sequence
from typing import Any


def figure(value: float) -> str:
    """Three to six significant digits, in about nine characters at most, whatever the units."""
    for size, suffix in (1e12, "T"), (1e9, "G"), (1e6, "M"):
        if 0.9999995 * size <= abs(value) < 1e15:
            return f"{value / size:#.5g}{suffix}"
    if 10 <= abs(value) < 1e6:
        return f"{value:,.1f}" if abs(value) < 1e4 else f"{value:,.0f}"
    return f"{value:.3g}"


def against_baseline(score: Mapping[str, Any]) -> str:
    """The paired difference in a result or a score that has a baseline."""
    interval, difference = score["baseline_difference_ci95"], score["baseline_difference"]
    text = (
        f"Baseline {score['baseline']}: return {figure(score['baseline_return'])}. "
        f"Difference {'+' * (difference > 0)}{figure(difference)}"
    )
    if not interval:
        return f"{text}."
    low, high = interval
    verdict = "the policy is better" if low > 0 else "the policy is worse"
    verdict = "no clear difference" if low <= 0 <= high else verdict
    return f"{text} (95% interval {figure(low)} to {figure(high)}): {verdict}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def lined_up(rows: Sequence[Sequence[str]], figures: slice = slice(0)) -> list[str]:
    """A line for each row. The columns in `figures` are set to the right, and the others left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    right = range(len(widths))[figures]
    specs = [f"{'>' if column in right else '<'}{width}" for column, width in enumerate(widths)]
    return ["  ".join(map(format, row, specs)).rstrip() for row in rows]
