"""The replay buffer: a ring of slots, each holding one frame and the step taken from it.

Slots link to their neighbours in time. Next observations, frame stacks, n-step returns and
sequences all come from following those links, so each frame is stored once.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcli.buffers.columns import Columns
from rlcli.buffers.transition import Transition
from rlcli.errors import UsageError
from rlcli.placement import is_placed, on_host, put
from rlcli.spaces import Arrays, Spaces

# What happened at a slot. An open one has no action: it is an env's present, or where a time
# limit struck.
OPEN, CONTINUED, TERMINATED = 0, 1, 2

Tensors = dict[str, Tensor]
Rows = np.ndarray | slice


class Replay:
    """Positions count every slot ever written; a position's slot is that modulo the capacity."""

    def __init__(
        self,
        spaces: Spaces,
        action: np.ndarray,
        size: int,
        burn_in: int | None = None,
        keeps_ends: bool = False,
    ) -> None:
        """`action` is an example for all envs; `burn_in` is for sequence replay.

        With `keeps_ends`, a termination's last frame is stored too, as a time limit's always is.
        """
        self._keeps_ends = keeps_ends
        self.num_envs, self.frame_stack = len(action), spaces.frame_stack
        if size < 2 * self.num_envs:  # final frames could crowd out every transition
            raise UsageError(
                f"algo.buffer_size={size} must be at least twice env.num_envs={self.num_envs}."
            )
        frames = spaces.frames(1)
        self.frame_names = list(frames)
        self.placed = [*frames, "action"] if is_placed(action) else []  # these come as tensors
        # Links are distances in slots; zero means that the episode goes no further that way.
        link = np.zeros(1, np.int16 if 4 * self.num_envs < 2**15 else np.int32)
        example = frames | {"action": action, "reward": np.zeros(1, np.float32)}
        example |= {"status": np.zeros(1, np.int8), "ahead": link}
        if self.frame_stack > 1 or burn_in is not None or keeps_ends:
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
        self.is_interrupted = True  # the next step starts episodes, and follows on from nothing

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

    def add(self, step: Transition) -> None:
        arrays = self.arrays
        if self.is_interrupted:
            self.present, self.is_interrupted = self._append(step.obs, behind=0), False
        acted, distance = self._slots(self.present), self._next_position() - self.present
        arrays["action"][acted] = step.choice["action"]
        arrays["reward"][acted] = step.reward
        arrays["status"][acted] = CONTINUED + step.terminated
        arrays["ahead"][acted] = distance
        self.present = self._append(step.next_obs, behind=distance)
        if step.any_ended:
            self._end_episodes(step, self.present - distance)

    def _end_episodes(self, step: Transition, acted: int) -> None:
        """Cut the links across resets. After a time limit, the final frame gets its own slot."""
        arrays = self.arrays
        ahead = arrays["ahead"][self._slots(acted)]
        ahead[step.ended] = 0
        if step.skipped is not None:
            arrays["status"][self._slots(acted)][step.skipped] = OPEN
        if "behind" in arrays:
            arrays["behind"][self._slots(self.present)][step.ended] = 0
        has_last_frame = step.ended & ~step.terminated
        if self._keeps_ends:
            has_last_frame = step.ended & (arrays["status"][self._slots(acted)] != OPEN)
        (kept,) = has_last_frame.nonzero()
        if len(kept):
            positions = self.written + np.arange(len(kept))
            ahead[kept] = distances = positions - (acted + kept)
            self._open(positions % self.capacity, step.final_obs, kept, distances)
            self.written += len(kept)

    def read(self, start: int, stop: int) -> Arrays:
        """A copy of the positions from `start` to `stop`."""
        slots = np.arange(start, stop) % self.capacity
        return on_host({name: array[slots] for name, array in self.arrays.items()})

    def write(self, start: int, arrays: Arrays) -> None:
        """Put back what `read` gave."""
        slots = np.arange(start, start + len(arrays["status"])) % self.capacity
        for name, array in self.arrays.items():
            put(array, slots, arrays[name])

    def state_dict(self) -> dict[str, Any]:
        """All but the positions before `present`, which never change and are saved as they come."""
        return {"present": self.present, "open": self.read(self.present, self.written)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.present = state["present"]
        self.written = self.present + len(state["open"]["status"])
        self.write(self.present, state["open"])

    def _slots(self, position: int) -> slice:
        """A slot for each env."""
        first = position % self.capacity
        return slice(first, first + self.num_envs)

    def _next_position(self) -> int:
        """Where a slot for each env fits without wrapping."""
        room = self.capacity - self.written % self.capacity
        return self.written + room if room < self.num_envs else self.written

    def _append(self, obs: Arrays, behind: int) -> int:
        position = self._next_position()
        if position > self.written:
            self.arrays["status"][self.written % self.capacity :] = OPEN
            if "behind" in self.arrays:
                self.arrays["behind"][self.written % self.capacity :] = 0
        self._open(self._slots(position), obs, slice(None), behind)
        self.written = position + self.num_envs
        return position

    def _open(self, slots: Rows, obs: Arrays, envs: Rows, behind: np.ndarray | int) -> None:
        """Store the newest frames of `envs`, with no action yet."""
        arrays = self.arrays
        for name in self.frame_names:
            arrays[name][slots] = obs[name][envs, -1]
        arrays["status"][slots] = OPEN
        if "behind" in arrays:
            arrays["behind"][slots] = behind


class UniformSampler:
    """`draw` fills `slots` and `weights` in place."""

    def __init__(self, replay: Replay, batch_size: int, rng: np.random.Generator) -> None:
        self.replay, self.rng = replay, rng
        self.slots = np.zeros(batch_size, np.int64)
        self.weights = np.ones(batch_size, np.float32)

    def draw(self, progress: float) -> None:
        status = self.replay.arrays["status"]
        self.slots[:] = self._any_slots(len(self.slots))
        while np.count_nonzero(found := status[self.slots]) < len(found):  # OPEN is zero
            misses = np.flatnonzero(found == OPEN)
            self.slots[misses] = self._any_slots(len(misses))

    def _any_slots(self, count: int) -> np.ndarray:
        oldest = self.replay.oldest
        offsets = (self.rng.random(count) * (self.replay.present - oldest)).astype(np.int64)
        return (offsets + oldest) % self.replay.capacity if oldest else offsets

    def report(self, errors: np.ndarray) -> None:
        """Take note of the errors on the batch that was drawn last."""

    def state_dict(self) -> dict[str, Any]:
        return {"slots": self.slots}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.slots[:] = np.resize(state["slots"], len(self.slots))  # the batch size may be new


class Reader:
    """Reads slots as tensors, and follows the links between them."""

    def __init__(self, replay: Replay, columns: Tensors) -> None:
        """`columns` are those of `replay`, wherever they are, or an excerpt of them."""
        self._replay, self._columns, self._capacity = replay, columns, len(columns["status"])

    def read(self, name: str, slots: Tensor) -> Tensor:
        return self._columns[name].index_select(0, slots)

    def ahead(self, slots: Tensor) -> Tensor:
        """The slots one step on; an episode's last one stays."""
        distance = torch.where(self.read("status", slots) != OPEN, self.read("ahead", slots), 0)
        return (slots + distance) % self._capacity

    def onward(self, slots: Tensor, steps: int) -> list[Tensor]:
        """`slots`, those 1 after, ..., and those `steps` after."""
        path = [slots]
        for _ in range(steps):
            path.append(self.ahead(path[-1]))
        return path

    def before(self, slots: Tensor, steps: int) -> list[Tensor]:
        """The slots `steps` before, ..., and 1 before; an episode's first one repeats."""
        path = [slots]
        for _ in range(steps):
            path.insert(0, (path[0] - self.read("behind", path[0])) % self._capacity)
        return path[:-1]

    def observe(self, slots: Tensor) -> Tensors:
        stack = self._replay.frame_stack
        if stack > 1:
            slots = torch.stack([*self.before(slots, stack - 1), slots], 1).flatten()
        names = self._replay.frame_names
        return {name: torch.unflatten(self.read(name, slots), 0, (-1, stack)) for name in names}


class Transitions:
    """A row for each of `slots`, with what followed it within `n_step` steps.

    `reward` is the discounted sum over those steps, which stop early at an episode's end at
    the present, or after a row's own number in `horizons`. `discount` applies to the value of
    `next_obs`, and is zero after a termination.
    `weight` is the importance weight of prioritised replay.
    """

    def __init__(
        self,
        reader: Reader,
        slots: Tensor,
        weight: Tensor,
        gamma: Tensor,
        n_step: int,
        horizons: Tensor | None = None,
    ) -> None:
        self._reader, self.weight = reader, weight
        self.slots = slots
        self.action = reader.read("action", slots)
        steps, reward = torch.zeros_like(slots), torch.zeros(slots.shape, device=slots.device)
        discount = torch.ones_like(reward)
        for step in range(n_step):
            status = reader.read("status", slots)
            if horizons is not None:
                status = torch.where(step < horizons, status, OPEN)
            acted = status != OPEN
            reward = reward + torch.where(acted, discount * reader.read("reward", slots), 0)
            discount = torch.where(acted, discount * gamma, discount) * (status != TERMINATED)
            slots, steps = torch.where(acted, reader.ahead(slots), slots), steps + acted
        self.reward, self.discount, self._next_slots, self._steps = reward, discount, slots, steps

    @cached_property
    def obs(self) -> Tensors:
        return self._reader.observe(self.slots)

    @cached_property
    def next_obs(self) -> Tensors:
        return self._reader.observe(self._next_slots)

    def per_sample(self, errors: Tensor) -> Tensor:
        """One error for each slot that was sampled."""
        return errors
