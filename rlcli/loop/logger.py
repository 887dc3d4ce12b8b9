"""Gathers a run's metrics, and sends one stream of them to its callbacks and its writers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch

from rlcli.engine.optimizer import Optimizer
from rlcli.engine.rng import fork_rng
from rlcli.errors import RunError
from rlcli.loop.episodes import Episode, summarize
from rlcli.loop.hints import Advisor
from rlcli.loop.learner import Learner
from rlcli.policy import Policy
from rlcli.store.writers import Writer

if TYPE_CHECKING:
    from rlcli.loop.events import Progress
    from rlcli.run.evaluation import Evaluation


@dataclass
class LogEvent:
    """What a callback is told: at each log, after each evaluation, and at the run's end."""

    step: int
    metrics: dict[str, float]
    episodes: list[Episode]  # training's since the last log, or else the evaluation's
    policy: Policy
    stop: Callable[[], None]  # ends the run as finished
    path: Path
    config: dict[str, Any]
    last_eval: dict[str, float]  # the latest evaluation's metrics and its "step"
    result: dict[str, Any] | None = None  # only at the end


Callback = Callable[[LogEvent], Mapping[str, float] | None]
Action = Callable[[], None]


def hooks_of(callback: Any) -> dict[str, Callback]:
    """What there is to call, by occasion: the callback itself, its `on_eval` and its `on_end`."""
    hooks = {name: getattr(callback, f"on_{name}", None) for name in ("eval", "end")}
    found = {name: hook for name, hook in hooks.items() if hook is not None}
    return found | {"log": callback} if callable(callback) or not found else found


class Logger:
    def __init__(
        self,
        learner: Learner,
        progress: "Progress",
        writers: Sequence[Writer],
        hooks: Mapping[str, Sequence[Callback]],
        advisor: Advisor,
        path: Path,
        config: dict[str, Any],
    ) -> None:
        self._learner, self._progress, self._writers = learner, progress, writers
        self._hooks, self._advisor, self._path, self._config = hooks, advisor, path, config

    def log(self, seconds: float, steps_per_second: float, save: Action) -> None:
        """Log training since the last call. Random draws here do not affect it."""
        learner, agent, source = self._learner, self._learner.agent, self._learner.source
        episodes = source.episodes.take()
        values = summarize(episodes, "train/") | learner.take_metrics() | self._schedules()
        values |= {"train/updates": learner.updates, "time/steps_per_second": steps_per_second}
        try:
            with fork_rng(agent.device):
                values |= self._diagnostics()
                self._advisor.watch(episodes, values)
                for hook in self._hooks["log"]:
                    values |= _call(hook, self._event(values, episodes))
        except Exception:  # training's state is whole, so a callback's failure need lose no steps
            self.write(seconds, values)
            save()  # never after a failed write, which may have left half a record
            raise
        self.write(seconds, values)

    def review(self, evaluation: "Evaluation") -> dict[str, float]:
        """Show an evaluation to the callbacks and the advisor, and return the metrics to write."""
        values = summarize(evaluation.episodes, "eval/")
        if evaluation.baseline_returns:
            values["eval/baseline_return"] = theirs = fmean(evaluation.baseline_returns)
            values["eval/baseline_difference"] = evaluation.return_mean - theirs
        self._progress.last_eval = {"step": self._learner.source.steps} | values
        with fork_rng(self._learner.agent.device):
            for hook in self._hooks["eval"]:
                values |= _call(hook, self._event(values, evaluation.episodes))
        self._advisor.note_evaluation(evaluation.returns)
        return values

    def announce_end(self, evaluation: "Evaluation", result: dict[str, Any]) -> None:
        for hook in self._hooks["end"]:
            event = self._event(summarize(evaluation.episodes, "eval/"), evaluation.episodes)
            _invoke(hook, replace(event, result=deepcopy(result)))

    def _event(self, values: Mapping[str, float], episodes: Iterable[Episode]) -> LogEvent:
        """Of copies, so that a callback cannot change what is logged or saved."""
        return LogEvent(
            step=self._learner.source.steps,
            metrics=dict(values),
            episodes=list(episodes),
            policy=Policy(self._learner.agent, self._config, self._learner.source.steps),
            stop=self._stop,
            path=self._path,
            config=deepcopy(self._config),
            last_eval=dict(self._progress.last_eval),
        )

    def _stop(self) -> None:
        self._progress.ended_by = self._progress.ended_by or "callback"

    def write(
        self,
        seconds: float,
        values: Mapping[str, float],
        clip: tuple[bytes, int, int] | None = None,
    ) -> None:
        for writer in self._writers:
            if clip:
                writer.clip(self._learner.source.steps, "eval/video", *clip)
            writer.scalars(self._learner.source.steps, seconds, values)

    def flush(self) -> dict[str, int]:
        """Sync the writers' files, and return their sizes by name."""
        return {name: size for writer in self._writers for name, size in writer.flush().items()}

    def close(self) -> None:
        for writer in self._writers:
            writer.close()

    def _schedules(self) -> dict[str, float]:
        """Learning rates are named as their settings are: `lr` is the actor's, then `critic_lr`."""
        values = {}
        for name, part in self._learner.agent.named_children():
            if isinstance(part, Optimizer):
                role = [word for word in name.split("_") if word not in ("actor", "optimizer")]
                values["train/" + "_".join([*role, "lr"])] = part.lr.current
            elif part in self._learner.schedules:
                values[f"train/{name}"] = part.current
        return values

    def _diagnostics(self) -> dict[str, float]:
        agent = self._learner.agent
        with torch.no_grad(), agent.inferring():
            tensors = agent.diagnostics(*self._learner.recent_inputs())
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        return {
            f"head/{name}_{statistic}": float(getattr(array, statistic)())
            for name, array in arrays.items()
            for statistic in ("mean", "std", "min", "max")
        }


def _invoke(callback: Callback, event: LogEvent) -> Mapping[str, float] | None:
    try:
        return callback(event)
    except SystemExit as stop:
        raise RunError("A callback called sys.exit(). To end a run, call event.stop().") from stop


def _call(callback: Callback, event: LogEvent) -> dict[str, float]:
    """The callback's own metrics."""
    returned = _invoke(callback, event)
    try:
        metrics = {str(name): float(value) for name, value in (returned or {}).items()}
    except (AttributeError, TypeError, ValueError, RuntimeError):
        raise RunError(
            f"A callback must return None or a dict of numbers, not {returned!r}."
        ) from None
    for name in metrics.keys() & {"step", "seconds"}:
        raise RunError(f'A callback returned "{name}", which the log has already. Rename it.')
    return metrics
