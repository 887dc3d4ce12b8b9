"""Demonstrations: whole episodes, laid out as a replay buffer so that its readers serve both."""

import hashlib
from functools import cached_property

import numpy as np

from rlcli.buffers.replay import CONTINUED, OPEN, Replay
from rlcli.spaces import Arrays, Spaces

_FEWEST_EPISODES_TO_SPLIT = 10


class Demonstrations(Replay):
    """Each episode's slots follow one another, and end with its last frame."""

    def __init__(self, spaces: Spaces, action: np.ndarray, slots: int) -> None:
        super().__init__(spaces, action, slots, keeps_ends=True)

    def add_episode(
        self, frames: Arrays, action: np.ndarray, reward: np.ndarray, terminated: bool
    ) -> None:
        arrays, start, last = self.arrays, self.written, self.written + len(reward)
        for name in self.frame_names:
            arrays[name][start : last + 1] = frames[name]
        arrays["action"][start:last], arrays["reward"][start:last] = action, reward
        arrays["status"][start:last] = CONTINUED
        arrays["status"][last - 1] += terminated
        arrays["ahead"][start:last] = arrays["behind"][start + 1 : last + 1] = 1
        self.written = self.present = last + 1

    def split(self, held_out: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The slots to learn from, and those to validate on, in random order.

        Neighbouring steps are alike, so whole episodes are held out unless there are too few.
        """
        acted = self.arrays["status"][: self.written] != OPEN
        slots, groups = np.flatnonzero(acted), np.cumsum(~acted)[acted]
        if groups[-1] + 1 < _FEWEST_EPISODES_TO_SPLIT:
            groups = np.arange(len(slots))
        count = groups[-1] + 1
        is_held = (rng.permutation(count) < np.clip(round(held_out * count), 1, count - 1))[groups]
        return slots[~is_held], rng.permutation(slots[is_held] if count > 1 else slots)

    @cached_property
    def digest(self) -> str:
        checksum = hashlib.sha256()
        for array in self.arrays.values():
            checksum.update(array.data)
        return checksum.hexdigest()
