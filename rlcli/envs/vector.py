"""What every vectorizer offers: envs that step together and reset only when told to.

Because nothing resets by itself, `frames` holds an episode's true last observation when it ends,
and a reset is never a step, whichever library runs underneath.
"""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlcli.envs.frames import EnvFaultError
from rlcli.spaces import MASK, Arrays, Spaces

# The envs whose episodes ended, with their chosen info values.
Endings = dict[int, dict[str, float]]


class Envs:
    """`reset` and `step` fill `frames`, `reward`, `terminated` and `lives` in place."""

    def __init__(self, spaces: Spaces, count: int) -> None:
        self.spaces, self.count = spaces, count
        self.frames = spaces.frames(count)
        self.reward = np.zeros(count)
        self.terminated = np.zeros(count, bool)
        self.lives = np.zeros(count, np.int64)
        floats = {name: array for name, array in self.frames.items() if array.dtype.kind == "f"}
        self._floats = list((floats | {"reward": self.reward}).items())
        self._discrete = [
            (part.name, np.array(part.options[0]), np.array(part.options[1]))
            for part in spaces.observation_parts
            if not isinstance(part.space, Box)
        ]

    def reset(self, indices: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        raise NotImplementedError

    def step(self, actions: Arrays) -> Endings:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any] | None:
        """What would bring the envs back to this moment, or None if nothing can."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Return whether the envs are back at what `frames` holds. If not, they must be reset."""
        return False

    @property
    def arrays(self) -> Arrays:
        """Everything that a reset or a step fills in."""
        return self.frames | {
            "reward": self.reward,
            "terminated": self.terminated,
            "lives": self.lives,
        }

    def close(self) -> None:
        pass

    def check(self, ended: Container[int] = ()) -> None:
        """Raise EnvFaultError for values that would silently spoil training.

        Nothing bootstraps from a terminated episode, so a NaN in its last observation is zeroed.
        """
        for name, array in self._floats:
            if not all_true(finite := np.isfinite(array)):
                for index in np.unique(np.nonzero(~finite)[0]).tolist():
                    if name == "reward" or not (index in ended and self.terminated[index]):
                        value = array[index][~finite[index]][0]
                        raise EnvFaultError(index, f"{name} is not finite ({value})")
                    array[index] = 0
        for name, starts, counts in self._discrete:
            offsets = self.frames[name].reshape(self.count, -1) - starts
            _require((offsets >= 0) & (offsets < counts), ended, f"{name} lies outside its space")
        if self.spaces.masked:
            _require(self.spaces.has_option(self.frames[MASK]), ended, f"{MASK} allows no action")


def all_true(flags: np.ndarray) -> bool:
    """As `flags.all()`, whose overhead on a small array would show in every step."""
    return 0 not in flags.tobytes()


def _require(holds: np.ndarray, ended: Container[int], problem: str) -> None:
    """Raise unless all of a row holds, or its episode has ended: nothing acts on that row."""
    if not all_true(holds):
        for index in np.flatnonzero(~holds.all(1)).tolist():
            if index not in ended:
                raise EnvFaultError(index, problem)
