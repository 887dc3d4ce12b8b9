"""What falls due along a run: logs, evaluations, checkpoints, the progress bar and the end."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING

import msgspec

from rlcli.console import say
from rlcli.loop.display import Display
from rlcli.loop.learner import Learner
from rlcli.loop.logger import Action, Logger
from rlcli.loop.stop import StopRequest
from rlcli.loop.trend import Trend
from rlcli.settings.schema import Config

if TYPE_CHECKING:
    from rlcli.run.checkpointer import Checkpointer
    from rlcli.run.evaluation import Evaluation, Evaluator

_RECENT_EPISODES = 20
_TICK_SECONDS = 0.05


@dataclass
class Progress:
    """The events' own part of a checkpoint."""

    logged_at: int = 0
    evaluated_at: int = 0  # when an evaluation last fell due,
    scored_at: int = 0  # and when one was last logged
    train_seconds: float = 0.0
    logged_seconds: float = 0.0
    log_sizes: dict[str, int] = field(default_factory=dict)
    spent_seconds: float = 0.0  # of max_time, which counts evaluation too
    ended_by: str | None = None  # kept, so that a stop in the final evaluation cannot undo the end
    recent_returns: list[float] = field(default_factory=list)  # of the episodes logged last
    last_eval: dict[str, float] = field(default_factory=dict)
    trend: Trend = field(default_factory=Trend)
    hints_told: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.trend = msgspec.convert(self.trend, Trend)  # a checkpoint has it as plain data


class Events:
    def __init__(
        self,
        config: Config,
        learner: Learner,
        progress: Progress,
        logger: Logger,
        checkpointer: "Checkpointer",
        evaluator: "Evaluator",
    ) -> None:
        self.config, self.progress, self.stop = config, progress, StopRequest()
        self._source, self._budget = learner.source, learner.budget
        self._logger, self._checkpointer, self._evaluator = logger, checkpointer, evaluator
        self._display = Display(self._source.steps, self._budget)
        self._evaluation: Evaluation | None = None  # the latest
        self._log_every = config.log.interval(config.steps, config.env.num_envs)
        self._save_every, self._least_save_seconds = config.checkpoint.pace()
        self._saved_at, self._is_finishing = self._source.steps, False
        self._clock = self._saved_time = time.monotonic()
        self._started = self._clock - progress.spent_seconds
        self._next_step, self._next_tick = 0, 0.0

    def fire(self) -> bool:
        """Do what is due, and return whether the run has ended."""
        self.stop.check()
        if self._source.steps >= self._next_step:
            self._next_step = self._on_step(self._source.steps)
        if (now := time.monotonic()) >= self._next_tick:
            self._on_tick(now)
            self._next_tick = now + _TICK_SECONDS
        return self.progress.ended_by is not None

    def _on_step(self, steps: int) -> int:
        """Return the next step at which anything is due."""
        progress, budget, eval_every = self.progress, self._budget, self.config.eval_interval()
        if self.config.steps <= steps < budget:
            return budget  # the end of the last rollout does it all, so once is enough
        if steps >= _next(progress.logged_at, self._log_every):
            self._log()
        # At the budget, `finish` evaluates.
        if _next(progress.evaluated_at, eval_every) <= steps < budget and self._reaches_target():
            progress.ended_by = "target_return"
        may_save = time.monotonic() >= self._saved_time + self._least_save_seconds
        if steps >= budget:
            progress.ended_by = "steps"
        elif may_save and steps >= _next(self._saved_at, self._save_every):
            self.save()
        intervals = self._log_every, eval_every, self._save_every
        return int(min(budget, *(_next(steps, every) for every in intervals)))

    def _on_tick(self, now: float) -> None:
        max_time, checkpoint = self.config.max_time, self.config.checkpoint
        if now >= self._display.due:
            self._show()
        if max_time and now >= self._started + max_time:
            self.progress.ended_by = self.progress.ended_by or "max_time"
        elif checkpoint.every and now >= self._saved_time + 60 * checkpoint.minutes:
            self.save()

    def _reaches_target(self) -> bool:
        """Evaluate. If the env allows no second copy, the latest training episodes count."""
        evaluation = self._evaluate(self._evaluator.during_training)
        returns = evaluation.returns if evaluation else self._recent_returns()
        self.progress.evaluated_at, target = self._source.steps, self.config.target_return
        has_enough = len(returns) >= min(self.config.eval.episodes, _RECENT_EPISODES)
        return target is not None and has_enough and fmean(returns) >= target

    def finish(self) -> "Evaluation":
        """Log, save, close the envs, and return the final evaluation."""
        self._show()
        if self.progress.logged_at < self._source.steps:
            self._log()
        self.save()  # first, so that an env that fails in the evaluation cannot lose the run
        self._is_finishing = True
        self._source.close()  # a simulator may allow only one instance
        if self._evaluation is None or self.progress.scored_at < self._source.steps:
            self._evaluate(self._evaluator.after_training)
        assert self._evaluation is not None
        return self._evaluation

    def _log(self) -> None:
        steps, progress, seconds = self._source.steps, self.progress, self._seconds()
        rate = (steps - progress.logged_at) / max(seconds - progress.logged_seconds, 1e-9)
        progress.logged_at, progress.logged_seconds = steps, seconds
        progress.recent_returns = self._recent_returns()
        self._logger.log(seconds, rate, save=self.save)

    def _evaluate(self, play: Callable[[Action], "Evaluation | None"]) -> "Evaluation | None":
        self._checkpointer.require_finite()
        steps, seconds = self._source.steps, self._seconds()
        with self._evaluating():
            evaluation = play(self.stop.check)
        if evaluation is None:
            return None
        if self.progress.scored_at < steps:
            self._checkpointer.save_if_best(evaluation.return_mean)
            with self._evaluating():
                values = self._logger.review(evaluation)
            self._logger.write(seconds, values, evaluation.clip)
        if evaluation.caveat and self._evaluation is None:
            say(
                f"Evaluation: {evaluation.caveat} "
                "Set eval.max_steps or env.max_episode_steps to change that."
            )
        self._evaluation, self.progress.scored_at = evaluation, steps
        return evaluation

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Around the user's envs and callbacks, whose time here is not training time."""
        self._seconds()
        try:
            try:
                yield
            finally:
                self._clock = time.monotonic()
        except Exception:  # training's state is whole, so their failure need lose no steps
            self.save()
            raise

    def save(self) -> None:
        if self._is_finishing:  # the last checkpoint is written, and the envs are closed
            return
        self._seconds()
        self.progress.spent_seconds = time.monotonic() - self._started
        self.progress.log_sizes = self._logger.flush()
        self._checkpointer.save(asdict(self.progress))
        self._saved_at, self._saved_time = self._source.steps, time.monotonic()

    def close(self) -> None:
        self._display.close()

    def _seconds(self) -> float:
        """Bring the training time up to date, and return it."""
        now = time.monotonic()
        self.progress.train_seconds += now - self._clock
        self._clock = now
        return self.progress.train_seconds

    def _recent_returns(self) -> list[float]:
        unlogged = self._source.episodes.returns[-_RECENT_EPISODES:].tolist()
        return [*self.progress.recent_returns, *unlogged][-_RECENT_EPISODES:]

    def _show(self) -> None:
        returns = self._recent_returns()
        evaluated = self._evaluation.return_mean if self._evaluation else None
        self._display.show(self._source.steps, fmean(returns) if returns else None, evaluated)


def _next(step: int, every: int) -> float:
    """The first multiple of `every` after `step`. Zero means never."""
    return (step // every + 1) * every if every else float("inf")
