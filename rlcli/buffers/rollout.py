"""The rollout of an on-policy algorithm, served as minibatches of steps or of short sequences."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlcli.buffers.columns import Columns
from rlcli.buffers.transition import Transition
from rlcli.placement import is_placed
from rlcli.spaces import Arrays, as_array

_STATE = "state."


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


@dataclass(frozen=True)
class Minibatch:
    """Rows in time order: step 0 of every sequence, then step 1, and so on."""

    obs: dict[str, Tensor]
    state: dict[str, Tensor]  # as each sequence began
    first: Tensor | None  # [time, sequences]: which steps begin an episode
    raw_action: Tensor
    log_prob: Tensor  # zero if the agent stored none
    value: Tensor
    advantage: Tensor
    target: Tensor  # the return that the critic should have predicted
    weight: Tensor  # sums to 1; zero for the padding that keeps all minibatches one size

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.weight).sum()


class Rollout:
    def __init__(
        self, step: Transition, steps: int, sequence_length: int, device: torch.device
    ) -> None:
        """`step` is an example."""
        self.steps, self.sequence_length = steps, sequence_length
        self.num_envs = envs = step.num_envs
        self._obs_names, self._state_names = list(step.obs), list(step.state)
        numbers = "log_prob", "reward", "final_value", "advantage", "target"
        example: Arrays = dict.fromkeys(numbers, np.zeros(1, np.float32))
        example |= dict.fromkeys(("first", "ended", "real"), np.zeros(1, bool))
        example |= step.obs | step.choice | {_STATE + k: v for k, v in step.state.items()}
        padded = math.ceil(steps / sequence_length) * sequence_length
        self.columns = Columns(
            example, padded * envs, "The rollout", "Lower algo.rollout_steps or env.num_envs."
        )
        self.columns.mirror_on(device, [name for name, x in example.items() if is_placed(x)])
        self.by_time = {
            name: array.reshape(padded, envs, *array.shape[1:])[:steps]
            for name, array in self.columns.arrays.items()
        }
        self.by_time["real"][:] = True
        rows = np.arange(padded * envs).reshape(padded, envs)
        self.sequence_starts = rows[::sequence_length].ravel()
        self.filled = 0

    def add(self, step: Transition) -> None:
        arrays, start, step = self.columns.arrays, self.filled * self.num_envs, step.fresh()
        rows = slice(start, start + len(step.reward))
        for name, array in (step.obs | step.choice).items():
            arrays[name][rows] = array
        for name, array in step.state.items():
            arrays[_STATE + name][rows] = array
        arrays["first"][rows] = step.first
        arrays["reward"][rows] = step.reward
        arrays["ended"][rows] = step.terminated
        arrays["final_value"][rows] = 0
        if step.skipped is not None:
            arrays["real"][rows] = ~step.skipped
        self.filled = rows.stop // self.num_envs

    def truncate(self, cut: np.ndarray, final_value: np.ndarray) -> None:
        """`cut` flags which of the latest rows stopped short, at states that have `final_value`."""
        arrays, stop = self.columns.arrays, self.filled * self.num_envs
        arrays["ended"][stop - len(cut) : stop][cut] = True
        arrays["final_value"][stop - len(cut) : stop][cut] = final_value

    def finish(
        self, reward: np.ndarray, last_value: np.ndarray, gamma: float, gae_lambda: float
    ) -> None:
        """Work out the advantages, from the rewards as the agent wants them scaled."""
        value, ended = as_array(self.by_time["value"]), self.by_time["ended"]
        following = np.concatenate([value[1:], as_array(last_value)[None]])
        next_value = np.where(ended, self.by_time["final_value"], following)
        # A skipped step gets no TD error, so the one before it bootstraps from its value.
        reward = np.where(self.by_time["real"], reward, value)
        advantage = generalized_advantages(reward, value, next_value, ended, gamma, gae_lambda)
        self.by_time["advantage"][:] = advantage
        self.by_time["target"][:] = advantage + value
        self.columns.upload()
        self.filled = 0

    def usable_starts(self) -> np.ndarray:
        """`sequence_starts`, with -1 for the sequences in which every step was skipped."""
        real = self.columns.arrays["real"].reshape(-1, self.sequence_length, self.num_envs)
        return np.where(real.any(1).ravel(), self.sequence_starts, -1)

    def explained_variance(self) -> float:
        """Of the last finished rollout's returns, by its values."""
        if not (real := self.by_time["real"]).any():
            return 0.0
        variance = self.by_time["target"][real].var(dtype=float)
        unexplained = self.by_time["advantage"][real].var(dtype=float)
        return float(1 - unexplained / variance) if variance > 0 else 0.0

    def minibatch(self, starts: Tensor) -> Minibatch:
        """The sequences that begin at the rows `starts`, where -1 is padding."""
        tensors, length = self.columns.tensors, self.sequence_length
        wanted, starts = starts >= 0, starts.clamp(min=0)
        rows, first = starts, None
        if length > 1:
            grid = starts + self.num_envs * torch.arange(length, device=starts.device)[:, None]
            rows, first = grid.flatten(), tensors["first"][grid]
            wanted = (tensors["real"][grid] & wanted).flatten()

        def column(name: str, rows: Tensor = rows) -> Tensor:
            return tensors[name].index_select(0, rows)

        return Minibatch(
            obs={name: column(name) for name in self._obs_names},
            state={name: column(_STATE + name, starts) for name in self._state_names},
            first=first,
            raw_action=column("raw_action"),
            log_prob=column("log_prob"),
            value=column("value"),
            advantage=column("advantage"),
            target=column("target"),
            weight=wanted / wanted.sum(),
        )
