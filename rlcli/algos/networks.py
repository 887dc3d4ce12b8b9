"""The actor and the state-action critics that algorithms are built of, with their settings."""

from dataclasses import replace
from typing import Annotated, Literal

import torch
from msgspec import Meta
from torch import Tensor, nn

from rlcli.algos.agent import Agent, AgentSettings
from rlcli.heads import Distribution, Head, PolicyHead, Sample
from rlcli.nets.layers import Gain, Layers
from rlcli.nets.trunk import Inputs, State
from rlcli.settings import Fixed, Needs, Positive, Widths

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
        sample, state = self.sample(self(inputs), state)
        # erf turns the normal latent into a uniform action, as smooth over time as the latent is.
        uniform = torch.erf(sample.latent * 0.5**0.5)
        return torch.where(warming_up > 0, uniform, sample.action), state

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
