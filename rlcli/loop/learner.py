"""Running an agent's updates on batches from a buffer, and keeping their metrics."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlcli import seeding
from rlcli.buffers.replay import Replay, Tensors
from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.engine.knob import Knob
from rlcli.loop.normalizers import Normalizers
from rlcli.loop.sources import Source
from rlcli.loop.stop import StopRequest, diverged
from rlcli.placement import fill
from rlcli.spaces import Arrays

if TYPE_CHECKING:
    from rlcli.algos import Agent
    from rlcli.loop.imitation import Imitation

ERRORS = "errors"  # an update's one result that is no metric: each sample's error, for priorities


class UpdateStep:
    """Update functions as one step, with running sums of their metrics."""

    def __init__(self, backend: Backend, update: Callable[..., Tensors], *inputs: Any) -> None:
        def function(*tensors: Any) -> tuple[Tensors]:
            results = update(*tensors)
            errors = {ERRORS: results.pop(ERRORS)} if ERRORS in results else {}
            self.names = list(results)
            metrics = torch.stack([result.detach().float() for result in results.values()])
            return ({"metrics": metrics} | errors,)

        self._step = backend.step(function, *inputs)
        (outputs,) = self._step.outputs
        self._metrics, self.errors = outputs["metrics"], outputs.get(ERRORS)
        self.sums, self.count = np.zeros(len(self.names)), 0

    def __call__(self, env_steps: int) -> None:
        self._step()
        if not math.isfinite(sum(self._metrics.tolist())):
            culprit = next(name for name, x in self.latest().items() if not math.isfinite(x))
            raise diverged(env_steps, culprit)
        self.sums += self._metrics
        self.count += 1

    def latest(self) -> dict[str, float]:
        return dict(zip(self.names, self._metrics.tolist(), strict=True))

    def take_means(self) -> dict[str, float]:
        means = (self.sums / self.count).tolist() if self.count else []
        self.sums[:], self.count = 0, 0
        return dict(zip(self.names, means, strict=False))


class Learner:
    """Stores a source's transitions in a buffer, and runs the updates that fall due."""

    budget: int  # the run's env steps, rounded up to what this learner can use
    planned_updates: int
    normalizers: Normalizers
    replay: Replay | None = None  # which checkpoints write piece by piece
    peeks = False  # whether it calls the source's `peek`

    def __init__(
        self,
        agent: "Agent",
        source: Source,
        backend: Backend,
        steps: int,
        seed: int,
        imitation: "Imitation | None" = None,
    ) -> None:
        self.agent, self.source, self.backend, self.imitation = agent, source, backend, imitation
        self.num_envs, self.updates = source.transition.num_envs, 0
        self.rng = np.random.default_rng(seeding.derive(seed, "batches"))
        knobs = (module for module in agent.modules() if isinstance(module, Knob))
        self.schedules = [knob for knob in knobs if knob.schedule != "constant"]
        self.follows_budget = any(knob.steps is None for knob in self.schedules)
        self.update_steps: dict[int, UpdateStep] = {}  # by how many batches pass between calls

    @staticmethod
    def steps_between_updates(agent: Any) -> int:
        """The agent changes only after multiples of this many steps of the source."""
        return 1

    def collect(self) -> None:
        """Take a stride of the source, and store it."""
        self.source.step()
        self.add()

    def add(self) -> None:
        """Store the source's latest transition."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """End the episodes under way as a time limit would: the source is about to start afresh."""
        raise NotImplementedError

    def learn(self, stop: StopRequest) -> None:
        """Run the updates that are due. If asked to stop, leave the rest for the next call."""
        raise NotImplementedError

    def bind_updates(self, read_batch: Callable[..., Any], *inputs: np.ndarray) -> None:
        """Make steps of the agent's updates. Those that are equally frequent share one call."""

        def update(functions: list[Callable[[Any], Tensors]], *tensors: Tensor) -> Tensors:
            batch = read_batch(*tensors)
            with self.agent.learning():
                return {k: v for function in functions for k, v in function(batch).items()}

        updates = self.agent.updates()
        for every in dict.fromkeys(every for _, every in updates):
            functions = [function for function, own in updates if own == every]
            self.update_steps[every] = UpdateStep(self.backend, partial(update, functions), *inputs)

    def update(self) -> list[UpdateStep]:
        """Learn from the batch that was drawn last, and return the steps that did."""
        self.updates += 1
        if self.imitation:
            self.imitation.update(self.updates, self.planned_updates, self.source.steps)
        due = [step for every, step in self.update_steps.items() if self.updates % every == 0]
        for step in due:
            step(self.source.steps)
        return due

    def advance(self, step: int) -> None:
        for knob in self.schedules:
            knob.advance(step, self.budget)

    def tensors(self, arrays: Arrays, rows: np.ndarray | slice = slice(None)) -> Tensors:
        """Some rows of `arrays` on the agent's device, for calling it outside a step."""
        return {name: gpu.send(array[rows], self.backend.device) for name, array in arrays.items()}

    def recent_inputs(self) -> tuple[Tensors, Tensors]:
        """Observations and states to take the head's diagnostics over."""
        step = self.source.transition
        return self.tensors(step.next_obs), self.tensors(step.next_state)

    def take_metrics(self) -> dict[str, float]:
        """The means since this was last called."""
        steps = [*self.update_steps.values(), *([self.imitation.step] if self.imitation else [])]
        return {name: mean for step in steps for name, mean in step.take_means().items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "updates": self.updates,
            "rng": self.rng.bit_generator.state,
            "scales": self.normalizers.arrays,
            "metrics": [(step.sums, step.count) for step in self.update_steps.values()],
            "imitation": self.imitation and self.imitation.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates, self.rng.bit_generator.state = state["updates"], state["rng"]
        fill(self.normalizers.arrays, state["scales"])
        if self.imitation:
            self.imitation.load_state_dict(state["imitation"])
            self.imitation.pace(self.updates, self.planned_updates)
        if len(state["metrics"]) == len(self.update_steps):  # a new policy_delay may regroup them
            for step, saved in zip(self.update_steps.values(), state["metrics"], strict=True):
                step.sums[:], step.count = saved
