"""What a source of experience hands to a buffer."""

from dataclasses import dataclass

import numpy as np

from rlcli.spaces import Arrays


@dataclass
class Transition:
    """One step of every env, with a row for each. The source overwrites its arrays in place.

    Observations are stacks of frames, [envs, frames, ...]. States are the agent's recurrent ones.
    """

    obs: Arrays
    state: Arrays
    first: np.ndarray  # `obs` began an episode
    choice: Arrays  # what the agent's `explore` asked to store
    reward: np.ndarray
    terminated: np.ndarray  # nothing follows to bootstrap from
    ended: np.ndarray  # the env was reset, after a termination or a time limit
    final_obs: Arrays  # what came before that reset, in the rows that `ended`
    final_state: Arrays
    next_obs: Arrays  # what the agent acts on next
    next_state: Arrays
    any_ended: bool = True  # False lets a buffer skip `ended`, which with few envs is most steps
    # Rows not to learn from, which also count as `ended` and `terminated`. If an episode led up to
    # one, it stops at that row's `obs` as at a time limit.
    skipped: np.ndarray | None = None
