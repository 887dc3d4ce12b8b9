"""Learning from a replay buffer: a set number of updates for each env step, after a warm-up."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from rlcli.algos import OffPolicy
from rlcli.algos.agent import Tensors
from rlcli.algos.off_policy import UpdateFunction
from rlcli.buffers.batches import Sequences, Transitions
from rlcli.buffers.feeds import feed_for
from rlcli.buffers.replay import Replay
from rlcli.buffers.samplers import PrioritizedSampler, UniformSampler
from rlcli.console import say
from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.envs.vector import Endings
from rlcli.loop.collector import Collector
from rlcli.loop.learner import Learner, UpdateStep, require_batch_memory
from rlcli.loop.stop import StopRequest
from rlcli.spaces import Arrays
from rlcli.store.checkpoint import Checkpoint, Segment

_STEPS_PER_RESCALE = 64
_SEGMENT_BYTES = 1 << 26  # bounds the memory that saving and loading take
_MIN_REFILL_BATCHES = 10


class OffPolicyLearner(Learner):
    def __init__(
        self, agent: OffPolicy, collector: Collector, backend: Backend, steps: int, seed: int
    ) -> None:
        settings, envs = agent.settings, collector.envs
        super().__init__(collector, seed, scale_period=math.ceil(_STEPS_PER_RESCALE / envs.count))
        require_batch_memory(agent, settings.batch_size, "algo.batch_size")
        self.agent, self._envs = agent, envs
        self._action = collector.explore.outputs[1]["action"]
        burn_in = agent.burn_in if agent.is_recurrent else None
        self.replay = Replay(envs.spaces, self._action, settings.buffer_size, burn_in)

        samples = math.ceil(settings.batch_size / agent.sequence_length)
        alpha, beta = settings.priority_alpha, settings.priority_beta
        self.sampler = (
            PrioritizedSampler(self.replay, samples, self.rng, alpha, beta)
            if settings.prioritized
            else UniformSampler(self.replay, samples, self.rng)
        )
        before = envs.spaces.frame_stack - 1 + agent.burn_in
        after = agent.sequence_length - 1 + settings.n_step
        self.feed = feed_for(self.replay, self.sampler.slots, backend.device, (before, after))
        drawn = self.feed.slots, self.sampler.weights
        together: dict[int, list[UpdateFunction]] = {}  # these make one build and one call
        for function, every in agent.updates():
            together.setdefault(every, []).append(function)
        self._schedule = [
            (UpdateStep(collector, backend, partial(self._on_batch, functions), *drawn), every)
            for every, functions in together.items()
        ]
        self.update_steps = [step for step, _ in self._schedule]

        self.budget = math.ceil(steps / envs.count) * envs.count
        self.planned_updates = int(
            max(0, self.budget - settings.warmup_steps) * settings.updates_per_step
        )
        self._owed = 0.0  # updates, a fraction of one included
        self._refilled_at = 0
        self._segments: list[Segment] = []
        self._needs_first_frames = True

    def _on_batch(self, updates: list[UpdateFunction], slots: Tensor, weights: Tensor) -> Tensors:
        agent = self.agent
        arguments = self.feed.reader, slots, weights, agent.gamma.value, agent.settings.n_step
        batch = (
            Sequences(*arguments, length=agent.sequence_length, burn_in=agent.burn_in)
            if agent.is_recurrent
            else Transitions(*arguments)
        )
        return {name: result for update in updates for name, result in update(batch).items()}

    def on_begin(self) -> None:
        self._needs_first_frames = True

    def on_choice(self, choice: Arrays) -> None:
        self.scales.note_frames()
        if self._needs_first_frames:
            self.replay.begin(self._envs.frames)
            self._needs_first_frames = False

    def on_outcome(self, reward: np.ndarray, terminated: np.ndarray, endings: Endings) -> None:
        self.scales.note_outcome(reward, endings)
        self.replay.add(self._action, reward, terminated, self._envs.frames)
        settings = self.agent.settings
        past_warmup = self.collector.steps - max(settings.warmup_steps, self._refilled_at)
        if past_warmup > 0:
            self._owed += min(past_warmup, self._envs.count) * settings.updates_per_step

    def on_restart(self, indices: list[int]) -> None:
        for index in indices:
            self.replay.restart(index, self._envs.frames)

    def learn(self, stop: StopRequest) -> None:
        steps = self.collector.steps
        self.agent.warming_up.set(steps < self.agent.settings.warmup_steps)
        self.agent.advance(steps, self.budget)
        while self._owed > 1 - 1e-6 and not stop.signum:
            self._owed -= 1
            self.updates += 1
            self.sampler.draw(min(1.0, steps / self.budget))
            self.feed.deliver()
            for step, every in self._schedule:
                if self.updates % every == 0:
                    step()
                    if step.errors is not None:
                        self.sampler.report(step.errors)

    def recent_inputs(self) -> tuple[Tensors, Tensors]:
        if self.agent.is_recurrent or not self.sampler.slots.any():
            return super().recent_inputs()
        self.feed.deliver()
        return self.feed.reader.observe(gpu.send(self.feed.slots, self.collector.device)), {}

    def write_replay(self, folder: Path) -> list[Segment]:
        replay = self.replay
        kept = [segment for segment in self._segments if segment.stop > replay.held]
        rows = replay.rows_in(_SEGMENT_BYTES)
        for start in range(kept[-1].stop if kept else replay.held, replay.present, rows):
            stop = min(start + rows, replay.present)
            kept.append(Segment.write(folder, start, stop, replay.read(start, stop)))
        self._segments = kept
        return kept

    def state_dict(self, with_replay: bool) -> dict[str, Any]:
        replay = {
            "ring": self.replay.state_dict(),
            "sampler": self.sampler.state_dict(),
            "owed": self._owed,
            "refilled_at": self._refilled_at,
            "needs_first_frames": self._needs_first_frames,
        }
        return super().state_dict(with_replay) | {"replay": replay if with_replay else None}

    def load(self, state: dict[str, Any], checkpoint: Checkpoint, with_replay: bool) -> None:
        super().load(state, checkpoint, with_replay)
        saved, settings = state["replay"], self.agent.settings
        if saved is None or not with_replay:
            refill = max(settings.warmup_steps, _MIN_REFILL_BATCHES * settings.batch_size)
            refill = min(refill, settings.buffer_size, self.collector.steps)
            self._refilled_at = self.collector.steps + refill
            say(
                f"The replay buffer was left out, so it refills for {refill:,} steps "
                "before learning goes on."
            )
            return
        for segment, arrays in checkpoint.replay():
            self.replay.write(segment.start, arrays)
        self.replay.load_state_dict(saved["ring"])
        self.sampler.load_state_dict(saved["sampler"])
        self._owed, self._refilled_at = saved["owed"], saved["refilled_at"]
        self._segments, self._needs_first_frames = checkpoint.segments, saved["needs_first_frames"]
