"""Sorting runs into groups that differ only by seed, and naming each by what sets it apart."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rlcli.reports.runs import Record, written
from rlcli.settings.added import ADDED

# These cannot change what is learned.
_BOOKKEEPING = (
    *("seed", "out", "trust", "checkpoint", "log"),
    *("eval.every", "eval.episodes", "eval.num_envs", "eval.video"),
)
# These often vary by accident, so they separate runs only where a seed would otherwise repeat.
_INCIDENTAL = ("compile", "env.vectorizer", "threads", "device", "name")


@dataclass
class Cohort:
    settings: dict[str, Any]  # those that its runs were grouped by
    records: list[Record]
    label: str = ""


def partition[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def env_of(record: Record) -> str:
    trained, scored = record.settings["env.id"], record.settings.get("eval.env.id")
    return f"{trained}, evaluated on {scored}" if scored and scored != trained else str(trained)


def cohorts(records: Sequence[Record], ignore: Collection[str]) -> list[Cohort]:
    """The labelled groups. Each keeps only the settings that differ among them."""
    for runs in partition(records, lambda run: str(run.settings.get("algo.name"))):
        known = {key: ADDED[key] for run in runs for key in run.settings.keys() & ADDED.keys()}
        for run in runs:
            run.settings = known | run.settings
    left_out = {*_BOOKKEEPING, *_INCIDENTAL, *ignore}
    keys = {key for record in records for key in record.settings}
    kept = sorted(key for key in keys if not any(is_under(key, other) for other in left_out))
    groups = [
        Cohort({key: runs[0].settings[key] for key in kept if key in runs[0].settings}, runs)
        for runs in partition(records, lambda run: tuple(_value(run, key) for key in kept))
    ]
    for key in _INCIDENTAL:
        if key not in ignore:
            groups = [part for group in groups for part in _split_if_seeds_repeat(group, key)]
    _label(groups)
    differing = _differing(groups)
    for group in groups:
        group.settings = {k: written(group.settings[k]) for k in differing if k in group.settings}
    return groups


def is_under(key: str, parent: str) -> bool:
    return f"{key}.".startswith(f"{parent}.")


def distinct(records: Iterable[Record]) -> list[Record]:
    """The furthest run of each seed: a repeat is no new evidence, yet would narrow intervals."""
    return [
        max(repeats, key=lambda r: (r.status == "finished", r.status != "failed", r.steps))
        for repeats in _by("seed", records)
    ]


def _value(owner: Record | Cohort, key: str) -> str:
    """A setting in comparable form: 1.0 as 1, and an empty group of settings as None."""
    value = owner.settings.get(key)
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(None if value == {} else value)


def _by(key: str, owners: Iterable[Any]) -> list[list[Any]]:
    return partition(owners, lambda owner: _value(owner, key))


def _split_if_seeds_repeat(group: Cohort, key: str) -> list[Cohort]:
    parts = _by(key, group.records)
    if sum(len(distinct(part)) for part in parts) == len(distinct(group.records)):
        return [group]
    return [Cohort(group.settings | {key: part[0].settings.get(key)}, part) for part in parts]


def _differing(groups: Sequence[Cohort]) -> list[str]:
    keys = {key for group in groups for key in group.settings}
    return sorted(key for key in keys if len(_by(key, groups)) > 1)


def _label(groups: Sequence[Cohort]) -> None:
    """Name each group. An algorithm or a preset stands for the settings that come with it."""
    for group in groups:
        group.label = str(group.records[0].settings["algo.name"])
    for same_algo in _by("algo.name", groups):
        for family in (presets := _by("preset", same_algo)):
            for key in ["preset"] * (len(presets) > 1) + _differing(family):
                values = _briefly([group.settings.get(key) for group in family])
                for group, value in zip(family, values, strict=True):
                    group.label += f" {key}={value}"


def _briefly(values: Sequence[Any]) -> list[str]:
    """The values as text, with floats cut to four digits if that keeps them distinct."""
    exact = [written(value) for value in values]
    brief = [f"{value:.4g}" if isinstance(value, float) else written(value) for value in values]
    return brief if len(set(brief)) == len(set(exact)) else exact
