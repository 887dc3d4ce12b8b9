"""Copying observations and masks out of envs, which may reuse their arrays, and actions in."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from rlcli.spaces import MASK, Arrays, Spaces, join

MaskSource = Callable[[dict[str, Any]], Any]  # from a step's info to its mask


class EnvFaultError(Exception):
    """Env number `index` returned something that breaks its own contract."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem


def mask_source(env: gym.Env[Any, Any], info: dict[str, Any]) -> MaskSource | None:
    if MASK in info:
        return lambda info: info.get(MASK)
    if env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
        return lambda info: method()
    return None


def flat_mask(mask: Any) -> np.ndarray:
    """One flag for every option, from that or from Gymnasium's one array for each choice."""
    if isinstance(mask, dict):
        mask = list(mask.values())
    if isinstance(mask, tuple | list) and not np.isscalar(mask[0]):
        return np.concatenate([flat_mask(part) for part in mask])
    return np.ravel(mask)


class FrameWriter:
    def __init__(self, spaces: Spaces, frames: Arrays) -> None:
        self._targets = [(part, frames[part.name], part.shape) for part in spaces.observation_parts]
        self._masks = frames.get(MASK)

    def observation(self, index: int, obs: Any) -> None:
        for part, array, shape in self._targets:
            try:
                value = part.pick(obs) if part.path else obs
                # Assignment alone would broadcast a wrong shape without a word.
                if (value.shape if type(value) is np.ndarray else np.shape(value)) != shape:
                    raise EnvFaultError(
                        index, f"{part.name} has shape {np.shape(value)}, not {shape}"
                    )
                array[index] = value
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                raise EnvFaultError(index, f"{part.name} cannot be read ({error!r})") from None

    def mask(self, index: int, mask: Any, ended: bool) -> None:
        assert self._masks is not None
        if mask is None and not ended:
            raise EnvFaultError(index, f'info["{MASK}"] is missing')
        flags = np.ones_like(self._masks[index]) if mask is None else flat_mask(mask)
        if flags.shape != self._masks.shape[1:]:
            raise EnvFaultError(index, f"{MASK} has {flags.size} flags, not {self._masks.shape[1]}")
        self._masks[index] = flags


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
