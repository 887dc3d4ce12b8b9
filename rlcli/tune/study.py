"""An Optuna study whose trials are run folders, so that a killed trial can be picked up again."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from rlcli.config.space import Choice, Dimension, Space
from rlcli.config.writing import written
from rlcli.errors import UsageError

_RANDOM_TRIALS = 8  # before the sampler follows the evidence
_UNPRUNED_TRIALS = 4  # that later ones are compared with


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=repr).encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Candidate:
    number: int
    values: dict[str, Any]

    @property
    def folder_name(self) -> str:
        """With its values in the name, no other database's trial is ever taken for this one."""
        return f"{self.number}-{digest(self.values)}"


class Study:
    """Safe to share between threads, processes and machines."""

    def __init__(
        self, name: str, url: str | None, path: Path, space: Space, seed: int, prune: bool
    ) -> None:
        self._path, self._space, self._seed = path, space, seed
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        own_file = URL.create("sqlite", database=str(path / "study.db")).render_as_string()
        pruners = optuna.pruners
        pruner = pruners.MedianPruner(_UNPRUNED_TRIALS) if prune else pruners.NopPruner()
        try:
            with FileLock(path / ".lock"):  # two commands must not both lay out a new database
                self._storage = optuna.storages.get_storage(url or own_file)
                self._study = optuna.create_study(
                    storage=self._storage,
                    study_name=name,
                    direction="maximize",
                    pruner=pruner,
                    load_if_exists=True,
                )
        except (SQLAlchemyError, ImportError, RuntimeError, ValueError) as error:
            reason = str(error.__cause__ or error).splitlines()[0]
            raise UsageError(f"The study's storage cannot be opened: {reason}") from None

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states or None)

    def counts(self) -> dict[str, int]:
        names = {"COMPLETE": "finished", "PRUNED": "pruned", "FAIL": "failed", "RUNNING": "running"}
        return {name: len(self.trials(TrialState[state])) for state, name in names.items()}

    def best(self, count: int) -> list[tuple[Candidate, float]]:
        scored = [(self._candidate(t), t.values[0]) for t in self.trials(TrialState.COMPLETE)]
        return sorted(scored, key=lambda pair: -pair[1])[:count]

    @contextmanager
    def next_trial(self, budget: int) -> Iterator[tuple[Trial, Candidate] | None]:
        """Hold a trial that a stopped command left here, or else a new one, within the `budget`."""
        with ExitStack() as stack:
            drawn = None
            with FileLock(self._path / ".lock"):
                if held := self._abandoned() or self._new(budget):
                    trial, claim = held
                    stack.callback(claim.release)
                    drawn = trial, self._draw(trial)
            yield drawn

    def _draw(self, trial: Trial) -> Candidate:
        # Seeded by the trial, or a command that is run again would repeat its first draws.
        seed = int(digest([self._seed, trial.number]), 16)
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        values = {key: _suggest(trial, key, each) for key, each in self._space.items()}
        return Candidate(trial.number, values)

    def tell(self, trial: Trial, score: float | None, pruned: bool) -> None:
        """A trial with no score has failed."""
        if pruned or score is None:
            self._study.tell(trial, state=TrialState.PRUNED if pruned else TrialState.FAIL)
        else:
            self._study.tell(trial, score)

    def _new(self, budget: int) -> tuple[Trial, FileLock] | None:
        if len(self.trials()) - len(self.trials(TrialState.WAITING)) >= budget:
            return None
        trial = self._study.ask()
        claim = self._claim(trial.number)
        claim.acquire()
        return trial, claim

    def _abandoned(self) -> tuple[Trial, FileLock] | None:
        """A claim ends with its process, so a running trial that has none is dead."""
        for frozen in self.trials(TrialState.RUNNING):
            claim = self._claim(frozen.number)
            if not Path(claim.lock_file).parent.exists():  # another machine's, in its own folder
                continue
            try:
                claim.acquire()
            except Timeout:
                continue
            study_id = self._storage.get_study_id_from_name(self._study.study_name)
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(
                study_id, frozen.number
            )
            if self._storage.get_trial(trial_id).state == TrialState.RUNNING:
                return Trial(self._study, trial_id), claim
            claim.release()
        return None

    def _claim(self, number: int) -> FileLock:
        return FileLock(self._path / ".claims" / str(number) / "lock", blocking=False)

    def _candidate(self, trial: FrozenTrial) -> Candidate:
        values = {key: _decoded(each, trial.params[key]) for key, each in self._space.items()}
        return Candidate(trial.number, values)


def _suggest(trial: Trial, key: str, dimension: Dimension) -> Any:
    if isinstance(dimension, Choice):
        return _decoded(dimension, trial.suggest_categorical(key, list(_encoded(dimension))))
    if dimension.whole:
        return trial.suggest_int(key, int(dimension.low), int(dimension.high), log=dimension.log)
    return _decoded(
        dimension, trial.suggest_float(key, dimension.low, dimension.high, log=dimension.log)
    )


def _encoded(choice: Choice) -> Mapping[str, Any]:
    """Optuna stores no lists, so it chooses among the values as they are written."""
    return {written(value): value for value in choice.values}


def _decoded(dimension: Dimension, param: Any) -> Any:
    if isinstance(dimension, Choice):
        return _encoded(dimension)[param]
    if dimension.whole:
        return param
    # Four digits make a preset that can be read, and are more than a search can tell apart.
    return min(max(float(f"{param:.4g}"), dimension.low), dimension.high)
