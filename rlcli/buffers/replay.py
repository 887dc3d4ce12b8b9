"""The replay buffer: a ring of slots, each holding one frame and the step taken from it.

Slots link to their neighbours in time. Next observations, frame stacks, n-step returns and
sequences all come from following those links, so each frame is stored once.
"""

from typing import Any

import numpy as np

from rlcli.buffers.columns import Columns
from rlcli.errors import UsageError
from rlcli.spaces import Arrays, Spaces

# What happened at a slot. An open one has no action: it is an env's present, or where a time
# limit struck.
OPEN, CONTINUED, TERMINATED = 0, 1, 2


class Replay:
    """Positions count every slot ever written; a position's slot is that modulo the capacity."""

    def __init__(
        self, spaces: Spaces, action: np.ndarray, size: int, burn_in: int | None = None
    ) -> None:
        """`action` is an example for all envs; `burn_in` is for sequence replay."""
        self.num_envs, self.frame_stack = len(action), spaces.frame_stack
        if size < 2 * self.num_envs:  # final frames could crowd out every transition
            raise UsageError(
                f"algo.buffer_size={size} must be at least twice env.num_envs={self.num_envs}."
            )
        frames = spaces.frames(1)
        self.frame_names = list(frames)
        # Links are distances in slots; zero means that the episode goes no further that way.
        link = np.zeros(1, np.int16)
        example = frames | {"action": action, "reward": np.zeros(1, np.float32)}
        example |= {"status": np.zeros(1, np.int8), "ahead": link}
        if self.frame_stack > 1 or burn_in is not None:
            example["behind"] = link
        step_span = 3 * self.num_envs  # a step's frames, its final frames, and a skip at the wrap
        self._window = size + step_span
        self.capacity = self._window + step_span * (self.frame_stack - 1 + (burn_in or 0))
        self.columns = Columns(
            example, self.capacity, f"A replay buffer of {size:,} steps", "Lower algo.buffer_size."
        )
        self.arrays = self.columns.arrays
        self.written = 0
        self.present = 0  # the position of the envs' current frames; all before it is final
        self._previous = 0

    @property
    def oldest(self) -> int:
        """The first position that may be sampled: the frames that lead up to it are still held."""
        return max(0, self.written - self._window)

    @property
    def held(self) -> int:
        """The first position that has not been overwritten."""
        return max(0, self.written - self.capacity)

    def rows_in(self, size: int) -> int:
        """How many slots make `size` bytes; at least one."""
        return max(1, size * self.capacity // self.columns.nbytes)

    def begin(self, frames: Arrays) -> None:
        """Start an episode in every env."""
        self.present = self._append(frames, self.num_envs, behind=0)

    def add(
        self, action: np.ndarray, reward: np.ndarray, terminated: np.ndarray, frames: Arrays
    ) -> None:
        """One step of every env, which led to `frames`."""
        arrays, slots = self.arrays, self._slots(self.present, self.num_envs)
        distance = self._next_position(self.num_envs) - self.present
        arrays["action"][slots] = action
        arrays["reward"][slots] = reward
        arrays["status"][slots] = CONTINUED + terminated
        arrays["ahead"][slots] = distance
        self._previous = self.present
        self.present = self._append(frames, self.num_envs, behind=distance)

    def restart(self, env: int, frames: Arrays) -> None:
        """The episode of `env` ended at the last step, and `frames[...][env]` begins the next."""
        arrays, last_step = self.arrays, self._previous + env
        last_slot, present = last_step % self.capacity, (self.present + env) % self.capacity
        if arrays["status"][last_slot] == TERMINATED:
            arrays["ahead"][last_slot] = 0
        else:  # its value is needed, so the final frame moves to a slot of its own
            final = {name: arrays[name][present] for name in self.frame_names}
            distance = self.written - last_step
            self._append(final, 1, behind=distance)
            arrays["ahead"][last_slot] = distance
        for name in self.frame_names:
            arrays[name][present] = frames[name][env]
        if "behind" in arrays:
            arrays["behind"][present] = 0

    def read(self, start: int, stop: int) -> Arrays:
        """A copy of the positions from `start` to `stop`."""
        slots = np.arange(start, stop) % self.capacity
        return {name: array[slots] for name, array in self.arrays.items()}

    def write(self, start: int, arrays: Arrays) -> None:
        """Put back what `read` gave."""
        slots = np.arange(start, start + len(arrays["status"])) % self.capacity
        for name, array in self.arrays.items():
            array[slots] = arrays[name]

    def state_dict(self) -> dict[str, Any]:
        """All but the positions before `present`, which never change and are saved as they come."""
        return {"present": self.present, "open": self.read(self.present, self.written)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.present = state["present"]
        self.written = self.present + len(state["open"]["status"])
        self.write(self.present, state["open"])

    def _slots(self, position: int, count: int) -> slice:
        first = position % self.capacity
        return slice(first, first + count)

    def _next_position(self, count: int) -> int:
        """Where `count` slots fit without wrapping."""
        room = self.capacity - self.written % self.capacity
        return self.written + room if room < count else self.written

    def _append(self, frames: Arrays, count: int, behind: int) -> int:
        arrays, position = self.arrays, self._next_position(count)
        if position > self.written:
            arrays["status"][self.written % self.capacity :] = OPEN
        slots = self._slots(position, count)
        for name in self.frame_names:
            arrays[name][slots] = frames[name]
        arrays["status"][slots] = OPEN
        if "behind" in arrays:
            arrays["behind"][slots] = behind
        self.written = position + count
        return position
