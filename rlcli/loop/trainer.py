"""The training loop, and the events that fall due along it."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import torch

from rlcli.console import say
from rlcli.engine.optimizer import Optimizer
from rlcli.engine.rng import fork_rng
from rlcli.envs.maker import EnvMaker
from rlcli.errors import RunError
from rlcli.loop.display import Display
from rlcli.loop.episodes import Episode, summarize
from rlcli.loop.learner import Learner
from rlcli.loop.stop import SafeToStop, StopRequest
from rlcli.policy import Policy
from rlcli.run.checkpointer import Saver
from rlcli.run.evaluation import Evaluation, evaluate
from rlcli.run.video import clip_summary
from rlcli.settings.schema import Config
from rlcli.store.metrics import Metrics

_RECENT_EPISODES = 20
_TICK_SECONDS = 0.05


@dataclass
class LogEvent:
    """What a callback is told each time that the run logs."""

    step: int
    metrics: dict[str, float]
    episodes: list[Episode]  # those that ended since the last call
    policy: Policy
    stop: Callable[[], None]  # ends the run as finished


Callback = Callable[[LogEvent], Mapping[str, float] | None]


@dataclass
class Progress:
    """The trainer's own part of a checkpoint."""

    logged_at: int = 0
    evaluated_at: int = 0
    train_seconds: float = 0.0
    logged_seconds: float = 0.0
    log_sizes: dict[str, int] = field(default_factory=dict)
    spent_seconds: float = 0.0  # of max_time, which counts evaluation too
    ended_by: str | None = None  # kept, so that a stop in the final evaluation cannot undo the end


class Trainer:
    def __init__(
        self,
        config: Config,
        learner: Learner,
        progress: Progress,
        metrics: Metrics,
        saver: Saver,
        eval_maker: EnvMaker,
        callbacks: Sequence[Callback],
    ) -> None:
        self.config, self.learner, self.progress = config, learner, progress
        self.metrics, self.saver = metrics, saver
        self.eval_maker, self.callbacks = eval_maker, callbacks
        self.collector, self.agent = learner.collector, learner.collector.agent
        self._stop = StopRequest()
        self._recent: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._evaluation: Evaluation | None = None  # of the present weights, if there is one
        self._log_every = config.log.interval(config.steps, config.env.num_envs)
        self._save_every, self._least_save_seconds = config.checkpoint.pace()
        self._saved_at = self.collector.steps
        self._clock = self._saved_time = time.monotonic()
        self._started = self._clock - progress.spent_seconds

    def run(self) -> Evaluation:
        """Train to the end and return the final evaluation. On a signal, save and raise."""
        display = Display(self.collector.steps, self.learner.budget)
        with self._stop.listening():
            try:
                self._loop(display)
                self._show(display)
                evaluation = self._finish()
            except SafeToStop:
                self._save()  # and `listening` raises the signal
            finally:
                display.close()
        return evaluation

    def _loop(self, display: Display) -> None:
        collector, learner, stop = self.collector, self.learner, self._stop
        next_event, next_tick = 0, 0.0
        while True:
            learner.learn(stop)
            stop.honour()
            if collector.steps >= next_event:
                next_event = self._fire_events()
            if (now := time.monotonic()) >= next_tick:
                self._watch_clock(now, display)
                next_tick = now + _TICK_SECONDS
            if self.progress.ended_by:
                return
            collector.step(learner)

    def _fire_events(self) -> int:
        """Do what is due at this step, and return the next step at which anything is."""
        steps, config, progress = self.collector.steps, self.config, self.progress
        budget = self.learner.budget
        if config.steps <= steps < budget:
            return budget  # the end of the last rollout does it all, so once is enough
        if steps >= _next(progress.logged_at, self._log_every):
            self._log()
        if steps >= _next(progress.evaluated_at, config.eval.every):
            score = self._evaluate().return_mean
            if config.target_return is not None and score >= config.target_return:
                progress.ended_by = "target_return"
        is_rested = time.monotonic() >= self._saved_time + self._least_save_seconds
        if steps >= budget:
            progress.ended_by = "steps"
        elif is_rested and steps >= _next(self._saved_at, self._save_every):
            self._save()
        intervals = self._log_every, config.eval.every, self._save_every
        return int(min(budget, *(_next(steps, every) for every in intervals)))

    def _watch_clock(self, now: float, display: Display) -> None:
        max_time, checkpoint = self.config.max_time, self.config.checkpoint
        if now >= display.due:
            self._show(display)
        if max_time and now >= self._started + max_time:
            self.progress.ended_by = self.progress.ended_by or "max_time"
        elif checkpoint.every and now >= self._saved_time + 60 * checkpoint.minutes:
            self._save()

    def _finish(self) -> Evaluation:
        steps = self.collector.steps
        if self.progress.logged_at < steps:
            self._log()
        self._save()  # before the evaluation, so that an env that fails there cannot lose the run
        if self._evaluation is not None and self.progress.evaluated_at == steps:
            return self._evaluation
        return self._evaluate(record=self.progress.evaluated_at < steps)

    def _log(self) -> None:
        steps, progress, seconds = self.collector.steps, self.progress, self._seconds()
        episodes, self.collector.episodes = self.collector.episodes, []
        self._recent.extend(episode.total_reward for episode in episodes)
        optimizer = next(m for m in self.agent.children() if isinstance(m, Optimizer))
        rate = (steps - progress.logged_at) / max(seconds - progress.logged_seconds, 1e-9)
        values = summarize(episodes, "train/") | self.learner.take_metrics() | self._diagnostics()
        values |= {"train/lr": optimizer.lr.current, "train/updates": self.learner.updates}
        values["time/steps_per_second"] = rate
        progress.logged_at, progress.logged_seconds = steps, seconds
        try:
            for callback in self.callbacks:
                event = LogEvent(steps, dict(values), episodes, Policy(self.agent), self._end)
                with fork_rng(self.agent.device):
                    values |= _own_metrics(callback(event))
        except Exception:  # training's state is whole, so a callback's failure need lose no steps
            self.metrics.scalars(steps, seconds, values)
            self._save()
            raise
        self.metrics.scalars(steps, seconds, values)

    def _end(self) -> None:
        self.progress.ended_by = "callback"

    def _diagnostics(self) -> dict[str, float]:
        # Forked, so that log.every cannot change training.
        with fork_rng(self.collector.device), torch.no_grad(), self.agent.inferring():
            tensors = self.agent.diagnostics(*self.learner.recent_inputs())
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        return {
            f"head/{name}_{statistic}": float(getattr(array, statistic)())
            for name, array in arrays.items()
            for statistic in ("mean", "std", "min", "max")
        }

    def _evaluate(self, record: bool = True) -> Evaluation:
        self.saver.require_finite()
        steps, seconds = self.collector.steps, self._seconds()
        players = self.agent, self.eval_maker, self.config.eval, self.config.seed
        try:
            with self._off_the_clock():
                evaluation = evaluate(*players, lambda _: self._stop.honour())
                is_filmed = record and self.config.eval.video
                clip = clip_summary(*players, self._stop.honour) if is_filmed else None
        except Exception:  # as with a callback
            self._save()
            raise
        if clip is not None:
            self.metrics.summary(steps, clip)
        if record:
            self.metrics.scalars(steps, seconds, summarize(evaluation.episodes, "eval/"))
            self.saver.save_if_best(evaluation.return_mean)
        if evaluation.caveat and self._evaluation is None:
            say(
                f"Evaluation: {evaluation.caveat} "
                "Set eval.max_steps or env.max_episode_steps to change that."
            )
        self._evaluation, self.progress.evaluated_at = evaluation, steps
        return evaluation

    def _save(self) -> None:
        self._seconds()
        self.progress.spent_seconds = time.monotonic() - self._started
        self.progress.log_sizes = self.metrics.sizes()
        self.saver.save(asdict(self.progress), self.config.checkpoint)
        self._saved_at, self._saved_time = self.collector.steps, time.monotonic()

    def _seconds(self) -> float:
        """Bring the training time up to date, and return it."""
        now = time.monotonic()
        self.progress.train_seconds += now - self._clock
        self._clock = now
        return self.progress.train_seconds

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """The block's time is not training time."""
        try:
            yield
        finally:
            self._clock = time.monotonic()

    def _show(self, display: Display) -> None:
        unlogged = [episode.total_reward for episode in self.collector.episodes]
        returns = [*self._recent, *unlogged][-_RECENT_EPISODES:]
        evaluated = self._evaluation.return_mean if self._evaluation else None
        display.show(self.collector.steps, fmean(returns) if returns else None, evaluated)


def _own_metrics(returned: Any) -> dict[str, float]:
    try:
        metrics = {str(name): float(value) for name, value in (returned or {}).items()}
    except (AttributeError, TypeError, ValueError, RuntimeError):
        raise RunError(
            f"A callback must return None or a dict of numbers, not {returned!r}."
        ) from None
    for name in metrics.keys() & {"step", "seconds"}:
        raise RunError(f'A callback returned "{name}", which the log has already. Rename it.')
    return metrics


def _next(step: int, every: int) -> float:
    """The first multiple of `every` after `step`. Zero means never."""
    return (step // every + 1) * every if every else float("inf")
