"""Heads: from features to a distribution over actions, or to values."""

from rlcli.heads.base import Distribution, Head, PolicyHead, Sample
from rlcli.heads.categorical import Categorical
from rlcli.heads.deterministic import Deterministic
from rlcli.heads.gaussian import Gaussian
from rlcli.heads.mixed import Mixed
from rlcli.heads.q import Q
from rlcli.heads.quantile import Quantile
from rlcli.heads.squashed import Squashed

__all__ = [
    "Categorical",
    "Deterministic",
    "Distribution",
    "Gaussian",
    "Head",
    "Mixed",
    "PolicyHead",
    "Q",
    "Quantile",
    "Sample",
    "Squashed",
]
