"""Layers and encoders: from observations to features."""

from rlcli.nets.cnn import ImpalaCNN, NatureCNN
from rlcli.nets.layers import MLP, Layers
from rlcli.nets.recurrent import GRU, LSTM
from rlcli.nets.trunk import Encoder, Trunk

__all__ = ["GRU", "LSTM", "MLP", "Encoder", "ImpalaCNN", "Layers", "NatureCNN", "Trunk"]
