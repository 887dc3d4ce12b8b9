"""What an agent knows of each running episode: its latest frames and its recurrent state."""

from collections.abc import Mapping

import numpy as np

from rlcli.spaces import Arrays, Rows, Spaces


class History:
    """Its arrays are changed in place, so that steps can be bound to them."""

    def __init__(self, spaces: Spaces, state_sizes: Mapping[str, int], count: int) -> None:
        self.count = count
        self.obs = spaces.frames(count, spaces.frame_stack)
        self.state = {k: np.zeros((count, size), np.float32) for k, size in state_sizes.items()}
        self._is_stacked = spaces.frame_stack > 1

    def push(self, frames: Arrays) -> None:
        for name, stack in self.obs.items():
            if self._is_stacked:
                stack[:, :-1] = stack[:, 1:]
            stack[:, -1] = frames[name]

    def carry(self, state: Arrays) -> None:
        for name, array in state.items():
            self.state[name][:] = array

    def restart(self, rows: Rows, frames: Arrays) -> None:
        """New episodes begin with `frames` in these rows; a first frame fills its whole stack."""
        for name, stack in self.obs.items():
            stack[rows] = frames[name].take(rows, 0)[:, None]
        for array in self.state.values():
            array[rows] = 0
