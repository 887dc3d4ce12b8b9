"""Learning from a replay buffer: a set number of updates for each env step, after a warm-up."""

import math
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor

from rlcli.algos.agent import Agent, AgentSettings, Blueprint, Tensors, Update
from rlcli.buffers.feeds import Draw, Feed, Mirror, feed_for
from rlcli.buffers.hindsight import Goals, Hindsight
from rlcli.buffers.prioritized import PrioritizedSampler
from rlcli.buffers.replay import Replay, Transitions, UniformSampler
from rlcli.buffers.sequences import Sequences
from rlcli.console import say
from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.engine.knob import Knob
from rlcli.envs.goals import GoalJudge
from rlcli.errors import UsageError
from rlcli.loop.imitation import Imitation
from rlcli.loop.learner import ERRORS, Learner
from rlcli.loop.normalizers import Normalizers
from rlcli.loop.sources import EnvSource, Source
from rlcli.loop.stop import StopRequest
from rlcli.nets.moments import BoundedMoments, Moments
from rlcli.nets.trunk import IMAGES
from rlcli.settings import (
    Auto,
    Count,
    Fixed,
    Fraction,
    Needs,
    NonNegativeInt,
    Positive,
    PositiveFraction,
)

__all__ = ["ERRORS", "OffPolicy", "OffPolicySettings", "Update"]

_STEPS_PER_NORMALIZER_UPDATE = 64
_MIN_REFILL_BATCHES = 10
_ALMOST_ONE = 1 - 1e-6  # fractions of an update do not sum exactly
_MULTI_STEP = Needs(
    "algo.n_step above 1, and no RNN",
    lambda agent: agent.settings.n_step > 1 and not agent.is_recurrent,
)
_BOUNDED = Needs(
    "env.normalize_reward=true or algo.critic_bins",
    lambda agent: agent.return_moments or getattr(agent.settings, "critic_bins", None),
)
_PRIORITIZED = Needs("algo.prioritized=true", lambda agent: agent.settings.prioritized)
_HINDSIGHT = Needs("algo.hindsight on a goal env", lambda agent: agent.settings.hindsight)


class OffPolicySettings(AgentSettings):
    batch_size: Count
    buffer_size: Fixed[Count]
    warmup_steps: NonNegativeInt
    updates_per_step: Positive
    update_every: Annotated[Fixed[int], Meta(ge=1, le=1024)] = 1
    overlap: bool = False
    n_step: Annotated[int, Meta(ge=1, le=100)]  # an update is unrolled over these
    n_step_lambda: Annotated[Fraction, _MULTI_STEP] = 1.0
    n_step_fade: Annotated[Count | None, _MULTI_STEP] = None
    tau: PositiveFraction
    max_return: Annotated[Fixed[Positive | None], _BOUNDED] = None
    image_shift: Annotated[int, Meta(ge=0, le=64), IMAGES] = 0
    prioritized: Fixed[bool]
    priority_alpha: Annotated[Fraction, _PRIORITIZED]
    priority_beta: Annotated[Fraction, _PRIORITIZED]
    hindsight: Fixed[bool | Auto] = False
    hindsight_goals: Annotated[Goals, _HINDSIGHT] = "future"
    hindsight_fraction: Annotated[Fraction, _HINDSIGHT] = 0.8


class ReplayLearner(Learner):
    agent: "OffPolicy"
    replay: Replay

    def __init__(
        self,
        agent: "OffPolicy",
        source: Source,
        backend: Backend,
        steps: int,
        seed: int,
        imitation: Imitation | None = None,
    ) -> None:
        super().__init__(agent, source, backend, steps, seed, imitation)
        settings, spaces, step = agent.settings, agent.blueprint.spaces, source.transition
        self._per_round = settings.update_every * self.num_envs  # env steps between updates
        rounds = math.ceil(_STEPS_PER_NORMALIZER_UPDATE / self._per_round)
        self.normalizers = Normalizers(agent, step, rounds * settings.update_every)
        self._stride = step.split()
        burn_in = agent.burn_in if agent.is_recurrent else None
        action, keeps_ends = self._stride[0].choice["action"], settings.hindsight is True
        self.replay = Replay(spaces, action, settings.buffer_size, burn_in, keeps_ends)

        samples = math.ceil(settings.batch_size / agent.sequence_length)
        own = math.ceil(samples * (1 - imitation.settings.fraction)) if imitation else samples
        self.sampler = UniformSampler(self.replay, own, self.rng)
        if settings.prioritized:
            alpha, beta = settings.priority_alpha, settings.priority_beta
            self.sampler = PrioritizedSampler(self.replay, own, self.rng, alpha, beta)
            self.follows_budget |= beta < 1
        self.samplers = [self.sampler]  # a batch has the rows of each in turn
        if imitation and own < samples:
            self.samplers.append(UniformSampler(imitation.demos, samples - own, self.rng))
        weights = np.ones(samples, np.float32)
        self.sampler.weights = weights[:own]
        self.feed = self._make_feed()
        self._downloads = bool(self.replay.placed) and not isinstance(self.feed, Mirror)
        self.bind_updates(self._batch, self.feed.slots, weights)

        self.budget = math.ceil(steps / self._per_round) * self._per_round
        learning_steps = max(0, self.budget - settings.warmup_steps)
        self.planned_updates = int(learning_steps * settings.updates_per_step)
        self._owed = 0.0  # updates, a fraction of one included
        self._refilled_at = 0
        # Hindsight asks the env for rewards, so it cannot run while that steps.
        self._overlaps = settings.overlap and settings.hindsight is not True

    @staticmethod
    def steps_between_updates(agent: "OffPolicy") -> int:
        return agent.settings.update_every

    def _make_feed(self) -> Feed:
        agent, settings, spaces = self.agent, self.agent.settings, self.agent.blueprint.spaces
        reach = spaces.frame_stack - 1 + agent.burn_in, agent.sequence_length - 1 + settings.n_step
        draws = [Draw(x.replay, x.slots, self._hindsight(x.replay)) for x in self.samplers]
        return feed_for(draws, self.backend.device, reach)

    def _hindsight(self, replay: Replay) -> Hindsight | None:
        if (settings := self.agent.settings).hindsight is not True:
            return None
        assert isinstance(self.source, EnvSource)
        judge = GoalJudge(self.source.envs, self.agent.blueprint.spaces)
        goals, fraction = settings.hindsight_goals, settings.hindsight_fraction
        return Hindsight(replay, judge, goals, fraction, self.rng)

    def _batch(self, slots: Tensor, weights: Tensor) -> Transitions:
        agent = self.agent
        arguments = self.feed.reader, slots, weights, agent.gamma.value, agent.settings.n_step
        if agent.is_recurrent:
            return Sequences(*arguments, length=agent.sequence_length, burn_in=agent.burn_in)
        return Transitions(*arguments, agent.horizons(len(slots)))

    def collect(self) -> None:
        # Once an action has been chosen, the updates cannot wait for a resume.
        update = partial(self._run_owed_updates, StopRequest()) if self._is_due() else None
        self.source.step(update)
        self.add()

    def add(self) -> None:
        self.normalizers.add()
        settings, count = self.agent.settings, self.num_envs
        steps = self._stride[self.source.transition.stale :]
        began = self.source.steps - len(steps) * count
        past_warmup = began - max(settings.warmup_steps, self._refilled_at)
        for step in steps:
            self.replay.add(step.on_host() if self._downloads else step)
            if (past_warmup := past_warmup + count) > 0:
                stored = count - (0 if step.skipped is None else int(step.skipped.sum()))
                self._owed += min(past_warmup, stored) * settings.updates_per_step

    def interrupt(self) -> None:
        self.replay.is_interrupted = True

    def learn(self, stop: StopRequest) -> None:
        steps = self.source.steps - self.source.steps % self._per_round
        self.agent.warming_up.set(steps < self.agent.settings.warmup_steps and not self.imitation)
        self.advance(steps)
        if not self._overlaps and self._is_due():
            self._run_owed_updates(stop)

    def _is_due(self) -> bool:
        return self._owed > _ALMOST_ONE and not self.source.steps % self._per_round

    def _run_owed_updates(self, stop: StopRequest) -> None:
        while self._owed > _ALMOST_ONE and not stop.signum:
            self._owed -= 1
            for sampler in self.samplers:
                sampler.draw(min(1.0, self.source.steps / self.budget))
            self.feed.deliver_for_update()
            for step in self.update():
                if step.errors is not None:
                    self.sampler.report(step.errors[: len(self.sampler.slots)])

    def recent_inputs(self) -> tuple[Tensors, Tensors]:
        if self.agent.is_recurrent or not self.sampler.slots.any():
            return super().recent_inputs()
        self.feed.deliver()
        return self.feed.reader.observe(gpu.send(self.feed.slots, self.backend.device)), {}

    def state_dict(self) -> dict[str, Any]:
        replay = {
            "ring": self.replay.state_dict(),
            "sampler": self.sampler.state_dict(),
            "demo_samplers": [sampler.state_dict() for sampler in self.samplers[1:]],
            "owed": self._owed,
            "refilled_at": self._refilled_at,
            "needs_first_frames": self.replay.is_interrupted,
        }
        return super().state_dict() | {"replay": replay}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Its "replay" is None where the buffer was left out."""
        super().load_state_dict(state)
        if (saved := state["replay"]) is None:
            self._refill()
            return
        self.replay.load_state_dict(saved["ring"])
        self.sampler.load_state_dict(saved["sampler"])
        for sampler, own in zip(self.samplers[1:], saved.get("demo_samplers", ()), strict=False):
            sampler.load_state_dict(own)
        self._owed, self._refilled_at = saved["owed"], saved["refilled_at"]
        self.replay.is_interrupted = saved["needs_first_frames"]

    def _refill(self) -> None:
        settings = self.agent.settings
        steps = max(settings.warmup_steps, _MIN_REFILL_BATCHES * settings.batch_size)
        steps = min(steps, settings.buffer_size, self.source.steps)
        self._refilled_at = self.source.steps + steps
        say(
            f"The replay buffer was left out, so it refills for {steps:,} steps "
            "before learning goes on."
        )


class OffPolicy(Agent):
    """`explore` stores an "action", and each of `updates` gets `Transitions`."""

    Settings: ClassVar[type[AgentSettings]] = OffPolicySettings
    settings: OffPolicySettings
    Learner = ReplayLearner

    # A recurrent agent's batches are sequences of this length, after this burn-in.
    sequence_length = 1
    burn_in = 0

    def __init__(self, settings: OffPolicySettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        if settings.buffer_size < settings.batch_size:
            raise UsageError(
                f"algo.buffer_size={settings.buffer_size} cannot hold one batch "
                f"of algo.batch_size={settings.batch_size}."
            )
        self.gamma, self.tau = Knob(settings.gamma), Knob(settings.tau)
        fade = settings.n_step_fade
        self.n_step_lambda = Knob(
            settings.n_step_lambda, "linear" if fade else "constant", steps=fade
        )
        self.warming_up = Knob(1)  # 1 while actions are to be drawn uniformly, then 0
        self.observe.shift_images(settings.image_shift)

    def make_return_moments(self) -> Moments:
        bound = self.settings.max_return
        return Moments() if bound is None else BoundedMoments(bound)

    def horizons(self, count: int) -> Tensor | None:
        """How many rewards each sample sums. Drawn like this, they average to a lambda-return."""
        if self.settings.n_step_lambda == 1 and not self.settings.n_step_fade:
            return None
        chances = self.n_step_lambda.value ** torch.arange(self.settings.n_step, device=self.device)
        return (torch.rand(count, 1, device=self.device) < chances).sum(1)

    def td_target(self, batch: Transitions, next_value: Tensor) -> Tensor:
        """The n-step target. `next_value` has the batch as its last axis."""
        return self.scale_reward(batch.reward) + batch.discount * next_value

    def batch_shape(self, num_envs: int) -> tuple[int, int]:
        spaces, settings = self.blueprint.spaces, self.settings
        # A buffer takes no memory until it is written, so making one is only a check.
        Replay(spaces, np.zeros((num_envs, spaces.action_size), np.float32), settings.buffer_size)
        return settings.batch_size, self.sequence_length
