"""Comparing the groups of one env. The classes here are what `rlcli report --json` prints."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from rlcli.reports.groups import Cohort, cohorts, distinct, env_of
from rlcli.reports.runs import VALUE, Record, Status
from rlcli.reports.statistics import AXES, Curve, Interval, curve, improvement, iqm, iqm_interval

EVAL_RETURN, TRAIN_RETURN = RETURNS = "eval/return", "train/return"
BASELINE_RETURN = "eval/baseline_return"
LEADERS = 10  # the groups that get curves and are compared in pairs
_SAME_BUDGET = 1.05  # equal budgets differ a little once rounded up to whole rollouts
_FEW_SEEDS = 5


@dataclass(frozen=True)
class RunRow:
    path: str
    status: Status
    seed: str | int | None
    steps: int
    final_return: float | None
    score: float | None  # None if the run does not count towards its group
    note: str

    @classmethod
    def of(cls, record: Record, score: float | None = None, note: str = "") -> "RunRow":
        seed = record.settings.get("seed")
        seed = seed if isinstance(seed, int | None) else str(seed)
        facts = record.status, seed, record.steps, record.final_return
        return cls(str(record.path), *facts, score, record.problem or note)


@dataclass
class Group:
    label: str
    settings: dict[str, str]  # those that differ among this env's groups
    runs: list[RunRow]
    scores: list[float]
    mean: float | None = None
    iqm: float | None = None
    iqm_ci95: Interval | None = None
    beats_first: float | None = None
    beats_first_ci95: Interval | None = None
    curves: Sequence[Curve] = ()

    @property
    def budget(self) -> tuple[int, int]:
        """The fewest and most steps of its finished runs, or of the others if none has finished."""
        steps = [run.steps for run in self.runs if run.status == "finished"]
        steps = steps or [run.steps for run in self.runs]
        return min(steps), max(steps)


@dataclass(frozen=True)
class Pair:
    """The probability that a run of `group` scores above a run of `other`."""

    group: str
    other: str
    probability: float
    ci95: Interval | None


@dataclass(frozen=True)
class Comparison:
    env: str
    metric: str
    step: int | None  # None if each run is scored at its own end
    unequal_budgets: bool
    warnings: list[str]
    groups: list[Group]  # highest IQM first
    pairs: list[Pair]
    baselines: dict[str, float]  # the mean return of each, over the runs that scored it


@dataclass(frozen=True)
class Report:
    envs: list[Comparison]
    ungrouped: list[RunRow]  # runs with no config to read

    @property
    def groups(self) -> list[tuple[Comparison, Group]]:
        return [(env, group) for env in self.envs for group in env.groups]

    @property
    def runs(self) -> list[RunRow]:
        return [run for _, group in self.groups for run in group.runs] + self.ungrouped


def compare(
    records: Sequence[Record], metric: str | None, wanted: int | str, ignore: Collection[str]
) -> Comparison:
    """`records` share an env. `metric` and `wanted` are the report's metric= and step=."""
    found = cohorts(records, ignore)
    basis = _basis([run for cohort in found for run in distinct(cohort.records)])
    ends = [run.steps for run in basis] or [0]
    unequal = max(ends) > _SAME_BUDGET * min(ends)
    step = wanted if isinstance(wanted, int) else None
    if wanted == "auto" and (unequal or any(run.status != "finished" for run in basis)):
        step = min(ends)
    # Evaluations, unless the training log gives more runs a score.
    coverage = {m: sum(_score(run, m, step) is not None for run in basis) for m in RETURNS}
    scored_by = metric or max(RETURNS, key=lambda name: coverage[name])

    ranked = [(_group(cohort, scored_by, step), cohort) for cohort in found]
    ranked.sort(key=lambda pair: np.inf if pair[0].iqm is None else -pair[0].iqm)
    for group, cohort in ranked[:LEADERS]:
        drawn = _basis(distinct(cohort.records))
        curves = (curve(drawn, m, axis) for m in ([metric] if metric else RETURNS) for axis in AXES)
        group.curves = [found for found in curves if found]
    groups = [group for group, _ in ranked]
    scored = [group for group in groups if group.scores]
    for group in scored[1:]:
        group.beats_first, group.beats_first_ci95 = improvement(group.scores, scored[0].scores)
    matches = permutations(scored[:LEADERS], 2)
    pairs = [Pair(a.label, b.label, *improvement(a.scores, b.scores)) for a, b in matches]

    warnings = list(_warnings(groups))
    if metric is None and scored_by == TRAIN_RETURN:
        warnings.insert(0, "Not every run was evaluated by then, so scores are training returns.")
    if unequal:
        where = "at their own ends" if step is None else f"at step {step:,}"
        budgets = f"{min(ends):,} to {max(ends):,} steps"
        warnings.insert(0, f"Budgets are unequal ({budgets}). Runs are compared {where}.")
    env, baselines = env_of(records[0]), _baselines(basis)
    return Comparison(env, scored_by, step, unequal, warnings, groups, pairs, baselines)


def _baselines(records: Sequence[Record]) -> dict[str, float]:
    returns: dict[str, list[float]] = {}
    for run in records:
        if (series := run.series.get(BASELINE_RETURN)) is not None:
            returns.setdefault(str(run.settings.get("baseline")), []).append(series[VALUE, -1])
    return {name: float(np.mean(values)) for name, values in returns.items()}


def _basis(records: Collection[Record]) -> list[Record]:
    """The finished runs or, while there are none, those under way."""
    finished = [run for run in records if run.status == "finished"]
    return finished or [run for run in records if run.status == "unfinished" and run.series]


def _score(record: Record, metric: str, step: int | None) -> float | None:
    if record.status == "failed" or (step is None and record.status != "finished"):
        return None
    if metric == EVAL_RETURN and record.final_return is not None and step in (None, record.steps):
        return record.final_return
    return record.score_at(metric, record.steps if step is None else step)


def _group(cohort: Cohort, metric: str, step: int | None) -> Group:
    counted, rows = set(distinct(cohort.records)), []
    for run in cohort.records:
        if run not in counted:
            rows.append(RunRow.of(run, note="repeats a seed"))
        elif (score := _score(run, metric, step)) is None:
            where = "its end" if step is None else f"step {step:,}"
            rows.append(RunRow.of(run, note=f"has no {metric} at {where}"))
        else:
            rows.append(RunRow.of(run, score))
    scores = [row.score for row in rows if row.score is not None]
    group = Group(cohort.label, cohort.settings, rows, scores)
    if scores:
        group.mean, group.iqm = float(np.mean(scores)), float(iqm(scores))
    if len(scores) > 1:
        group.iqm_ci95 = tuple(iqm_interval(scores).tolist())
    return group


def _warnings(groups: Sequence[Group]) -> Iterator[str]:
    left_out = Counter(run.status for group in groups for run in group.runs if run.score is None)
    if failed := left_out["failed"]:
        yield f"{failed} failed run(s) are not scored, which may flatter their groups."
    if others := left_out.total() - failed:
        yield f"{others} other run(s) are not scored; each is listed with the reason."
    if any(0 < len(group.scores) < _FEW_SEEDS for group in groups):
        yield f"With fewer than {_FEW_SEEDS} seeds in a group, its intervals are far too narrow."
