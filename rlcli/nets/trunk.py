"""Everything below a head: an encoder, and the dense layers that follow it."""

import math
from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal

import torch
from torch import Tensor, nn

from rlcli.errors import UsageError
from rlcli.nets.cnn import ImpalaCNN, NatureCNN
from rlcli.nets.layers import MLP, Layers
from rlcli.nets.recurrent import GRU, LSTM, RECURRENT
from rlcli.settings import Count, Needs

Shape = tuple[int, ...]
Inputs = Tensor | dict[str, Tensor]  # a tensor, or one for each part of a Dict or Tuple
State = dict[str, Tensor]  # what an agent carries from step to step; all zero as an episode begins

IMAGES = Needs("image observations", lambda agent: agent.observe.images)


class Encoder(nn.Module):
    """The built-in one: a CNN for each image, all parts joined, then any preprocessor and RNN."""

    def __init__(
        self,
        input_shape: Shape | dict[str, Shape],
        images: Collection[int] = (),
        layers: Layers = Layers(),
        *,
        cnn: Annotated[Literal["nature", "impala"], IMAGES] = "nature",
        cnn_features: Annotated[Count, IMAGES] = 512,
        preprocessor: Any = None,
        memory: Literal["gru", "lstm"] | None = None,
        memory_size: Annotated[Count, RECURRENT] = 64,
    ) -> None:
        """`images` holds the positions of the parts that are images."""
        super().__init__()
        shapes = list(input_shape.values()) if isinstance(input_shape, dict) else [input_shape]
        convolutional = NatureCNN if cnn == "nature" else ImpalaCNN
        self.parts = nn.ModuleList(
            convolutional(shape, cnn_features, layers=layers) if i in images else nn.Flatten()
            for i, shape in enumerate(shapes)
        )
        width = sum(cnn_features if i in images else math.prod(s) for i, s in enumerate(shapes))
        self.preprocessor: nn.Module | None = None
        if preprocessor is not None:
            is_built = isinstance(preprocessor, nn.Module)
            self.preprocessor = preprocessor if is_built else preprocessor(in_features=width)
            with torch.no_grad():
                width = self.preprocessor.eval()(torch.zeros(2, width)).shape[1]
        self.state_size = 0
        if memory is not None:
            self.embedding = MLP(width, [memory_size], layers)
            self.memory = (GRU if memory == "gru" else LSTM)(memory_size, memory_size, layers)
            self.state_size = self.memory.state_size

    def forward(
        self, inputs: Inputs, state: Tensor | None = None, first: Tensor | None = None
    ) -> Any:
        """Return the features; with an RNN, the features and the next recurrent state."""
        tensors = inputs.values() if isinstance(inputs, dict) else [inputs]
        encoded = [part(tensor) for part, tensor in zip(self.parts, tensors, strict=True)]
        features = torch.cat(encoded, -1) if len(encoded) > 1 else encoded[0]
        if self.preprocessor is not None:
            features = self.preprocessor(features)
        if not self.state_size:
            return features
        embedded = self.embedding(features)
        outputs, state = self.memory(embedded, state, first)
        return embedded + outputs, state  # a skip connection: the present need not pass the gates


class Trunk(nn.Module):
    """Any module can be the encoder. A recurrent one has a `state_size` and is called like GRU."""

    def __init__(
        self, name: str, encoder: nn.Module, example: Inputs, hidden: Sequence[int], layers: Layers
    ) -> None:
        """`name` is the key of this trunk's recurrent state; `example` is a batch of inputs."""
        super().__init__()
        self.name, self.encoder = name, encoder.eval()
        self._parts = list(example) if isinstance(example, dict) else []  # it sees no others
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
        if isinstance(inputs, dict):
            inputs = {key: inputs[key] for key in self._parts}
        if not self.state_size:
            return self.encoder(inputs), state
        features, own_state = self.encoder(inputs, state[self.name], first)
        return features, state | {self.name: own_state}
