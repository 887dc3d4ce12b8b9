"""Copying observations, masks and numbers out of the batches that a vector env returns."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rlcli.envs.frames import EnvFaultError, FrameWriter, flat_mask
from rlcli.envs.wrappers import layers
from rlcli.placement import as_tensor, is_placed, put
from rlcli.spaces import DLPACK_CPU, MASK, Arrays, Spaces, as_array

Info = Mapping[str, Any]


class BatchWriter:
    """Checks a batch for all envs, or for just some rows, and copies those rows into `frames`."""

    def __init__(self, spaces: Spaces, frames: Arrays) -> None:
        self._spaces, self._frames, example = spaces, frames, next(iter(frames.values()))
        self._count, self._is_placed = len(example), is_placed(example)
        self._on_host = spaces.frames(self._count) if self._is_placed else frames
        self._each = FrameWriter(spaces, self._on_host)

    def observation(self, obs: Any, rows: np.ndarray | slice) -> None:
        for part in self._spaces.observation_parts:
            try:
                batch = part.pick(obs)
                batch = as_tensor(batch) if self._stays(batch) else part.cast(batch)
            except (LookupError, TypeError) as error:
                raise EnvFaultError(None, f"{part.name} cannot be read ({error!r})") from None
            except ValueError as error:
                raise EnvFaultError(None, f"{part.name} {error}") from None
            put(self._frames[part.name], rows, self._rows(part.name, batch, rows, part.shape))

    def _stays(self, value: Any) -> bool:
        return self._is_placed and is_placed(value)

    def final_observation(self, obs: Any, rows: np.ndarray, terminated: np.ndarray) -> None:
        """As a batch, or as Gymnasium gives them: an object for each env."""
        if _holds_objects(obs):
            for row in rows.tolist():
                self._each.observation(row, obs[row], terminated[row])
            for part in self._spaces.observation_parts if self._is_placed else ():
                put(self._frames[part.name], rows, self._on_host[part.name][rows])
        else:
            self.observation(obs, rows)

    def masks(self, mask: Any, given: Any, rows: np.ndarray | slice, ended: np.ndarray) -> None:
        """`given` flags the envs that `mask` has a row for. Those that have `ended` need none."""
        masks, space = self._frames[MASK], self._spaces.action
        missing = np.full(self._count, mask is None) if given is None else ~as_array(given)
        for row in np.arange(self._count)[rows][(missing & ~ended)[rows]][:1].tolist():
            raise EnvFaultError(row, f'info["{MASK}"] is missing')
        if mask is not None:
            try:
                if self._stays(mask):
                    flags = as_tensor(mask).reshape(mask.shape[0], -1)
                elif _holds_objects(mask):
                    flags = np.array([flat_mask(own, space) for own in mask])
                else:
                    flags = flat_mask(_without_flags(mask), space, batched=True)
            except (TypeError, ValueError) as error:
                raise EnvFaultError(None, f"{MASK} cannot be read ({error})") from None
            put(masks, rows, self._rows(MASK, flags, rows, tuple(masks.shape[1:])))
        if (missing & ended).any():
            masks[missing & ended] = True

    def numbers(self, name: str, value: Any, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """One number for each of `rows`."""
        if (batch := as_array(value)).dtype.kind not in "biuf":
            raise EnvFaultError(None, f"{name} is not a number for each env")
        return self._rows(name, batch, rows, ())

    def _rows(
        self, name: str, batch: np.ndarray, rows: np.ndarray | slice, shape: tuple[int, ...]
    ) -> np.ndarray:
        """Only axes of length 1 may differ: assignment would broadcast others without a word."""
        if batch.shape == (self._count, *shape):
            return batch[rows]
        sides = tuple(side for side in shape if side != 1)
        if batch.ndim and tuple(side for side in batch.shape[1:] if side != 1) == sides:
            if len(batch) == self._count:
                return batch.reshape(-1, *shape)[rows]
            if isinstance(rows, np.ndarray) and len(batch) == len(rows):
                return batch.reshape(-1, *shape)
        raise EnvFaultError(None, f"{name} has shape {batch.shape}, not {(self._count, *shape)}")


def _holds_objects(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _without_flags(node: Any) -> Any:
    """Beside each `key` of a dict in `info`, Gymnasium puts `_key`: the envs that gave it."""
    if not isinstance(node, Mapping):
        return node
    flags = {f"_{key}" for key in node}
    return {key: _without_flags(value) for key, value in node.items() if key not in flags}


def info_values(info: Info, keys: Sequence[str], rows: np.ndarray) -> np.ndarray:
    """[rows, keys], with NaN for what an env did not give."""
    values = np.full((len(rows), len(keys)), np.nan)
    for number, key in enumerate(keys):
        if info.get(key) is not None:
            given = as_array(info[f"_{key}"])[rows] if f"_{key}" in info else True
            try:
                batch = as_array(info[key])
                own = batch[rows].reshape(len(rows)) if batch.ndim else batch  # or one for all envs
                values[:, number] = np.where(given, own.astype(float), np.nan)
            except (IndexError, TypeError, ValueError):
                raise EnvFaultError(None, f'info["{key}"] is not a number for each env') from None
    return values


def mask_method(env: VectorEnv) -> Callable[[], Any] | None:
    """The env's `action_masks`, or one that asks each env in Gymnasium's own vector envs."""
    for layer in layers(env):
        if callable(method := getattr(layer, "action_masks", None)):
            return method  # type: ignore[no-any-return]
    core = env.unwrapped
    if not isinstance(core, SyncVectorEnv | AsyncVectorEnv):
        return None
    has_method = all(core.call("has_wrapper_attr", "action_masks"))
    return (lambda: np.fromiter(core.call("action_masks"), object)) if has_method else None


def converter(example: Any) -> Callable[[np.ndarray], Any]:
    """From NumPy to arrays of the same library as `example`, on the same device."""
    if isinstance(example, np.ndarray) or not hasattr(example, "__dlpack__"):
        return np.asarray
    import torch

    if isinstance(example, torch.Tensor):
        return partial(torch.as_tensor, device=example.device)
    if hasattr(example, "__array_namespace__"):
        library = example.__array_namespace__()
    else:
        library = sys.modules[type(example).__module__.partition(".")[0]]
    kind, index = example.__dlpack_device__()
    device = "cpu" if kind == DLPACK_CPU else f"cuda:{index}"
    return lambda array: library.from_dlpack(torch.as_tensor(array, device=device))
