"""How the batches that are drawn from the replay buffer reach the device that learns from them."""

import numpy as np
import torch

from rlcli.buffers.columns import Columns
from rlcli.buffers.replay import Reader, Replay
from rlcli.console import say
from rlcli.engine.cuda import gpu

_FRACTION_OF_A_GPU = 0.5  # of its free memory; updates need the rest
_UPLOAD_BYTES = 1 << 26  # bounds the pinned memory that a resume takes


class Feed:
    """After `deliver`, a step finds the drawn transitions at `slots`, through `reader`.

    The CPU reads the buffer itself, so there is nothing to deliver.
    """

    def __init__(self, replay: Replay, columns: Columns, slots: np.ndarray) -> None:
        self._replay, self._columns, self.slots = replay, columns, slots
        self.reader = Reader(replay, columns.tensors)

    def deliver(self) -> None:
        pass


class Mirror(Feed):
    """The GPU holds a copy of the whole buffer, and is sent what is new."""

    def __init__(self, replay: Replay, drawn: np.ndarray, device: torch.device) -> None:
        replay.columns.mirror_on(device)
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
    """The buffer stays on the host. Each drawn slot is sent with its neighbours, laid in a row."""

    def __init__(
        self, replay: Replay, drawn: np.ndarray, device: torch.device, reach: tuple[int, int]
    ) -> None:
        self._source, self._drawn = Reader(replay, replay.columns.tensors), torch.from_numpy(drawn)
        self._before, self._after = reach
        span = self._before + 1 + self._after
        columns = Columns(replay.arrays, len(drawn) * span, "A batch", "Lower algo.batch_size.")
        columns.mirror_on(device)
        super().__init__(replay, columns, np.arange(len(drawn)) * span + self._before)

    def deliver(self) -> None:
        source, drawn = self._source, self._drawn
        path = [*source.before(drawn, self._before), *source.onward(drawn, self._after)]
        slots = torch.stack(path, 1).flatten().numpy()
        for name, array in self._columns.arrays.items():
            np.take(self._replay.arrays[name], slots, 0, out=array, mode="clip")  # unbuffered
            if name in ("ahead", "behind"):
                array[:] = array != 0  # neighbours in time are now one slot apart
        self._columns.upload()


def feed_for(
    replay: Replay, drawn: np.ndarray, device: torch.device, reach: tuple[int, int]
) -> Feed:
    """A sampler fills `drawn`. A batch reads `reach` steps before and after those slots."""
    if not gpu.is_gpu(device):
        return Feed(replay, replay.columns, drawn)
    if replay.columns.nbytes <= _FRACTION_OF_A_GPU * gpu.free_memory(device):
        return Mirror(replay, drawn, device)
    size = f"{replay.columns.nbytes / 1e9:,.1f} GB"
    say(f"The replay buffer ({size}) would crowd {device}, so it stays in host memory.")
    return Excerpt(replay, drawn, device, reach)
