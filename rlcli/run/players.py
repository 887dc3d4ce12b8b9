"""What can play an episode: a run's policy, random actions, or the user's own function."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlcli import seeding
from rlcli.errors import UsageError
from rlcli.policy import Policy
from rlcli.settings.recipe import locate
from rlcli.spaces import MASK, Arrays, Part, Spaces, join
from rlcli.user_modules.finder import NAMES_A_MODULE

RANDOM = "random"


def names_a_run(name: str) -> bool:
    return name != RANDOM and not NAMES_A_MODULE.fullmatch(name)


class Player:
    """Plays one episode in each row of a batch of envs."""

    def __init__(self, name: str, spaces: Spaces) -> None:
        self.name, self.spaces = name, spaces

    def begin(self, row: int, seed: int) -> None:
        """An episode with this seed starts in `row`."""

    def act(self, frames: Arrays, rows: np.ndarray, deterministic: bool) -> Arrays:
        """An action for every row, of which only those in `rows` will be taken."""
        count, parts = len(next(iter(frames.values()))), self.spaces.action_parts
        actions = {part.name: np.zeros((count, *part.shape), part.space.dtype) for part in parts}
        for row in rows.tolist():
            for part, value in zip(parts, self.choose(frames, row), strict=True):
                actions[part.name][row] = value
        return actions

    def choose(self, frames: Arrays, row: int) -> list[np.ndarray]:
        """One row's action, part by part."""
        raise NotImplementedError


class PolicyPlayer(Player):
    def __init__(self, name: str, policy: Policy) -> None:
        super().__init__(name, policy.spaces)
        self._policy = policy

    def begin(self, row: int, seed: int) -> None:
        self._policy.reset([row])

    def act(self, frames: Arrays, rows: np.ndarray, deterministic: bool) -> Arrays:
        return self._policy.act_on_frames(frames, deterministic)


class RandomPlayer(Player):
    """Uniform over what is allowed. Each episode has its own stream, whichever row plays it."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(RANDOM, spaces)
        self._samplers = [deepcopy(part.space) for part in spaces.action_parts]
        # A batched simulator's spare rows move too, in no episode.
        self._streams: dict[int, np.random.Generator] = defaultdict(
            lambda: np.random.default_rng(0)
        )

    def begin(self, row: int, seed: int) -> None:
        self._streams[row] = np.random.default_rng(seeding.derive(seed, "random actions"))

    def choose(self, frames: Arrays, row: int) -> list[np.ndarray]:
        rng, choices = self._streams[row], self.spaces.choices
        scores = (1 + rng.random(sum(choices))) * (frames[MASK][row] if MASK in frames else 1)
        picks = (options.argmax() for options in np.split(scores, np.cumsum(choices)[:-1]))
        values = []
        for part, space in zip(self.spaces.action_parts, self._samplers, strict=True):
            if isinstance(space, Box):
                space._np_random = rng  # a space has no setter for its generator
                values.append(space.sample())
            else:
                values.append(np.reshape([x + next(picks) for x in part.options[0]], part.shape))
        return values


class FunctionPlayer(Player):
    """Calls a function with one raw observation, and with the mask if it has a `mask` parameter."""

    def __init__(self, name: str, spaces: Spaces, function: Callable[..., Any]) -> None:
        super().__init__(name, spaces)
        try:
            signature = inspect.signature(function)
            self._function, self._takes_mask = function, "mask" in signature.parameters
            signature.bind("obs", **dict.fromkeys(["mask"] * self._takes_mask))
        except (TypeError, ValueError) as error:
            raise UsageError(f"{name} cannot be called with one observation: {error}.") from None

    def choose(self, frames: Arrays, row: int) -> list[np.ndarray]:
        spaces = self.spaces
        parts = (frames[p.name][row].astype(p.space.dtype) for p in spaces.observation_parts)
        mask = frames[MASK][row].copy() if MASK in frames else None
        obs = join(spaces.observation, parts)
        action = self._function(obs, mask=mask) if self._takes_mask else self._function(obs)
        try:
            return [_within_space(part, action) for part in spaces.action_parts]
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"{self.name} returned {action!r}, which is no action in {spaces.action}: {error}."
            ) from None


def _within_space(part: Part, action: Any) -> np.ndarray:
    """One part of `action`. Numbers are clipped to their bounds, as a policy's are."""
    value = part.cast(part.pick(action)).reshape(part.shape)
    if not np.isfinite(value).all():
        raise ValueError(f"{part.name} is not finite")
    if isinstance(part.space, Box):
        return np.asarray(value.clip(part.space.low, part.space.high))
    if not part.holds(value[None]).all():
        raise ValueError(f"{part.name} is out of range")
    return value


def scripted_player(name: str, spaces: Spaces, key: str) -> Player:
    """The player for `random` or `module:function`, which the user gave as the setting `key`."""
    if name == RANDOM:
        return RandomPlayer(spaces)
    return FunctionPlayer(name, spaces, locate(name, key))
