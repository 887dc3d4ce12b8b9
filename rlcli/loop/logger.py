"""Gathers a run's metrics, and sends one stream of them to its callbacks and its writers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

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
    from rlcli.run.evaluation import Evaluation


@dataclass
class LogEvent:
    """What a callback is told each time that the run logs."""

    step: int
    metrics: dict[str, float]
    episodes: list[Episode]  # those that ended since the last call
    policy: Policy
    stop: Callable[[], None]  # ends the run as finished


Callback = Callable[[LogEvent], Mapping[str, float] | None]
Action = Callable[[], None]


class Logger:
    def __init__(
        self,
        learner: Learner,
        writers: Sequence[Writer],
        callbacks: Sequence[Callback],
        advisor: Advisor,
    ) -> None:
        self._learner, self._writers, self._callbacks = learner, writers, callbacks
        self._advisor = advisor

    def log(self, seconds: float, steps_per_second: float, stop: Action, save: Action) -> None:
        """Log training since the last call. Random draws here do not affect it."""
        learner, agent, source = self._learner, self._learner.agent, self._learner.source
        episodes = source.episodes.take()
        values = summarize(episodes, "train/") | learner.take_metrics() | self._schedules()
        values |= {"train/updates": learner.updates, "time/steps_per_second": steps_per_second}
        try:
            with fork_rng(agent.device):
                values |= self._diagnostics()
                self._advisor.watch(episodes, values)
                for callback in self._callbacks:
                    event = LogEvent(source.steps, dict(values), [*episodes], Policy(agent), stop)
                    values |= _call(callback, event)
        except Exception:  # training's state is whole, so a callback's failure need lose no steps
            self.write(seconds, values)
            save()  # never after a failed write, which may have left half a record
            raise
        self.write(seconds, values)

    def log_evaluation(self, seconds: float, evaluation: "Evaluation") -> None:
        self._advisor.note_evaluation(evaluation.returns)
        self.write(seconds, summarize(evaluation.episodes, "eval/"), evaluation.clip)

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


def _call(callback: Callback, event: LogEvent) -> dict[str, float]:
    """The callback's own metrics."""
    try:
        returned = callback(event)
    except SystemExit as stop:
        raise RunError("A callback called sys.exit(). To end a run, call event.stop().") from stop
    try:
        metrics = {str(name): float(value) for name, value in (returned or {}).items()}
    except (AttributeError, TypeError, ValueError, RuntimeError):
        raise RunError(
            f"A callback must return None or a dict of numbers, not {returned!r}."
        ) from None
    for name in metrics.keys() & {"step", "seconds"}:
        raise RunError(f'A callback returned "{name}", which the log has already. Rename it.')
    return metrics
