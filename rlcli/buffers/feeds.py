"""How the batches that are drawn from the replay buffer reach the device that learns from them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from rlcli.buffers.columns import Columns
from rlcli.buffers.hindsight import Hindsight
from rlcli.buffers.replay import Reader, Replay
from rlcli.console import say
from rlcli.engine.cuda import gpu
from rlcli.spaces import Arrays

_FRACTION_OF_A_GPU = 0.5  # of its free memory; updates need the rest
_UPLOAD_BYTES = 1 << 26  # bounds the pinned memory that a resume takes


class Draw(NamedTuple):
    """Some rows of a batch: the `slots` of `replay`, which a sampler fills in place."""

    replay: Replay
    slots: np.ndarray
    hindsight: Hindsight | None = None


class Feed:
    """After `deliver`, a step finds the drawn transitions at `slots`, through `reader`.

    The CPU reads the buffer itself, so there is nothing to deliver.
    """

    def __init__(self, replay: Replay, columns: Columns, slots: np.ndarray) -> None:
        self._replay, self._columns, self.slots = replay, columns, slots
        self.reader = Reader(replay, columns.tensors)

    def deliver(self) -> None:
        pass

    def deliver_for_update(self) -> None:
        """As `deliver`, with any changes that take random draws."""
        self.deliver()


class Mirror(Feed):
    """The GPU holds a copy of the whole buffer, and is sent what is new."""

    def __init__(self, replay: Replay, drawn: np.ndarray, device: torch.device) -> None:
        replay.columns.mirror_on(device, replay.placed)
        super().__init__(replay, replay.columns, drawn)
        self._final = self._written = 0  # the buffer's `present` and `written` when last sent

    def deliver(self) -> None:
        replay = self._replay
        if replay.written == self._written:
            return
        position, most = max(self._final, replay.held), replay.rows_in(_UPLOAD_BYTES)
        while position < replay.written:
            slot = position % replay.capacity
            count = min(most, replay.written - position, replay.capacity - slot)
            self._columns.upload(slice(slot, slot + count))
            position += count
        self._final, self._written = replay.present, replay.written


class Excerpt(Feed):
    """The buffers stay on the host. Each drawn slot is sent with its neighbours, laid in a row.

    Since those are copies, they can come from several buffers and be relabelled on the way, and no
    update need know of it.
    """

    def __init__(self, draws: Sequence[Draw], device: torch.device, reach: tuple[int, int]) -> None:
        self._before, self._after = reach
        replay, counts = draws[0].replay, [len(draw.slots) for draw in draws]
        rows, span = sum(counts), self._before + 1 + self._after
        columns = Columns(replay.arrays, rows * span, "A batch", "Lower algo.batch_size.")
        columns.mirror_on(device)
        super().__init__(replay, columns, np.arange(rows) * span + self._before)
        windows = {k: v.reshape(rows, span, *v.shape[1:]) for k, v in columns.arrays.items()}
        self._parts = [
            (draw, {name: array[stop - count : stop] for name, array in windows.items()})
            for draw, count, stop in zip(draws, counts, accumulate(counts), strict=True)
        ]

    def deliver(self) -> None:
        for draw, windows in self._parts:
            self._copy(draw, windows)
        self._columns.upload()

    def deliver_for_update(self) -> None:
        for draw, windows in self._parts:
            self._copy(draw, windows)
            if draw.hindsight:
                draw.hindsight.relabel(draw.slots, windows)
        self._columns.upload()

    def _copy(self, draw: Draw, windows: Arrays) -> None:
        replay, starts = draw.replay, torch.from_numpy(draw.slots)
        source = Reader(replay, replay.columns.tensors)
        path = [*source.before(starts, self._before), *source.onward(starts, self._after)]
        slots = torch.stack(path, 1).numpy()
        for name, window in windows.items():
            if name in ("ahead", "behind"):  # neighbours in time are now one slot apart
                window[...] = replay.arrays[name][slots] != 0
            else:
                np.take(replay.arrays[name], slots, 0, out=window, mode="clip")  # unbuffered


def feed_for(draws: Sequence[Draw], device: torch.device, reach: tuple[int, int]) -> Feed:
    """A batch reads `reach` steps before and after the slots that are drawn."""
    (replay, drawn, hindsight), *others = draws
    if hindsight or others:
        return Excerpt(draws, device, reach)
    if not gpu.is_gpu(device):
        return Feed(replay, replay.columns, drawn)
    if replay.columns.nbytes <= _FRACTION_OF_A_GPU * gpu.free_memory(device):
        return Mirror(replay, drawn, device)
    size = f"{replay.columns.nbytes / 1e9:,.1f} GB"
    say(f"The replay buffer ({size}) would crowd {device}, so it stays in host memory.")
    return Excerpt(draws, device, reach)
