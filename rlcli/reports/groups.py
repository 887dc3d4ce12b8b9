"""Sorting runs into groups that differ only by seed, and naming each by what sets it apart."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rlcli.reports.runs import Record, written

# These cannot change what is learned.
_BOOKKEEPING = (
    *("seed", "out", "trust", "checkpoint", "log"),
    *("eval.every", "eval.episodes", "eval.num_envs", "eval.video"),
)
# These often vary by accident, so they separate runs only where a seed would otherwise repeat.
_INCIDENTAL = ("compile", "env.vectorizer", "threads", "device", "name")

T = TypeVar("T")


@dataclass
class Cohort:
    settings: dict[str, Any]  # all that its runs were grouped by
    records: list[Record]


def partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def env_of(record: Record) -> str:
    trained, scored = record.settings["env.id"], record.settings.get("eval.env.id")
    return f"{trained}, evaluated on {scored}" if scored and scored != trained else str(trained)


def cohorts(records: Sequence[Record], ignore: Collection[str]) -> list[Cohort]:
    left_out = {*_BOOKKEEPING, *_INCIDENTAL, *ignore}
    keys = {key for record in records for key in record.settings}
    kept = sorted(key for key in keys if not any(is_under(key, other) for other in left_out))
    found = [
        Cohort({key: runs[0].settings[key] for key in kept if key in runs[0].settings}, runs)
        for runs in partition(records, lambda run: repr([_value(run.settings, k) for k in kept]))
    ]
    for key in _INCIDENTAL:
        if key not in ignore:
            found = [part for cohort in found for part in _split_if_seeds_repeat(cohort, key)]
    return found


def is_under(key: str, parent: str) -> bool:
    return f"{key}.".startswith(f"{parent}.")


def _value(settings: dict[str, Any], key: str) -> Any:
    """A setting in comparable form: 1.0 as 1, and an empty group of settings as None."""
    value = settings.get(key)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if value == {} else value


def _split_if_seeds_repeat(cohort: Cohort, key: str) -> list[Cohort]:
    parts = partition(cohort.records, lambda run: repr(run.settings.get(key)))
    if sum(len(by_seed(part)) for part in parts) == len(by_seed(cohort.records)):
        return [cohort]
    return [Cohort(cohort.settings | {key: part[0].settings.get(key)}, part) for part in parts]


def by_seed(records: Iterable[Record]) -> list[list[Record]]:
    return partition(records, lambda run: repr(run.settings["seed"]))


def differing(groups: Sequence[Cohort]) -> list[str]:
    keys = {key for group in groups for key in group.settings}
    return sorted(key for key in keys if len({repr(_value(g.settings, key)) for g in groups}) > 1)


def labels(groups: Sequence[Cohort]) -> list[str]:
    """Name each group. An algorithm or a preset stands for the settings that come with it."""
    named = {}
    for same_algo in partition(groups, lambda group: repr(group.settings.get("algo.name"))):
        presets = partition(same_algo, lambda group: repr(group.settings.get("preset")))
        for family in presets:
            keys = ["preset"] * (len(presets) > 1) + differing(family)
            columns = {k: _briefly([group.settings.get(k) for group in family]) for k in keys}
            for row, group in enumerate(family):
                words = [f"{key}={column[row]}" for key, column in columns.items()]
                named[id(group)] = " ".join([str(group.records[0].settings["algo.name"]), *words])
    return [named[id(group)] for group in groups]


def _briefly(values: Sequence[Any]) -> list[str]:
    """The values as text, with floats cut to four digits if that keeps them distinct."""
    exact = [written(value) for value in values]
    brief = [f"{value:.4g}" if isinstance(value, float) else written(value) for value in values]
    return brief if len(set(brief)) == len(set(exact)) else exact
