"""The networks that algorithms are put together from."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from rlcli.algos.agent import Agent
from rlcli.algos.settings import CriticSettings
from rlcli.heads import Distribution, Head, PolicyHead, Sample
from rlcli.nets.composite import Composite
from rlcli.nets.encoder import Inputs
from rlcli.nets.layers import Layers
from rlcli.nets.trunk import State

_WIDE = 256


def critic_layers(agent: Agent, settings: CriticSettings) -> Layers:
    return replace(agent.layers, layer_norm=settings.layer_norm or settings.critic_layer_norm)


class Actor(Composite):
    def __init__(self, agent: Agent, settings: CriticSettings) -> None:
        super().__init__()
        self.trunk = agent.make_trunk("actor", settings.widths("actor"))
        self.head: PolicyHead = agent.make_head(self.trunk)

    def forward(self, inputs: Inputs) -> Distribution:
        """For algorithms with neither memory nor masks."""
        distribution: Distribution = self.head(self.trunk(inputs, {})[0])
        return distribution

    def act(
        self, inputs: Inputs, mask: Tensor | None, state: State, deterministic: bool
    ) -> tuple[Tensor, State]:
        features, state = self.trunk(inputs, state)
        distribution = self.head(features, mask)
        if deterministic:
            return distribution.mode(), state
        sample, state = self.draw(distribution, state)
        return sample.action, state

    def draw(self, distribution: Distribution, state: State) -> tuple[Sample, State]:
        """Sample with noise that follows on from the last step's, if the head smooths it."""
        if not self.head.smoothing:
            return distribution.sample(), state
        latent = self.head.next_latent(state["latent"])
        return distribution.sample(latent), state | {"latent": latent}


class Critics(Composite):
    """State-action critics on one encoder. Returns [critics, batch].

    Narrow ones are one batched head, which saves calls. Wide ones are a head each, so that threads
    can split every layer by rows and keep their own rows in their own cache.
    """

    def __init__(self, agent: Agent, settings: CriticSettings, count: int) -> None:
        super().__init__()
        layers, hidden = critic_layers(agent, settings), settings.widths("critic")
        self.trunk = agent.make_trunk("critic", (), layers)
        is_wide = max(hidden, default=0) >= _WIDE
        self.head, *others = (
            Head(
                self.trunk.out_features + agent.blueprint.spaces.action_size,
                out_features=1,
                layers=layers if is_wide else replace(layers, copies=count),
                hidden=hidden,
                gain=settings.critic_gain,
                loss_weight=settings.critic_loss_weight,
            )
            for _ in range(count if is_wide else 1)
        )
        self.other_heads = nn.ModuleList(others)

    def forward(self, inputs: Inputs, action: Tensor) -> Tensor:
        pairs = self._pairs(inputs, action)
        values = [head(pairs).view(-1, len(pairs)) for head in (self.head, *self.other_heads)]
        return torch.cat(values) if self.other_heads else values[0]

    def first(self, inputs: Inputs, action: Tensor) -> Tensor:
        """The first critic's values alone."""
        return self.head.project(self._pairs(inputs, action)).view(-1, len(action))[0]

    def _pairs(self, inputs: Inputs, action: Tensor) -> Tensor:
        return torch.cat([self.trunk(inputs, {})[0], action], -1)
