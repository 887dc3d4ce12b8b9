"""Implicit quantile networks (Dabney et al. 2018); Munchausen targets (Vieillard et al. 2020)."""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn

from rlcli.algos.agent import Blueprint, Tensors
from rlcli.algos.off_policy import ERRORS
from rlcli.algos.q_learning import EpsilonGreedy, QLearner, QLearningSettings, QNetwork
from rlcli.buffers.replay import Transitions
from rlcli.buffers.sequences import Features
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Target
from rlcli.heads import Quantile
from rlcli.heads.categorical import take
from rlcli.heads.q import quantile_huber
from rlcli.nets.cost import Cost, cost_of
from rlcli.nets.observations import Observations, mask_of
from rlcli.nets.trunk import State
from rlcli.settings import Fraction, Needs, Positive, PositiveFraction

_FractionCount = Annotated[int, Meta(ge=1, le=1024)]
_MUNCHAUSEN = Needs("algo.munchausen above 0", lambda agent: agent.settings.munchausen)


class IQNSettings(QLearningSettings):
    fractions: _FractionCount
    target_fractions: _FractionCount
    acting_fractions: _FractionCount
    kappa: Positive
    cvar: PositiveFraction
    munchausen: Fraction
    munchausen_temperature: Annotated[Positive, _MUNCHAUSEN]


class IQN(QLearner):
    Settings = IQNSettings
    settings: IQNSettings
    online: QNetwork[Quantile]
    heads = (Quantile,)

    def __init__(self, settings: IQNSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self.online = QNetwork(self)
        self.target = Target(self.online)
        self.optimizer = self.make_optimizer(self.online)
        self.epsilon = EpsilonGreedy(self, settings)
        self.kappa, self.cvar = Knob(settings.kappa), Knob(settings.cvar)
        self.munchausen = Knob(settings.munchausen)
        self.temperature = Knob(settings.munchausen_temperature)
        count = settings.acting_fractions
        self.midpoints = nn.Buffer((torch.arange(count)[None] + 0.5) / count, persistent=False)
        if self.is_recurrent:
            self.sequence_length, self.burn_in = settings.sequence_length, settings.burn_in

    def scores(self, head: Quantile, features: Tensor) -> Tensor:
        """Each action's mean return over its worst `cvar` fraction of outcomes."""
        return head.forward(features, self.cvar.value * self.midpoints).values.mean(-1)

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        head = self.online.head
        features, state = self.online.trunk(self.observe(obs), state)
        scores = self.scores(head, features)
        if not deterministic:
            scores, state = self.epsilon.perturb(scores, state)
        return head.combinations[head.masked(scores, mask_of(obs)).argmax(-1)], state

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        head, warming_up = self.online.head, self.warming_up.value
        features, state = self.online.trunk(self.observe(obs), state)
        scores, state = self.epsilon.perturb(self.scores(head, features), state, warming_up)
        choice = head.masked(scores, mask_of(obs)).argmax(-1)
        return head.combinations[choice], {"action": choice.short()}, state

    def update(self, batch: Transitions) -> Tensors:
        online = self.online.features(batch, self.observe)
        with torch.no_grad():
            targets = self.targets(batch, online, self.target.network.features(batch, self.observe))
        values, fractions = self.online.head(online.now(), self.settings.fractions)
        taken = take(values.transpose(1, 2), batch.action[:, None])
        errors = quantile_huber(taken, fractions, targets, self.kappa.value)
        loss = (batch.weight * errors).mean()
        self.optimizer.minimize(self.online.head.loss_weight.value * loss)
        self.target.follow(self.optimizer, self.tau.value)
        return {"loss/quantile": loss, "train/q": taken.mean(), ERRORS: batch.per_sample(errors)}

    def targets(self, batch: Transitions, online: Features, target: Features) -> Tensor:
        """Samples of the return, [batch, target_fractions]."""
        settings, head, next_features = self.settings, self.target.network.head, target.next()
        values = head(next_features, settings.target_fractions).values
        if settings.double:
            scores = self.scores(self.online.head, online.next())
        else:  # a risk-neutral choice can reuse the quantiles at hand
            scores = values.mean(-1) if settings.cvar == 1 else self.scores(head, next_features)
        scores = head.masked(scores, mask_of(batch.next_obs))
        if not settings.munchausen:
            return self.td_target(batch, take(values.permute(2, 0, 1), scores.argmax(-1))).T

        policy, log_policy = self.soft_policy(scores)
        soft_value = (policy * (values.permute(2, 0, 1) - log_policy)).sum(-1)
        scores = head.masked(self.scores(head, target.now()), mask_of(batch.obs))
        bonus = take(self.soft_policy(scores)[1], batch.action).clamp(min=-1)
        return (self.munchausen.value * bonus + self.td_target(batch, soft_value)).T

    def soft_policy(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The softmax policy, and its logarithm times the temperature."""
        log_policy = (scores / self.temperature.value).log_softmax(-1)
        return log_policy.exp(), self.temperature.value * log_policy

    def quantiles(self, obs: Observations, state: State, fractions: Tensor) -> Tensor:
        features, _ = self.online.trunk(self.observe(obs), state)
        return self.online.head.forward(features, fractions).values

    def diagnostics(self, obs: Observations, state: State) -> Tensors:
        values = self.quantiles(obs, state, self.midpoints)
        return {"q": values.mean(-1), "quantile_range": values.amax(-1) - values.amin(-1)}

    def cost(self) -> Cost:
        """The head runs once for each fraction."""
        settings, trunk, head = self.settings, cost_of(self.online.trunk), cost_of(self.online.head)
        is_scored = settings.double or settings.munchausen or settings.cvar < 1
        scored = settings.acting_fractions if is_scored else 0
        passes = max(settings.fractions, settings.target_fractions, scored)
        pairs = 4 * settings.fractions * settings.target_fractions  # the loss's working arrays
        multiply_adds = trunk.multiply_adds + settings.fractions * head.multiply_adds
        return Cost(multiply_adds, trunk.floats + passes * head.floats + pairs)
