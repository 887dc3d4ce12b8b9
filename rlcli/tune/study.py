"""An Optuna study whose trials are run folders, so that a killed trial can be picked up again."""

import hashlib
import json
import math
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.exceptions import StorageInternalError
from optuna.pruners import MedianPruner, NopPruner
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from rlcli.config.space import Choice, Dimension, Space
from rlcli.config.writing import written
from rlcli.console import say
from rlcli.errors import RunError, UsageError

START = -1
_RANDOM_TRIALS = 8  # before the sampler follows the evidence
_UNPRUNED_TRIALS = 4  # that later ones are compared with
_HEARTBEAT_SECONDS, _LOST_SECONDS = 10, 120  # a trial that is silent for that long is run again
_OUTAGE_SECONDS = 600  # that a database server is waited for
_STORAGE_ERRORS = StorageInternalError, SQLAlchemyError
_STATES = {
    TrialState.COMPLETE: "finished",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
    TrialState.RUNNING: "running",
}


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=repr).encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Candidate:
    """A trial's settings, or with the number START, those that the search started from."""

    number: int
    values: dict[str, Any]
    score: float = math.nan  # its return in the search
    returns: list[float] = field(default_factory=list)  # on the fresh seeds that finished

    @property
    def name(self) -> str:
        return "starting settings" if self.number == START else f"trial {self.number}"

    @property
    def folder_name(self) -> str:
        """With its values in the name, no other database's trial is ever taken for this one."""
        return "start" if self.number == START else f"{self.number}-{digest(self.values)}"


def _reconnecting[T](method: Callable[..., T]) -> Callable[..., T]:
    """Repeat a method of `Study` until its database server answers."""

    @wraps(method)
    def repeated(self: "Study", *arguments: Any) -> T:
        for waited in range(_OUTAGE_SECONDS if self.is_on_server else 1):
            try:
                return method(self, *arguments)
            except _STORAGE_ERRORS as error:
                reason = _reason(error)
                if waited == 1:
                    say(f"Waiting for the study's storage: {reason}")
                time.sleep(1)
        raise RunError(f"The study's storage failed: {reason}\nThe same command continues it.")

    return repeated


def _reason(error: Exception) -> str:
    return str(error.__cause__ or error).splitlines()[0]


class Study:
    """Commands can share one, on any machine. It has the same `name` in every database.

    `code` is a digest of the user's modules. Each later version of them gets a study of its own.
    """

    def __init__(
        self, name: str, code: str, url: str | None, path: Path, space: Space, prune: bool
    ) -> None:
        self.path, self._space = path, space
        self._claims: dict[int, FileLock] = {}  # of this command's running trials, by number
        self._last_heartbeat = 0.0
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        warnings.filterwarnings("ignore", ".*(heartbeat|fail_stale)")  # meant for Study.optimize
        url = url or URL.create("sqlite", database=str(path / "study.db")).render_as_string()
        self.is_on_server = not url.startswith("sqlite")
        load = partial(optuna.create_study, direction="maximize", load_if_exists=True)
        try:
            with FileLock(path / ".lock"):  # two commands must not both lay out a new database
                self._storage = optuna.storages.RDBStorage(
                    url, {"pool_pre_ping": True}, heartbeat_interval=1, grace_period=_LOST_SECONDS
                )
                self._study = load(storage=self._storage, study_name=name)
                if "code" not in self._study.user_attrs:
                    self._study.set_user_attr("code", code)
                if self._study.user_attrs["code"] != code:
                    self._study = load(storage=self._storage, study_name=f"{name}_{code}")
                    self.path /= code
                    say(f"Your modules have changed, so their trials go in {self.path}")
                self._id = self._storage.get_study_id_from_name(self._study.study_name)
        except (*_STORAGE_ERRORS, ImportError, RuntimeError, ValueError) as error:
            raise UsageError(f"The study's storage cannot be opened: {_reason(error)}") from None
        self._study.pruner = MedianPruner(_UNPRUNED_TRIALS) if prune else NopPruner()
        self._failed_before = {trial.number for trial in self.trials(TrialState.FAIL)}

    @_reconnecting
    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        """Those in any of these `states`, less the failed ones that have been tried again."""
        trials = self._study.get_trials(deepcopy=False)
        retried = {trial.user_attrs.get("retries") for trial in trials}
        return [trial for trial in trials if trial.state in states and trial.number not in retried]

    def counts(self) -> dict[str, int]:
        return {name: len(self.trials(state)) for state, name in _STATES.items()}

    def best(self, count: int) -> list[Candidate]:
        ranked = sorted(self.trials(TrialState.COMPLETE), key=lambda trial: -trial.values[0])
        return [Candidate(t.number, self._values(t), t.values[0]) for t in ranked[:count]]

    def is_running(self) -> bool:
        """Whether any command has a trial that will end, or be freed when its heartbeat stops."""
        return any("heartbeat" in trial.user_attrs for trial in self.trials(TrialState.RUNNING))

    @_reconnecting
    def next_trial(self, budget: int, seed: int) -> Candidate | None:
        """Claim a trial that a stopped command left here, a new one, or one that failed earlier."""
        with FileLock(self.path / ".lock"):
            number = self._abandoned()
            if number is None and (number := self._ask(budget)) is None:
                return None
            (self.path / ".claims" / str(number)).mkdir(parents=True, exist_ok=True)
            self._storage.record_heartbeat(self._trial_id(number))
            # Seeded by the trial, or a command that is run again would repeat its first draws.
            seed = int(digest([seed, number]), 16)
            self._study.sampler = TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
            trial = Trial(self._study, self._trial_id(number))
            trial.set_user_attr("heartbeat", True)
            for key, dimension in self._space.items():
                _suggest(trial, key, dimension)
            self._claims[number] = self._claim(number).acquire().lock
            return Candidate(number, self._values(trial))

    @_reconnecting
    def heartbeat(self) -> None:
        if time.monotonic() > self._last_heartbeat + _HEARTBEAT_SECONDS:
            for number in self._claims:
                self._storage.record_heartbeat(self._trial_id(number))
            self._last_heartbeat = time.monotonic()

    @_reconnecting
    def should_prune(self, number: int, stage: int, mean_return: float) -> bool:
        stored = self._storage.get_trial(trial_id := self._trial_id(number))
        if stored.state.is_finished():  # it was given up for lost
            return True
        trial = Trial(self._study, trial_id)
        if stage not in stored.intermediate_values:  # a resumed trial may repeat a stage
            trial.report(mean_return, stage)
        if pruned := trial.should_prune():
            trial.set_user_attr("pruned", True)  # in case the command is killed before it ends
        return pruned

    @_reconnecting
    def tell(self, number: int, score: float | None) -> TrialState:
        """End a trial, and return how it ended. One with no score has failed."""
        with FileLock(self.path / ".lock"):
            stored = self._storage.get_trial(trial_id := self._trial_id(number))
            state = TrialState.PRUNED if "pruned" in stored.user_attrs else TrialState.COMPLETE
            state = TrialState.FAIL if score is None else state
            if not stored.state.is_finished():
                self._storage.set_trial_user_attr(trial_id, "told", True)
                self._study.tell(number, score if state == TrialState.COMPLETE else None, state)
            self._claims.pop(number).release()
        return state

    def _abandoned(self) -> int | None:
        """A claim ends with its process, so a running trial whose claim is free is dead."""
        for trial in self.trials(TrialState.RUNNING):
            claim = self._claim(trial.number)
            if Path(claim.lock_file).parent.exists():  # or else it is another machine's
                with suppress(Timeout), claim:
                    return trial.number
        return None

    def _ask(self, budget: int) -> int | None:
        """Retries come last, or settings that always fail would keep the study from going on."""
        if len(self.trials(*_STATES)) >= budget:
            self.heartbeat()
            optuna.storages.fail_stale_trials(self._study)
            for failed in self.trials(TrialState.FAIL):
                if failed.number in self._failed_before or "told" not in failed.user_attrs:
                    self._study.enqueue_trial(failed.params, {"retries": failed.number})
                    break
            else:
                return None
        return self._study.ask().number

    def _trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, number)

    def _claim(self, number: int) -> FileLock:
        return FileLock(self.path / ".claims" / str(number) / "lock", blocking=False)

    def _values(self, trial: Trial | FrozenTrial) -> dict[str, Any]:
        return {key: _decoded(each, trial.params[key]) for key, each in self._space.items()}


def _suggest(trial: Trial, key: str, dimension: Dimension) -> None:
    if isinstance(dimension, Choice):  # Optuna stores no lists, so it chooses among their texts
        trial.suggest_categorical(key, list(dict.fromkeys(map(written, dimension.values))))
    elif dimension.whole:
        trial.suggest_int(key, int(dimension.low), int(dimension.high), log=dimension.log)
    else:
        trial.suggest_float(key, dimension.low, dimension.high, log=dimension.log)


def _decoded(dimension: Dimension, param: Any) -> Any:
    if isinstance(dimension, Choice):
        return next(value for value in dimension.values if written(value) == param)
    if dimension.whole:
        return param
    # Four digits make a preset that can be read, and are more than a search can tell apart.
    return min(max(float(f"{param:.4g}"), dimension.low), dimension.high)
