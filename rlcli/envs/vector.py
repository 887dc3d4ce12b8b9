"""What every vectorizer offers: envs that step together, and are reset once they have ended.

Until then, `frames` holds an episode's true last observation, whichever library runs underneath.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from rlcli.envs.frames import EnvFaultError
from rlcli.spaces import MASK, Arrays, Rows, Spaces

NO_ROWS = np.zeros(0, np.int64)


class Endings(NamedTuple):
    """The envs whose episodes a step ended."""

    rows: np.ndarray
    info: np.ndarray  # [rows, env.info_keys]; NaN where a value is not known
    played: np.ndarray | None = None  # which of them count as episodes, if not all


class Envs:
    """`reset` and `step` fill `frames`, `reward`, `terminated` and `lives` in place."""

    is_batched = False  # one simulator, which takes one seed and cannot start one env afresh
    skipped: np.ndarray | None = None  # the latest step's rows that are not to be learned from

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

    def reset(self, rows: Rows, seeds: Sequence[int] | None = None) -> None:
        raise NotImplementedError

    def step(self, actions: Arrays) -> Endings | None:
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

    def check(self, ended: np.ndarray = NO_ROWS) -> None:
        """Raise EnvFaultError for values that would silently spoil training.

        Nothing bootstraps from a terminated episode, so a NaN in its last observation is zeroed.
        """
        for name, array in self._floats:
            if not all_true(finite := np.isfinite(array)):
                excused = NO_ROWS if name == "reward" else ended[self.terminated[ended]]
                for index in _failing(finite, excused):
                    value = array[index][~finite[index]][0]
                    raise EnvFaultError(index, f"{name} is not finite ({value})")
                array[_failing(finite)] = 0
        for name, starts, counts in self._discrete:
            offsets = self.frames[name].reshape(self.count, -1) - starts
            _require((offsets >= 0) & (offsets < counts), ended, f"{name} lies outside its space")
        if self.spaces.masked:
            _require(self.spaces.has_option(self.frames[MASK]), ended, f"{MASK} allows no action")


def all_true(flags: np.ndarray) -> bool:
    """As `flags.all()`, whose overhead on a small array would show in every step."""
    return 0 not in flags.tobytes()


def _failing(holds: np.ndarray, excused: np.ndarray = NO_ROWS) -> list[int]:
    """The rows in which not everything holds."""
    fails = np.asarray(~holds.reshape(len(holds), -1).all(1))
    fails[excused] = False
    return list(fails.nonzero()[0].tolist())


def _require(holds: np.ndarray, ended: np.ndarray, problem: str) -> None:
    """Raise unless all of a row holds, or its episode has ended: nothing acts on that row."""
    if not all_true(holds):
        for index in _failing(holds, ended):
            raise EnvFaultError(index, problem)
