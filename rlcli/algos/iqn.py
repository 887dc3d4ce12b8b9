"""Implicit quantile networks (Dabney et al. 2018); Munchausen targets (Vieillard et al. 2020)."""

import torch
from torch import Tensor, nn

from rlcli.algos.agent import Blueprint, Tensors, activations, weight_count
from rlcli.algos.losses import quantile_huber
from rlcli.algos.off_policy import ERRORS, OffPolicy, OffPolicySettings, Update
from rlcli.algos.settings import BurnIn, Fractions, SequenceLength
from rlcli.buffers.batches import Features, Transitions
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Target
from rlcli.heads import Quantile
from rlcli.heads.categorical import FORBIDDEN, take
from rlcli.heads.quantile import Quantiles
from rlcli.nets.composite import Composite
from rlcli.nets.observations import Observations, mask_of
from rlcli.nets.trunk import State, Trunk
from rlcli.settings import Count, Fraction, FractionBelowOne, Positive, PositiveFraction


class IQNSettings(OffPolicySettings):
    fractions: Fractions
    target_fractions: Fractions
    acting_fractions: Fractions
    kappa: Positive
    cvar: PositiveFraction
    double: bool
    munchausen: Fraction
    munchausen_temperature: Positive
    epsilon_start: Fraction
    epsilon_end: Fraction
    epsilon_steps: Count
    epsilon_hold: FractionBelowOne = 0.0
    sequence_length: SequenceLength
    burn_in: BurnIn

    fixed = (*OffPolicySettings.fixed, "burn_in", "epsilon_hold")


class QuantileNetwork(Composite):
    def __init__(self, trunk: Trunk, head: Quantile) -> None:
        super().__init__()
        self.trunk, self.head = trunk, head


class IQN(OffPolicy):
    Settings = IQNSettings
    settings: IQNSettings
    heads = (Quantile,)
    takes_memory = True

    def __init__(self, settings: IQNSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        trunk = self.make_trunk("q", settings.hidden)
        self.online = QuantileNetwork(trunk, self.make_head(trunk))
        self.optimizer = self.make_optimizer(self.online)
        self.target = Target(self.online)
        self.kappa, self.cvar = Knob(settings.kappa), Knob(settings.cvar)
        self.munchausen = Knob(settings.munchausen)
        self.temperature = Knob(settings.munchausen_temperature)
        self.epsilon = Knob(
            settings.epsilon_start, "linear", end=settings.epsilon_end, steps=settings.epsilon_steps
        )
        count = settings.acting_fractions
        self.midpoints = nn.Buffer((torch.arange(count)[None] + 0.5) / count, persistent=False)
        if settings.epsilon_hold:
            self.state_sizes["dice"] = 1 + len(self.online.head.combinations)
        if self.is_recurrent:
            self.sequence_length, self.burn_in = settings.sequence_length, settings.burn_in

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        # The schedule's end rather than its present value, which a saved policy does not keep.
        choice, state = self._choose(obs, state, None if deterministic else self.epsilon.end)
        return self.online.head.combinations[choice], state

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        choice, state = self._choose(obs, state, self.epsilon.value.maximum(self.warming_up.value))
        return self.online.head.combinations[choice], {"action": choice.short()}, state

    def _choose(
        self, obs: Observations, state: State, epsilon: Tensor | float | None
    ) -> tuple[Tensor, State]:
        features, state = self.online.trunk(self.observe(obs), state)
        scores = self._scores(self.online, features)
        if epsilon is not None:
            noise = torch.rand(len(scores), 1 + scores.shape[1], device=scores.device)
            if hold := self.settings.epsilon_hold:
                last = state["dice"]  # zeros as an episode begins
                held = (torch.rand_like(last[:, :1]) < hold) & (last[:, :1] > 0)
                noise = torch.where(held, last, noise)
                state = state | {"dice": noise}
            scores = torch.where(noise[:, :1] < epsilon, noise[:, 1:], scores)
        return self._masked(scores, obs).argmax(-1), state

    def _scores(self, network: QuantileNetwork, features: Tensor) -> Tensor:
        """Each action's mean return over its worst `cvar` share of outcomes."""
        return network.head.forward(features, self.cvar.value * self.midpoints).values.mean(-1)

    def _masked(self, scores: Tensor, obs: Observations) -> Tensor:
        mask = mask_of(obs)
        return scores if mask is None else scores.where(self.online.head.allowed(mask), FORBIDDEN)

    def updates(self) -> list[Update]:
        return [Update(self.update)]

    def update(self, batch: Transitions) -> Tensors:
        online = self._features(self.online, batch)
        with torch.no_grad():
            targets = self._targets(batch, online, self._features(self.target.network, batch))
        values, fractions = self.online.head(online.now(), self.settings.fractions)
        taken = take(values.transpose(1, 2), batch.action[:, None])
        errors = quantile_huber(taken, fractions, targets, self.kappa.value)
        loss = (batch.weight * errors).mean()
        self.optimizer.minimize(self.online.head.loss_weight.value * loss)
        self.target.follow(self.optimizer, self.tau.value)
        return {"loss/quantile": loss, "train/q": taken.mean(), ERRORS: batch.per_sample(errors)}

    def _targets(self, batch: Transitions, online: Features, target: Features) -> Tensor:
        """Samples of the return, [batch, target_fractions]."""
        settings, network, later = self.settings, self.target.network, target.later()
        values = network.head(later, settings.target_fractions).values
        if settings.double:
            scores = self._scores(self.online, online.later())
        else:  # a risk-neutral choice can reuse the quantiles at hand
            scores = values.mean(-1) if settings.cvar == 1 else self._scores(network, later)
        scores = self._masked(scores, batch.next_obs)
        if not settings.munchausen:
            return self.td_target(batch, take(values.permute(2, 0, 1), scores.argmax(-1))).T
        policy, log_policy = self._soft_policy(scores)
        soft_value = (policy * (values.permute(2, 0, 1) - log_policy)).sum(-1)
        _, log_policy = self._soft_policy(
            self._masked(self._scores(network, target.now()), batch.obs)
        )
        bonus = self.munchausen.value * take(log_policy, batch.action).clamp(min=-1)
        return (bonus + self.td_target(batch, soft_value)).T

    def _soft_policy(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The softmax policy, and its logarithm times the temperature."""
        log_policy = (scores / self.temperature.value).log_softmax(-1)
        return log_policy.exp(), self.temperature.value * log_policy

    def _features(self, network: QuantileNetwork, batch: Transitions) -> Features:
        rows, device = len(batch.slots) // self.sequence_length, batch.slots.device
        blank = {k: torch.zeros(rows, size, device=device) for k, size in self.state_sizes.items()}
        return batch.features(lambda obs, *rest: network.trunk(self.observe(obs), *rest), blank)

    def quantiles(self, obs: Observations, state: State, fractions: Tensor) -> Quantiles:
        return self.online.head.forward(self.online.trunk(self.observe(obs), state)[0], fractions)

    def diagnostics(self, obs: Observations, state: State) -> Tensors:
        values = self.quantiles(obs, state, self.midpoints).values
        return {"q": values.mean(-1), "quantile_range": values.amax(-1) - values.amin(-1)}

    def floats_per_sample(self) -> int:
        settings = self.settings
        scored = settings.double or settings.munchausen or settings.cvar < 1
        passes = max(settings.fractions, settings.target_fractions)
        passes = max(passes, settings.acting_fractions) if scored else passes
        pairs = 4 * settings.fractions * settings.target_fractions  # the loss's working arrays
        return super().floats_per_sample() + passes * activations(self.online.head) + pairs

    def multiplies_per_sample(self) -> int:
        trunk, head = weight_count(self.online.trunk), weight_count(self.online.head)
        return trunk + self.settings.fractions * head

    def idle_settings(self) -> dict[str, str]:
        soft = () if self.settings.munchausen else ("algo.munchausen_temperature",)
        return super().idle_settings() | dict.fromkeys(soft, "algo.munchausen above 0")
