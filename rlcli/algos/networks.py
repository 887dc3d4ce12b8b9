"""The actor and the state-action critics that algorithms are built of, with their settings."""

from dataclasses import replace
from typing import Annotated, Literal

import torch
from msgspec import Meta
from torch import Tensor, nn

from rlcli.algos.agent import Agent, AgentSettings
from rlcli.algos.exploration import HELD, held
from rlcli.algos.off_policy import OffPolicySettings
from rlcli.errors import UsageError
from rlcli.heads import Distribution, Head, PolicyHead, Sample
from rlcli.nets.layers import Gain, Layers
from rlcli.nets.trunk import Inputs, State
from rlcli.settings import Count, Fixed, Needs, Positive, Widths

EnsembleSize = Annotated[Fixed[int], Meta(ge=1, le=100)]
_OWN_TRUNK = Needs("algo.shared_trunk=false", lambda agent: not getattr(agent, "shared", False))


class CriticSettings(AgentSettings):
    """For algorithms with an actor and a critic."""

    actor_hidden: Fixed[Widths | None]
    critic_hidden: Annotated[Fixed[Widths | None], _OWN_TRUNK]
    critic_lr: Annotated[Positive | None, _OWN_TRUNK]
    critic_layer_norm: Annotated[Fixed[bool], _OWN_TRUNK]
    critic_gain: Gain
    critic_loss_weight: Positive

    def widths(self, part: Literal["actor", "critic"]) -> Widths:
        own = self.actor_hidden if part == "actor" else self.critic_hidden
        return self.hidden if own is None else own

    def critic_layers(self, layers: Layers) -> Layers:
        return replace(layers, layer_norm=self.layer_norm or self.critic_layer_norm)


class Actor(nn.Module):
    def __init__(self, agent: Agent, settings: CriticSettings) -> None:
        super().__init__()
        self.trunk = agent.make_trunk("actor", settings.widths("actor"))
        self.head: PolicyHead = agent.make_head(self.trunk)
        spaces = agent.blueprint.spaces
        self.noise_hold = 1 if spaces.choices else settings.noise_hold
        if self.noise_hold > 1:
            agent.state_sizes[HELD] = 1 + spaces.action_size

    def forward(self, inputs: Inputs) -> Distribution:
        """For algorithms with neither an RNN nor masks."""
        distribution: Distribution = self.head(self.trunk(inputs, {})[0])
        return distribution

    def act(
        self, inputs: Inputs, mask: Tensor | None, state: State, deterministic: bool
    ) -> tuple[Tensor, State]:
        features, state = self.trunk(inputs, state)
        distribution = self.head(features, mask)
        if deterministic:
            return distribution.mode(), state
        sample, state = self.sample(distribution, state)
        return sample.action, state

    def explore(self, inputs: Inputs, state: State, warming_up: Tensor) -> tuple[Tensor, State]:
        """A sample of the policy, or a uniform action while `warming_up` is 1."""
        sample, state = self.sample_held(self(inputs), state)
        # erf turns the normal latent into a uniform action, as smooth over time as the latent is.
        uniform = torch.erf(sample.latent * 0.5**0.5)
        return torch.where(warming_up > 0, uniform, sample.action), state

    def sample_held(self, distribution: Distribution, state: State) -> tuple[Sample, State]:
        """Sample as in training, where noise may be held from the last step."""
        sample, state = self.sample(distribution, state)
        if self.noise_hold == 1:
            return sample, state
        latent, state = held(sample.latent, state, self.noise_hold)
        return distribution.sample(latent), state

    def sample(self, distribution: Distribution, state: State) -> tuple[Sample, State]:
        """Sample with noise that follows on from the last step's, if the head smooths it."""
        if not self.head.smoothing:
            return distribution.sample(), state
        latent = self.head.next_latent(state["latent"])
        return distribution.sample(latent), state | {"latent": latent}


class Critics(nn.Module):
    """An ensemble of state-action critics on one encoder. Gives [critics, batch]."""

    def __init__(
        self, agent: Agent, settings: CriticSettings, count: int, outputs: int | None = None
    ) -> None:
        """With a number of `outputs` for each critic, the result has a last axis of those."""
        super().__init__()
        self.outputs, layers = outputs, settings.critic_layers(agent.layers)
        self.trunk = agent.make_trunk("critic", (), layers)
        self.head = Head(
            self.trunk.out_features + agent.blueprint.spaces.action_size,
            outputs or 1,
            layers=replace(layers, copies=count),
            hidden=settings.widths("critic"),
            gain=settings.critic_gain,
            loss_weight=settings.critic_loss_weight,
        )

    def forward(self, inputs: Inputs, action: Tensor, count: int | None = None) -> Tensor:
        """With a `count`, only that many critics run."""
        pairs = torch.cat([self.trunk(inputs, {})[0], action], -1)
        values = self.head.project(pairs.expand(count, -1, -1) if count else pairs)
        return values if self.outputs else values.squeeze(-1)

    def fit(self, inputs: Inputs, action: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The values, and each one's loss against `target`."""
        values = self(inputs, action)
        return values, (values - target).square()


class CategoricalCritics(Critics):
    """Each value is the mean of a histogram, and is learned by classification.

    A target becomes a narrow Gaussian over the bins (HL-Gauss; Farebrother et al. 2024). The
    cross-entropy's gradient is bounded, whatever the size of the error.
    """

    def __init__(
        self, agent: Agent, settings: CriticSettings, count: int, bins: int, max_return: float
    ) -> None:
        super().__init__(agent, settings, count, outputs=bins)
        self.reach = 1.25 * max_return  # room for entropy bonuses, and for returns not yet seen
        edges = torch.linspace(-self.reach, self.reach, bins + 1)
        self.centres = nn.Buffer((edges[1:] + edges[:-1]) / 2, persistent=False)
        self.std = 0.75 * 2 * self.reach / bins

    def forward(self, inputs: Inputs, action: Tensor, count: int | None = None) -> Tensor:
        return (super().forward(inputs, action, count).softmax(-1) * self.centres).sum(-1)

    def fit(self, inputs: Inputs, action: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = super().forward(inputs, action).log_softmax(-1)
        distances = (self.centres - target.clamp(-self.reach, self.reach)[:, None]) / self.std
        wanted = (-0.5 * distances.square()).softmax(-1)
        values = (log_probs.detach().exp() * self.centres).sum(-1)
        return values, -(wanted * log_probs).sum(-1)


class EnsembleSettings(OffPolicySettings, CriticSettings):
    """For algorithms whose actor climbs an ensemble of state-action critics."""

    critics: EnsembleSize
    critic_bins: Fixed[Annotated[int, Meta(ge=2, le=1024)] | None] = None
    policy_delay: Count

    def make_critics(self, agent: Agent) -> Critics:
        if self.critic_bins is None:
            return Critics(agent, self, self.critics)
        if self.max_return is None:
            raise UsageError("algo.critic_bins needs algo.max_return, which says what they span.")
        return CategoricalCritics(agent, self, self.critics, self.critic_bins, self.max_return)
