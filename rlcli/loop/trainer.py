"""The training loop, and the events that fall due along it."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean

import torch

from rlcli.console import say
from rlcli.engine.device import generator_states, set_generator_states
from rlcli.engine.optimizer import Optimizer
from rlcli.envs.maker import EnvMaker
from rlcli.errors import Interrupted
from rlcli.loop.display import Display
from rlcli.loop.episodes import Episode, summarize
from rlcli.loop.evaluation import Evaluation, apart, evaluate
from rlcli.loop.learner import Learner
from rlcli.loop.saver import Saver
from rlcli.loop.stop import SafeToStop, StopRequest
from rlcli.policy import Policy
from rlcli.schema import Config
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
        self.metrics, self.saver, self.eval_maker, self.callbacks = (
            metrics,
            saver,
            eval_maker,
            callbacks,
        )
        self.collector, self.agent = learner.collector, learner.collector.agent
        self.ended_by: str | None = None
        self._stop = StopRequest()
        self._recent: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._evaluation: Evaluation | None = None  # of the present weights, if there is one
        self._saved_at = self.collector.steps
        self._started = self._clock = self._saved_time = time.monotonic()

    def run(self) -> Evaluation:
        """Train to the end and return the final evaluation. On a signal, save and raise."""
        display = Display(self.collector.steps, self.learner.budget)
        with self._stop.listening():
            try:
                self._loop(display)
                display.show(self.collector.steps, self._recent_return())
                return self._finish()
            except SafeToStop:
                self._save()
                raise Interrupted(self._stop.signum) from None
            finally:
                display.close()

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
            if self.ended_by:
                return
            collector.step(learner)

    def _fire_events(self) -> int:
        """Do what is due at this step, and return the next step at which anything is."""
        steps, config, progress = self.collector.steps, self.config, self.progress
        if steps >= _next(progress.logged_at, config.log.every):
            self._log()
        if steps >= _next(progress.evaluated_at, config.eval.every):
            score = self._evaluate().return_mean
            if config.target_return is not None and score >= config.target_return:
                self.ended_by = "target_return"
        if steps >= self.learner.budget:
            self.ended_by = "steps"
        elif steps >= _next(self._saved_at, config.checkpoint.every):
            self._save()
        intervals = config.log.every, config.eval.every, config.checkpoint.every
        return int(min(self.learner.budget, *(_next(steps, every) for every in intervals)))

    def _watch_clock(self, now: float, display: Display) -> None:
        if now >= display.due:
            display.show(self.collector.steps, self._recent_return())
        if self.config.max_time and now >= self._started + self.config.max_time:
            self.ended_by = self.ended_by or "max_time"
        elif (
            self.config.checkpoint.every
            and now >= self._saved_time + 60 * self.config.checkpoint.minutes
        ):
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
        values |= {"train/lr": optimizer.lr.current, "time/steps_per_second": rate}
        for callback in self.callbacks:
            with apart(self.agent):
                own = callback(
                    LogEvent(steps, dict(values), episodes, Policy(self.agent), self._end)
                )
            values |= {name: float(value) for name, value in (own or {}).items()}
        self.metrics.scalars(steps, seconds, values)
        progress.logged_at, progress.logged_seconds = steps, seconds

    def _end(self) -> None:
        self.ended_by = "callback"

    def _diagnostics(self) -> dict[str, float]:
        device = self.collector.device
        generators = generator_states(device)
        with torch.no_grad():
            tensors = self.agent.diagnostics(*self.learner.recent_inputs())
        set_generator_states(device, generators)
        values = {}
        for name, tensor in tensors.items():
            std, mean = torch.std_mean(tensor.detach(), correction=0)
            low, high = tensor.detach().aminmax()
            statistics = {"mean": mean, "std": std, "min": low, "max": high}
            values |= {f"head/{name}_{kind}": float(value) for kind, value in statistics.items()}
        return values

    def _evaluate(self, record: bool = True) -> Evaluation:
        self.saver.require_finite()
        steps, seconds = self.collector.steps, self._seconds()
        try:
            evaluation = evaluate(
                self.agent,
                self.eval_maker,
                self.config.eval,
                self.config.seed,
                lambda _: self._stop.honour(),
            )
        finally:
            self._clock = time.monotonic()  # evaluation is not training time
        if record:
            self.metrics.scalars(steps, seconds, summarize(evaluation.episodes, "eval/"))
            self.saver.save_if_best(evaluation.return_mean)
        if evaluation.caveat and self._evaluation is None:
            say(
                f"Evaluation: {evaluation.caveat} Set eval.max_steps or env.max_episode_steps to change that."
            )
        self._evaluation, self.progress.evaluated_at = evaluation, steps
        return evaluation

    def _save(self) -> None:
        self._seconds()
        self.progress.log_sizes = self.metrics.sizes()
        self.saver.save(
            asdict(self.progress), self.config.checkpoint.keep, self.config.checkpoint.replay
        )
        self._saved_at, self._saved_time = self.collector.steps, time.monotonic()

    def _seconds(self) -> float:
        """Bring the training time up to date, and return it."""
        now = time.monotonic()
        self.progress.train_seconds += now - self._clock
        self._clock = now
        return self.progress.train_seconds

    def _recent_return(self) -> float | None:
        unlogged = [episode.total_reward for episode in self.collector.episodes]
        returns = [*self._recent, *unlogged][-_RECENT_EPISODES:]
        return fmean(returns) if returns else None


def _next(step: int, every: int) -> float:
    """The first multiple of `every` after `step`. Zero means never."""
    return (step // every + 1) * every if every else float("inf")
