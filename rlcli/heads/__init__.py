"""Heads: from features to a distribution over actions, or to values."""

from rlcli.heads.base import Distribution as Distribution
from rlcli.heads.base import Head as Head
from rlcli.heads.base import PolicyHead as PolicyHead
from rlcli.heads.base import Sample as Sample
from rlcli.heads.categorical import Categorical as Categorical
from rlcli.heads.continuous import Deterministic as Deterministic
from rlcli.heads.continuous import Gaussian as Gaussian
from rlcli.heads.continuous import Squashed as Squashed
from rlcli.heads.mixed import Mixed as Mixed
from rlcli.heads.q import Q as Q
from rlcli.heads.q import Quantile as Quantile
