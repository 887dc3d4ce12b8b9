"""Copying observations and masks out of envs, which may reuse their arrays, and actions in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from rlcli.spaces import MASK, Arrays, Part, Spaces, as_array, join, split


class EnvFaultError(Exception):
    """Env number `index`, or a whole batch, returned something that breaks its own contract."""

    def __init__(self, index: int | None, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem


def mask_source(env: gym.Env[Any, Any], info: dict[str, Any]) -> Callable[[Any], Any] | None:
    """A function from a step's info to its mask, if the env whose reset gave `info` has masks."""
    if info.get(MASK) is not None:
        return lambda info: info.get(MASK)
    if env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
        return (lambda info: method()) if callable(method) else None
    return None


def flat_mask(mask: Any, space: gym.Space[Any], batched: bool = False) -> np.ndarray:
    """One flag for every option, from that or from masks nested as `space.sample` takes them."""
    if mask is None:
        return np.ones(sum(sum(part.options[1]) for part in split(space, "action")), bool)
    if isinstance(mask, Mapping) and isinstance(space, Dict):
        if unknown := mask.keys() - space.keys():
            raise ValueError(f"the action space has no part {unknown.pop()!r}")
        parts = [(mask.get(key), child) for key, child in space.items()]
    elif isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        is_nested = isinstance(space, Tuple) and len(space) == len(mask)
        parts = [(own, space[i] if is_nested else space) for i, own in enumerate(mask)]  # type: ignore[index]
    else:
        flags = as_array(mask)
        if flags.dtype.kind not in "biuf":
            raise TypeError(f"it holds {flags.dtype} values")
        if flags.dtype.kind == "f" and (others := flags[(flags != 0) & (flags != 1)]).size:
            raise ValueError(f"it holds {others[0]:g}, and a flag is 0 or 1")
        return flags.reshape(len(flags), -1) if batched and flags.ndim > 1 else flags.ravel()
    flat = [flat_mask(own, child, batched) for own, child in parts]
    if batched:  # a part with one mask for all rows may stand beside parts with one for each
        rows = np.broadcast_shapes(*(own.shape[:-1] for own in flat))
        flat = [np.broadcast_to(own, (*rows, own.shape[-1])) for own in flat]
    return np.concatenate(flat, -1)


class FrameWriter:
    """Checks what one env returned, and copies it into that env's row of `frames`."""

    def __init__(self, spaces: Spaces, frames: Arrays) -> None:
        self._targets = [  # with the dtypes that need no check
            (part, frames[part.name], part.shape, {part.dtype, part.space.dtype})
            for part in spaces.observation_parts
        ]
        self._masks, self._action_space = frames.get(MASK), spaces.action

    def observation(self, index: int, obs: Any, terminated: bool = False) -> None:
        """Nothing bootstraps from a `terminated` observation, so it may be None or not finite."""
        for part, array, shape, dtypes in self._targets:
            try:
                value = part.pick(obs) if part.path else obs
            except (LookupError, TypeError) as error:
                if terminated and _is_blank(obs):
                    continue
                raise EnvFaultError(index, f"{part.name} cannot be read ({error!r})") from None
            if type(value) is np.ndarray and value.shape == shape and value.dtype in dtypes:
                array[index] = value
            elif not (terminated and _is_blank(value)):
                array[index] = _conformed(index, part, value)

    def mask(self, index: int, mask: Any, ended: bool) -> None:
        assert self._masks is not None
        if mask is None and not ended:
            raise EnvFaultError(index, f'info["{MASK}"] is missing')
        try:
            flags = flat_mask(mask, self._action_space)
        except (TypeError, ValueError) as error:
            raise EnvFaultError(index, f"{MASK} cannot be read ({error})") from None
        if flags.shape != self._masks.shape[1:]:
            raise EnvFaultError(index, f"{MASK} has {flags.size} flags, not {self._masks.shape[1]}")
        self._masks[index] = flags


def _conformed(index: int, part: Part, value: Any) -> np.ndarray:
    try:
        array = part.cast(value)
    except ValueError as error:
        raise EnvFaultError(index, f"{part.name} {error}") from None
    if array.shape == part.shape:
        return array
    # Only axes of length 1 may differ: assignment would broadcast other shapes without a word.
    if array.squeeze().shape != tuple(side for side in part.shape if side != 1):
        raise EnvFaultError(index, f"{part.name} has shape {array.shape}, not {part.shape}")
    return array.reshape(part.shape)


def _is_blank(value: Any) -> bool:
    """Whether `value` is None, or holds a None, a NaN or an infinity."""
    try:
        return not np.isfinite(as_array(value).astype(float)).all()
    except (TypeError, ValueError, RuntimeError):
        return False


def number(index: int, field: str, value: Any) -> float:
    """The one number in a scalar, list, array or tensor."""
    try:
        return float(value if isinstance(value, float | int) else as_array(value).item())
    except (TypeError, ValueError):
        raise EnvFaultError(index, f"{field} is not a number ({value!r})") from None


def each_action(spaces: Spaces, actions: Arrays) -> Sequence[Any]:
    """One action for each env, in the shapes and dtypes of the action space."""
    columns = []
    for part in spaces.action_parts:
        batch = actions[part.name].astype(part.space.dtype)  # a copy, which the env may keep
        is_scalar_box = not part.shape and isinstance(part.space, Box)
        columns.append([np.asarray(value) for value in batch] if is_scalar_box else batch)
    if not spaces.action_parts[0].path:
        return columns[0]  # type: ignore[return-value]
    return [join(spaces.action, iter(parts)) for parts in zip(*columns, strict=True)]
