"""An encoder and the dense layers that follow it: everything below a head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlcli.errors import UsageError
from rlcli.nets.encoder import Inputs
from rlcli.nets.layers import MLP, Layers

State = dict[str, Tensor]  # what an agent carries from step to step; all zero as an episode begins


class Trunk(nn.Module):
    """Any module can be the encoder. A recurrent one has a `state_size` and is called like GRU."""

    def __init__(
        self, name: str, encoder: nn.Module, example: Inputs, hidden: Sequence[int], layers: Layers
    ) -> None:
        """`name` is the key of this trunk's recurrent state; `example` is a batch of inputs."""
        super().__init__()
        self.name, self.encoder = name, encoder.eval()
        self.state_size: int = getattr(encoder, "state_size", 0)
        rows = len(next(iter(example.values())) if isinstance(example, dict) else example)
        with torch.no_grad():
            features, _ = self.encode(example, {name: torch.zeros(rows, self.state_size)}, None)
        if features.dim() != 2:
            raise UsageError(
                f"An encoder must return [batch, features], not {list(features.shape)}."
            )
        self.dense = MLP(features.shape[1], hidden, layers)
        self.out_features = self.dense.out_features

    def forward(
        self, inputs: Inputs, state: State, first: Tensor | None = None
    ) -> tuple[Tensor, State]:
        features, state = self.encode(inputs, state, first)
        return self.dense(features), state

    def encode(self, inputs: Inputs, state: State, first: Tensor | None) -> tuple[Tensor, State]:
        if not self.state_size:
            return self.encoder(inputs), state
        features, own_state = self.encoder(inputs, state[self.name], first)
        return features, state | {self.name: own_state}
