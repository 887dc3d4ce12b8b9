"""What DQN and IQN share: their settings, their network and epsilon-greedy exploration."""

import math
from typing import Annotated, Any

import torch
from msgspec import Meta
from torch import Tensor, nn

from rlcli.algos.agent import Agent, Tensors
from rlcli.algos.exploration import HELD, held
from rlcli.algos.off_policy import OffPolicy, OffPolicySettings
from rlcli.buffers.replay import Transitions
from rlcli.buffers.sequences import Features, Sequences
from rlcli.engine.knob import Knob
from rlcli.heads.categorical import Choices
from rlcli.heads.q import ActionValueHead
from rlcli.nets.observations import ObservationCoder, Observations, mask_of
from rlcli.nets.recurrent import RECURRENT
from rlcli.nets.trunk import State
from rlcli.settings import Count, Fixed, Fraction, FractionBelowOne

_IMITATION_TEMPERATURE = 0.05


class QLearningSettings(OffPolicySettings):
    double: bool
    epsilon_start: Fraction
    epsilon_end: Fraction
    epsilon_steps: Count
    epsilon_hold: Fixed[FractionBelowOne] = 0.0
    # An update is unrolled over these many steps, so they bound the time that a build takes.
    sequence_length: Annotated[int, Meta(ge=1, le=256), RECURRENT]
    burn_in: Annotated[Fixed[int], Meta(ge=0, le=256), RECURRENT]


class QNetwork[H: ActionValueHead](nn.Module):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.trunk = agent.make_trunk("q", agent.settings.hidden)
        self.head: H = agent.make_head(self.trunk)

    def features(self, batch: Transitions, observe: ObservationCoder) -> Features:
        """Of a batch's observations and next observations. An RNN starts from zeros."""
        if not isinstance(batch, Sequences):
            return Features(
                now=lambda: self.trunk(observe(batch.obs), {})[0],
                next=lambda: self.trunk(observe(batch.next_obs), {})[0],
            )
        zeros = torch.zeros(len(batch.starts), self.trunk.state_size, device=batch.starts.device)
        return batch.features(lambda obs, *rest: self.trunk(observe(obs), *rest), {"q": zeros})


class QLearner(OffPolicy):
    """Takes the action that its `online` network scores highest, and stores that action's index."""

    online: QNetwork[Any]
    supports_rnn = True
    imitation_weight = 1.0  # the values start from nothing, and are the policy as well

    def scores(self, head: Any, features: Tensor) -> Tensor:
        """[batch, actions]."""
        scores: Tensor = head(features)
        return scores

    def encode_action(self, actions: Tensors) -> Tensor:
        choices = self.blueprint.spaces.choices
        strides = torch.tensor([math.prod(choices[i + 1 :]) for i in range(len(choices))])
        return (super().encode_action(actions) * strides).sum(-1).short()

    def imitation_loss(
        self, obs: Observations, state: State, first: Tensor | None, action: Tensor, noise: float
    ) -> Tensor:
        """That of a softmax policy, which sets the gaps between values and not their level."""
        head, (features, _) = self.online.head, self.online.trunk(self.observe(obs), state, first)
        logits = head.masked(self.scores(head, features) / _IMITATION_TEMPERATURE, mask_of(obs))
        return Choices(logits.log_softmax(-1)[:, None]).imitation_loss(action[:, None], noise)


class EpsilonGreedy(Knob):
    """The fraction of random actions, along its schedule."""

    def __init__(self, agent: Agent, settings: QLearningSettings) -> None:
        start, end, steps = settings.epsilon_start, settings.epsilon_end, settings.epsilon_steps
        super().__init__(start, "linear", end=end, steps=steps)
        self.hold, self.hold_limit = settings.epsilon_hold, settings.noise_hold
        noise_size = 1 + math.prod(agent.blueprint.spaces.choices)
        if self.hold:
            agent.state_sizes["noise"] = noise_size
        if self.hold_limit > 1:
            agent.state_sizes[HELD] = 1 + noise_size

    def perturb(
        self, scores: Tensor, state: State, warming_up: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Put noise in place of some rows' scores, so that their best action is a random one.

        Outside training there is no `warming_up`, and the schedule's end applies.
        """
        epsilon = self.end if warming_up is None else self.value.maximum(warming_up)
        noise = torch.rand(len(scores), 1 + scores.shape[1], device=scores.device)
        if self.hold:
            last = state["noise"]  # zeros as an episode begins
            repeats = (torch.rand_like(last[:, :1]) < self.hold) & (last[:, :1] > 0)
            noise = torch.where(repeats, last, noise)
            state = state | {"noise": noise}
        if warming_up is not None:
            noise, state = held(noise, state, self.hold_limit)
        return torch.where(noise[:, :1] < epsilon, noise[:, 1:], scores), state
