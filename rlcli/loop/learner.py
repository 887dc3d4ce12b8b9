"""What on- and off-policy learning share: running updates and keeping their metrics."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlcli import seeding
from rlcli.algos.agent import Agent, Tensors
from rlcli.algos.off_policy import ERRORS
from rlcli.engine.backend import Backend
from rlcli.loop.collector import Collector, Listener, diverged, fill
from rlcli.loop.scales import Scales
from rlcli.loop.stop import StopRequest
from rlcli.machine import require_memory
from rlcli.store.checkpoint import Checkpoint, Segment


def require_batch_memory(agent: Agent, rows: int, key: str) -> None:
    size = 4 * rows * agent.floats_per_sample()
    require_memory(size, f"An update on {rows:,} samples", f"Lower {key}, or the networks' sizes.")


class UpdateStep:
    """One of an agent's update functions as a step, with running sums of its metrics."""

    def __init__(
        self, collector: Collector, backend: Backend, update: Callable[..., Tensors], *inputs: Any
    ) -> None:
        def function(*tensors: Any) -> tuple[Tensors]:
            with collector.agent.learning(), torch.enable_grad():
                results = update(*tensors)
            errors = {ERRORS: results.pop(ERRORS)} if ERRORS in results else {}
            self.names = list(results)
            return (
                {"metrics": torch.stack([x.detach().float() for x in results.values()])} | errors,
            )

        self._collector, self._step = collector, backend.step(function, *inputs)
        (outputs,) = self._step.outputs
        self._metrics, self.errors = outputs["metrics"], outputs.get(ERRORS)
        self.sums, self.count = np.zeros(len(self.names)), 0

    def __call__(self) -> None:
        self._step()
        if not math.isfinite(sum(self._metrics.tolist())):
            culprit = next(name for name, x in self.latest().items() if not math.isfinite(x))
            raise diverged(self._collector.steps, culprit)
        self.sums += self._metrics
        self.count += 1

    def latest(self) -> dict[str, float]:
        return dict(zip(self.names, self._metrics.tolist(), strict=True))

    def take_means(self) -> dict[str, float]:
        means = dict(zip(self.names, self.sums / self.count, strict=True)) if self.count else {}
        self.sums[:], self.count = 0, 0
        return means


class Learner(Listener):
    """Stores what the collector sees, and runs the updates that fall due."""

    update_steps: Sequence[UpdateStep]
    budget: int  # the run's env steps, rounded up to what this learner can use
    planned_updates: int

    def __init__(self, collector: Collector, seed: int, scale_period: int) -> None:
        self.collector, self.history = collector, collector.history
        self.rng = np.random.default_rng(seeding.derive(seed, "batches"))
        self.scales = Scales(collector.agent, collector.envs, scale_period)
        self.updates = 0

    def learn(self, stop: StopRequest) -> None:
        """Run the updates that are due. If asked to stop, leave the rest for the next call."""
        raise NotImplementedError

    def recent_inputs(self) -> tuple[Tensors, Tensors]:
        """Observations and states to take the head's diagnostics over."""
        return self.collector.inputs()

    def take_metrics(self) -> dict[str, float]:
        """The means since this was last called, and where the schedules stand."""
        means = {k: float(v) for step in self.update_steps for k, v in step.take_means().items()}
        return means | {f"train/{k}": v for k, v in self.collector.agent.schedules().items()}

    def write_replay(self, folder: Path) -> list[Segment]:
        """Write the experience that is not on disk yet, and return all that a checkpoint needs."""
        return []

    def state_dict(self, with_replay: bool) -> dict[str, Any]:
        return {
            "updates": self.updates,
            "rng": self.rng.bit_generator.state,
            "scales": self.scales.arrays,
            "metrics": [(step.sums, step.count) for step in self.update_steps],
        }

    def load(self, state: dict[str, Any], checkpoint: Checkpoint, with_replay: bool) -> None:
        self.updates, self.rng.bit_generator.state = state["updates"], state["rng"]
        fill(self.scales.arrays, state["scales"])
        if len(state["metrics"]) == len(self.update_steps):  # a new policy_delay may regroup them
            for step, (sums, count) in zip(self.update_steps, state["metrics"], strict=True):
                step.sums[:], step.count = sums, count
