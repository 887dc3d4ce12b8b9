"""Imitating demonstrations: cloning them before training, and keeping near them during it.

Imitation has an Adam of its own on the policy's weights. So no algorithm's update need know of it,
and how hard it pulls does not depend on the scale of the algorithm's loss.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlcli import seeding
from rlcli.buffers.demonstrations import Demonstrations
from rlcli.buffers.feeds import Draw, feed_for
from rlcli.buffers.replay import OPEN, Tensors
from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Optimizer, Target
from rlcli.errors import UsageError
from rlcli.heads import PolicyHead
from rlcli.loop.learner import UpdateStep
from rlcli.loop.normalizers import fit_to_demonstrations
from rlcli.settings.schema import ImitationSettings

if TYPE_CHECKING:
    from rlcli.algos import Agent

_BATCH_SIZE, _VALIDATION_BATCHES = 128, 32
# Cloning halves its rate after this many checks that gain under 3%, and ends at the last halving.
_PATIENCE, _HALVINGS = 3, 5
_EPOCHS_BETWEEN_CHECKS, _MOST_UPDATES_BETWEEN_CHECKS = 4, 200
_LONGEST_AUTO_WARMUP = 2000  # updates


class Imitation:
    def __init__(
        self,
        agent: "Agent",
        demos: Demonstrations,
        settings: ImitationSettings,
        backend: Backend,
        seed: int,
    ) -> None:
        self.agent, self.demos, self.settings, self.is_cloned = agent, demos, settings, False
        self._rng = np.random.default_rng(seeding.derive(seed, "imitation"))
        self._training, self._held_out = demos.split(settings.held_out, self._rng)
        _, self._length = agent.batch_shape(num_envs=1)
        self._drawn = np.zeros(math.ceil(_BATCH_SIZE / self._length), np.int64)
        reach = demos.frame_stack - 1 + self._length, self._length
        self._feed = feed_for([Draw(demos, self._drawn)], backend.device, reach)
        self._feed.deliver()

        self._policy_optimizer = self._find_policy_optimizer()
        self._optimizer = self._policy_optimizer.another().to(backend.device)
        backend.include(self._optimizer)
        self.step = UpdateStep(backend, self._update, self._feed.slots)
        self._held_back = self._policy_knobs()

    def _loss(self, slots: Tensor) -> Tensor:
        """An RNN reads `length` steps to each side. Those before a slot are its burn-in."""
        reader, agent, first = self._feed.reader, self.agent, None
        sizes = agent.state_sizes.items()
        state = {name: torch.zeros(len(slots), size, device=slots.device) for name, size in sizes}
        weight = torch.ones_like(slots, dtype=torch.bool)
        if agent.is_recurrent:
            length = self._length
            grid = torch.stack([*reader.before(slots, length), *reader.onward(slots, length - 1)])
            slots = grid.flatten()
            first = (reader.read("behind", slots) == 0).view_as(grid)
            is_past_burn_in = torch.arange(2 * length, device=slots.device)[:, None] >= length
            # From an episode's start, the state is exact. Its first slot repeats, and counts once.
            repeats = first & first.roll(-1, 0)
            counts = (is_past_burn_in | (first.cumsum(0) > 0)) & ~repeats
            weight = counts.flatten() & (reader.read("status", slots) != OPEN)
        action, noise = reader.read("action", slots), self.settings.noise
        losses = agent.imitation_loss(reader.observe(slots), state, first, action, noise)
        return (losses * weight).sum() / weight.sum()

    def _update(self, slots: Tensor) -> Tensors:
        with self.agent.learning():
            self._optimizer.minimize(loss := self._loss(slots))
        return {"loss/imitation": loss}

    def _find_policy_optimizer(self) -> Optimizer:
        with torch.enable_grad():
            loss = self._loss(gpu.send(self._feed.slots, self.agent.device))
        for part in self.agent.modules():
            if isinstance(part, Optimizer) and loss.requires_grad:
                weights = part.weights.members
                gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
                if any(gradient is not None for gradient in gradients):
                    return part
        raise UsageError("demos= needs a policy whose mode or log_prob has a gradient.")

    def _policy_knobs(self) -> list[Knob]:
        """What to turn down so that only critics learn."""
        parts = self.agent.named_modules()
        optimizers = {name: part for name, part in parts if isinstance(part, Optimizer)}
        others = [part.lr for name, part in optimizers.items() if "critic" not in name]
        if len(others) < len(optimizers):
            return others
        return [part.loss_weight for part in self.agent.modules() if isinstance(part, PolicyHead)]

    def _learn(self, lr: float, env_steps: int) -> None:
        self._optimizer.lr.set(lr)
        self._drawn[:] = self._rng.choice(self._training, len(self._drawn))
        self._feed.deliver()
        self.step(env_steps)

    @torch.no_grad()
    def _held_out_loss(self) -> float:
        rows, losses = len(self._drawn), []
        batches = min(math.ceil(len(self._held_out) / rows), _VALIDATION_BATCHES)
        for slots in np.resize(self._held_out, (batches, rows)):
            self._drawn[:] = slots
            self._feed.deliver()
            losses.append(self._loss(gpu.send(self._feed.slots, self.agent.device)))
        return float(torch.stack(losses).mean())

    def clone(self) -> int:
        """Learn until the held-out loss stops falling, and keep the best weights.

        Return the number of updates.
        """
        settings, weights = self.settings, self._optimizer.weights
        fit_to_demonstrations(self.agent, self.demos)
        for head in self.agent.modules():
            if isinstance(log_std := getattr(head, "log_std", None), Tensor):
                log_std.detach().clamp_(max=math.log(settings.noise))  # Adam would take too long
        epoch = len(self._training) / _BATCH_SIZE
        interval = min(math.ceil(_EPOCHS_BETWEEN_CHECKS * epoch), _MOST_UPDATES_BETWEEN_CHECKS)
        best_loss, best = self._held_out_loss(), weights.copy()
        updates = misses = 0
        while updates < settings.max_updates and misses < _PATIENCE * _HALVINGS:
            for _ in range(count := min(interval, settings.max_updates - updates)):
                self._learn(settings.lr / 2 ** (misses // _PATIENCE), env_steps=0)
            updates, loss = updates + count, self._held_out_loss()
            misses = misses - misses % _PATIENCE if loss < 0.97 * best_loss else misses + 1
            if loss < best_loss:
                best_loss, best = loss, weights.copy()
        with torch.no_grad():
            weights.update(lambda vector: vector.copy_(best))
        for part in self.agent.modules():
            if isinstance(part, Target):
                part.reset()
        self.step.take_means()
        self.is_cloned = True
        return updates

    def pace(self, updates: int, planned: int) -> None:
        """Hold the policy while the critics warm up, then let it go over as many updates again."""
        warmup = self.settings.critic_warmup
        warmup = min(planned // 10, _LONGEST_AUTO_WARMUP) if warmup == "auto" else warmup
        for knob in self._held_back:
            knob.rescale(min(1.0, max(0.0, updates / warmup - 1)) if warmup else 1.0)

    def update(self, updates: int, planned: int, env_steps: int) -> None:
        """What goes with each of the algorithm's updates. It fades as the critics grow sound."""
        self.pace(updates, planned)
        weight = self.settings.weight
        weight = self.agent.imitation_weight if weight == "auto" else weight
        if pull := weight * 0.5 ** (updates / self.settings.half_life):
            self._learn(pull * self._policy_optimizer.lr.scheduled, env_steps)

    def state_dict(self) -> dict[str, Any]:
        return {
            "demos": self.demos.digest,
            "rng": self._rng.bit_generator.state,
            "optimizer": self._optimizer.state_dict(),
            "metrics": (self.step.sums, self.step.count),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["demos"] != self.demos.digest:
            raise UsageError(
                "The demonstrations are not those that this run began with. If those have moved, "
                "pass their folder as demos=; to use others, start a new run with init_from=."
            )
        self._rng.bit_generator.state, self.is_cloned = state["rng"], True
        self._optimizer.load_state_dict(state["optimizer"])
        self.step.sums[:], self.step.count = state["metrics"]
