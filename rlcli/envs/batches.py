"""Copying observations, masks and numbers out of the batches that a vector env returns."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rlcli.envs.frames import EnvFaultError, FrameWriter, flat_mask
from rlcli.envs.wrappers import layers
from rlcli.placement import as_tensor, is_placed, put, put_rows
from rlcli.spaces import DLPACK_CPU, MASK, Arrays, Spaces, as_array

Info = Mapping[str, Any]
Flags = Any  # one for each env, in an array or a tensor


class BatchWriter:
    """Checks a batch for all envs, or for just some, and copies some rows of it into `frames`.

    Flags such as `ended` are where the frames are, and are read only for rare kinds of batch.
    """

    def __init__(self, spaces: Spaces, frames: Arrays) -> None:
        example: Any = next(iter(frames.values()))
        self._spaces, self._frames, self._count = spaces, frames, len(example)
        self._gpu = example.device if is_placed(example) else None
        self._on_host = spaces.frames(self._count) if self._gpu else frames
        self._each = FrameWriter(spaces, self._on_host)

    def observation(self, obs: Any, rows: Flags | slice) -> None:
        for part in self._spaces.observation_parts:
            try:
                batch = part.pick(obs)
                batch = as_tensor(batch) if self._stays(batch) else part.cast(batch)
            except (LookupError, TypeError) as error:
                raise EnvFaultError(None, f"{part.name} cannot be read ({error!r})") from None
            except ValueError as error:
                raise EnvFaultError(None, f"{part.name} {error}") from None
            self._copy(part.name, batch, self._frames[part.name], rows)

    def _stays(self, value: Any) -> bool:
        return self._gpu is not None and is_placed(value)

    def final_observation(self, obs: Any, ended: Flags, terminated: Flags) -> None:
        """As a batch, or as Gymnasium gives them: an object for each env."""
        if not _holds_objects(obs):
            self.observation(obs, ended)
            return
        terminated = as_array(terminated)
        for row in np.flatnonzero(as_array(ended)).tolist():
            self._each.observation(row, obs[row], terminated[row])
        for part in self._spaces.observation_parts if self._gpu else ():
            put_rows(self._frames[part.name], ended, self._on_host[part.name])

    def masks(self, mask: Any, given: Any, rows: Flags | slice, ended: Flags) -> None:
        """`given` flags the envs that `mask` has a row for. Those that have `ended` need none."""
        masks, space = self._frames[MASK], self._spaces.action
        if mask is None and rows is ended:
            masks[ended] = True
            return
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
            self._copy(MASK, flags, masks, rows)
        if mask is None or given is not None:
            missing = np.ones(self._count, bool) if given is None else ~as_array(given)
            if not isinstance(rows, slice):
                missing &= as_array(rows)
            for row in np.flatnonzero(missing & ~as_array(ended))[:1].tolist():
                raise EnvFaultError(row, f'info["{MASK}"] is missing')
            masks[missing] = True

    def numbers(self, name: str, value: Any) -> Any:
        """One for each env, where the frames are."""
        batch = as_tensor(value) if self._stays(value) else as_array(value)
        if not is_placed(batch) and batch.dtype.kind not in "biuf":
            raise EnvFaultError(None, f"{name} is not a number for each env")
        batch = self._shaped(name, batch, (), self._count)
        return as_tensor(batch).to(self._gpu) if self._gpu else batch

    def _copy(self, name: str, batch: Any, target: Any, rows: Flags | slice) -> None:
        shape = tuple(target.shape[1:])
        if isinstance(rows, slice) or batch.shape[:1] == (self._count,):
            put_rows(target, rows, self._shaped(name, batch, shape, self._count))
        else:
            put(target, rows, self._shaped(name, batch, shape, int(rows.sum())))

    def _shaped(self, name: str, batch: Any, shape: tuple[int, ...], count: int) -> Any:
        """Only axes of length 1 may differ: assignment would broadcast others without a word."""
        if batch.shape == (count, *shape):
            return batch
        found, wanted = ([side for side in x if side != 1] for x in (batch.shape[1:], shape))
        if batch.shape[:1] == (count,) and found == wanted:
            return batch.reshape(count, *shape)
        problem = f"{name} has shape {tuple(batch.shape)}, not {(self._count, *shape)}"
        raise EnvFaultError(None, problem)

    def info(self, info: Info, key: str) -> Any:
        """`info_values` for all envs and one key, where the frames are."""
        if (value := info.get(key)) is None and self._gpu:
            import torch

            return torch.full((self._count,), np.nan, device=self._gpu)
        if not self._stays(value):
            return self.numbers(key, info_values(info, [key], np.arange(self._count)))
        value = as_tensor(value).float()
        value = self.numbers(f'info["{key}"]', value if value.ndim else value.expand(self._count))
        given = info.get(f"_{key}")
        return value if given is None else value.where(self.numbers(key, given) != 0, np.nan)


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
