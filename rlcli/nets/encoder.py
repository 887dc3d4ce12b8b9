"""The built-in encoder, which fits itself to any observation."""

import math
from collections.abc import Collection, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rlcli.nets.cnn import ImpalaCNN, NatureCNN
from rlcli.nets.composite import Composite
from rlcli.nets.layers import MLP, Layers
from rlcli.nets.recurrent import GRU, LSTM, Recurrent
from rlcli.settings import Count

Shape = tuple[int, ...]
Inputs = Tensor | dict[str, Tensor]  # a tensor, or one for each part of a Dict or Tuple


class Encoder(Composite):
    """Images through a CNN each, all parts joined, then an optional preprocessor and memory."""

    def __init__(
        self,
        input_shape: Shape | dict[str, Shape],
        images: Collection[int] = (),
        layers: Layers = Layers(),
        *,
        cnn: Literal["nature", "impala"] = "nature",
        cnn_features: Count = 512,
        preprocessor: Any = None,
        memory: Literal["gru", "lstm"] | None = None,
        memory_size: Count = 64,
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
        """Return the features; with memory, the features and the next state."""
        embedded = self._embed(inputs)
        if not self.state_size:
            return embedded
        remembered, state = self.memory(embedded, state, first)
        return embedded + remembered, state  # the present need not pass through the gates

    @staticmethod
    def side_by_side(
        encoders: Sequence["Encoder"], inputs: Inputs, states: Sequence[Tensor], first: Tensor
    ) -> list[Tensor]:
        """The features of each of several encoders whose memories are alike."""
        embedded = [encoder._embed(inputs) for encoder in encoders]
        memories = [encoder.memory for encoder in encoders]
        remembered = Recurrent.side_by_side(memories, embedded, states, first)
        return [now + past for now, past in zip(embedded, remembered, strict=True)]

    def _embed(self, inputs: Inputs) -> Tensor:
        tensors = inputs.values() if isinstance(inputs, dict) else [inputs]
        encoded = [part(tensor) for part, tensor in zip(self.parts, tensors, strict=True)]
        features: Tensor = torch.cat(encoded, -1) if len(encoded) > 1 else encoded[0]
        if self.preprocessor is not None:
            features = self.preprocessor(features)
        if self.state_size:
            features = self.embedding(features)
        return features
