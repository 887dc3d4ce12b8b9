"""Returns over a rollout."""

import numpy as np


def generalized_advantages(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    ended: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE (Schulman et al. 2016, eq. 16) over arrays of [time, envs].

    `next_value` is zero after a termination, and the last observation's value after a time limit.
    """
    advantage: np.ndarray = reward + gamma * next_value - value
    decay = np.where(ended, 0, gamma * gae_lambda).astype(advantage.dtype)
    # The backward recursion by doubling: log2(time) passes instead of a Python loop over time.
    reach = 1
    while reach < len(advantage):
        advantage[:-reach] += decay[:-reach] * advantage[reach:]
        decay[:-reach] *= decay[reach:]
        reach *= 2
    return advantage
