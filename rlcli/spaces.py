"""Gymnasium spaces as flat lists of arrays: the form that buffers and networks work with."""

import math
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlcli.errors import UsageError

type Arrays = dict[str, np.ndarray]
type Rows = list[int] | np.ndarray  # the numbers of some envs, in order
type Leaf = Box | Discrete[Any] | MultiDiscrete | MultiBinary
type Keys = tuple[Any, ...]
ImageLayout = Literal["auto", "channels_first", "channels_last", "flat"]

MASK = "action_mask"  # travels with the observation, under this name
ACHIEVED, DESIRED = "observation.achieved_goal", "observation.desired_goal"  # of a goal env
MAX_OPTIONS = 1_000_000  # in one discrete part: each option is an input or output of a network
DLPACK_CPU = 1  # its code for host memory
_MIN_IMAGE_SIDE = 16
_SUPPORTED = Box, Discrete, MultiDiscrete, MultiBinary


@dataclass(frozen=True)
class Part:
    """One array of an observation or action, and the keys that lead to it."""

    name: str
    path: Keys
    space: Leaf

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(side) for side in self.space.shape or ())

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype in which rlcli holds it."""
        declared = np.dtype(self.space.dtype)
        if declared.kind == "f":
            return np.dtype(np.float32)
        torch_lacks_it = declared.kind == "u" and declared.itemsize > 1
        return np.dtype(np.int64) if torch_lacks_it else declared

    @cached_property
    def options(self) -> tuple[list[int], list[int]]:
        """For each element of a discrete part: its first value, and how many it can take."""
        match self.space:
            case Discrete(start=start, n=count) | MultiDiscrete(start=start, nvec=count):
                return np.ravel(start).tolist(), np.ravel(count).tolist()
            case MultiBinary():
                return [0] * self.size, [2] * self.size
        return [], []

    def cast(self, value: Any) -> np.ndarray:
        """`value` in this part's dtype. Raise ValueError if more than float precision is lost."""
        try:
            array = as_array(value)
            array = np.array(array.tolist()) if array.dtype == object else array
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"cannot be read ({error})") from None
        if array.dtype.kind not in "biuf":
            raise ValueError(f"cannot be read: {reprlib.repr(value)} is not real numbers")
        if array.dtype == self.dtype:
            return array
        with np.errstate(all="ignore"):
            cast = array.astype(self.dtype)
        if self.dtype.kind != "f" and (changed := array[cast != array]).size:
            raise ValueError(
                f"holds {changed[0]!s}, which does not fit its dtype {self.space.dtype}"
            )
        return cast

    def holds(self, values: np.ndarray) -> np.ndarray:
        """For a batch of values, whether each element lies within the space."""
        if isinstance(self.space, Box):
            return np.asarray((values >= self.space.low) & (values <= self.space.high))
        first, count = (np.reshape(numbers, self.shape) for numbers in self.options)
        return np.asarray((values >= first) & (values < first + count))

    def pick(self, tree: Any) -> Any:
        for key in self.path:
            tree = tree[key]
        return tree


def as_array(value: Any) -> np.ndarray:
    """`np.asarray` that also takes torch tensors, lists of them, and whatever offers DLPack."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "detach"):
        on_host = value.detach().cpu()
        return np.asarray(on_host.float() if "bfloat16" in str(value.dtype) else on_host)
    if hasattr(value, "__dlpack__") and value.__dlpack_device__()[0] != DLPACK_CPU:
        from torch.utils.dlpack import from_dlpack

        return as_array(from_dlpack(value))
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    if isinstance(value, list | tuple) and any(hasattr(item, "detach") for item in value):
        return np.array([as_array(item) for item in value])
    return np.asarray(value)


def split(space: Space[Any], name: str) -> list[Part]:
    """The arrays of `space`, depth first."""
    parts = []
    for path, leaf in _leaves(space):
        own_name = ".".join(map(str, (name, *path)))
        if not isinstance(leaf, _SUPPORTED):
            raise UsageError(
                f"{own_name} is a {type(leaf).__name__} space, which rlcli does not support. It "
                "takes Box, Discrete, MultiDiscrete and MultiBinary, alone or in a Dict or Tuple. "
                + _remedy(space if name == "observation" else leaf)
            )
        parts.append(Part(own_name, path, leaf))
    return parts


def _leaves(space: Space[Any], path: Keys = ()) -> Iterator[tuple[Keys, Space[Any]]]:
    if isinstance(space, Dict | Tuple):
        for key, child in space.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from _leaves(child, (*path, key))
    else:
        yield path, space


def _remedy(space: Space[Any]) -> str:
    """How to do without the unsupported parts of `space`."""
    children = space.items() if isinstance(space, Dict) else ()
    kept = [k for k, child in children if all(isinstance(s, _SUPPORTED) for _, s in _leaves(child))]
    if not kept:
        return "Convert it with a wrapper: env.wrappers=[module.Wrapper]"
    wrapper = "_target_:gymnasium.wrappers.FilterObservation"
    keys = ",".join(map(str, kept))
    return f"To leave it out, add:\n  'env.wrappers=[{{{wrapper},filter_keys:[{keys}]}}]'"


def join(space: Space[Any], arrays: Iterator[Any]) -> Any:
    """Put arrays that come in the order of `split` back into the shape of `space`."""
    if isinstance(space, Dict):
        return {key: join(child, arrays) for key, child in space.items()}
    if isinstance(space, Tuple):
        return tuple(join(child, arrays) for child in space.spaces)
    return next(arrays)


@dataclass(frozen=True)
class Spaces:
    """All that an agent needs to know about an env."""

    observation: Space[Any]
    action: Space[Any]
    masked: bool = False
    frame_stack: int = 1
    image_layout: ImageLayout = "auto"
    critic_only: Sequence[str] = ()  # keys of a Dict observation

    def __post_init__(self) -> None:
        keys = list(self.observation.keys()) if isinstance(self.observation, Dict) else []
        if self.critic_only and not set(self.critic_only) < set(keys):
            raise UsageError(
                f"env.critic_only={list(self.critic_only)} must name some keys of a Dict "
                f"observation, but not all. This one has {', '.join(map(str, keys)) or 'none'}."
            )
        for what, parts in ("observation", self.observation_parts), ("action", self.action_parts):
            if not parts or not all(part.size for part in parts):
                raise UsageError(f"The env's {what} space, or a part of it, is empty.")
            if len({part.name for part in parts}) < len(parts):
                raise UsageError(f"Two parts of the env's {what} space have the same dotted name.")
            for part in parts:
                if (options := sum(part.options[1])) > MAX_OPTIONS:
                    raise UsageError(
                        f"{part.name} has {options:,} options, and the most is {MAX_OPTIONS:,}. "
                        "Split it into a MultiDiscrete of fewer, or make it a Box."
                    )

    @cached_property
    def observation_parts(self) -> list[Part]:
        return split(self.observation, "observation")

    @cached_property
    def for_acting(self) -> Self:
        """These spaces without the parts that only critics see."""
        if not (self.critic_only and isinstance(self.observation, Dict)):
            return self
        kept = [
            (key, part) for key, part in self.observation.items() if key not in self.critic_only
        ]
        return replace(self, observation=Dict(kept), critic_only=())

    @cached_property
    def critic_parts(self) -> list[Part]:
        """Those that only critics see."""
        return [p for p in self.observation_parts if p.path and p.path[0] in self.critic_only]

    @cached_property
    def action_parts(self) -> list[Part]:
        return split(self.action, "action")

    @cached_property
    def action_size(self) -> int:
        """How many continuous numbers an action has."""
        return sum(part.size for part in self.action_parts if isinstance(part.space, Box))

    @cached_property
    def choices(self) -> list[int]:
        """How many options each discrete element of an action has."""
        return [count for part in self.action_parts for count in part.options[1]]

    @property
    def traits(self) -> dict[str, int]:
        """How many images and actions of each kind the env has, as a preset's `when` names them."""
        images = sum(self.layout(part) != "flat" for part in self.observation_parts)
        return {"images": images, "continuous": self.action_size, "discrete": len(self.choices)}

    def frames(self, *leading: int) -> Arrays:
        """Empty arrays for observations, with their masks, under `leading` axes."""
        arrays = {p.name: np.zeros((*leading, *p.shape), p.dtype) for p in self.observation_parts}
        if self.masked:
            arrays[MASK] = np.zeros((*leading, sum(self.choices)), bool)
        return arrays

    def has_option(self, masks: np.ndarray) -> np.ndarray:
        """For [batch, options] masks: whether each choice is left something to choose."""
        return np.logical_or.reduceat(masks, self._first_options, axis=1)

    @cached_property
    def _first_options(self) -> np.ndarray:
        return np.cumsum([0, *self.choices[:-1]])

    def layout(self, part: Part) -> ImageLayout:
        """Where an image has its channels, or "flat" for any other part.

        With four axes, the first is taken for frames that the env stacked itself.
        """
        shape = part.shape[-3:]
        if not isinstance(part.space, Box) or len(part.shape) not in (2, 3, 4):
            return "flat"
        if self.image_layout != "auto":
            return self.image_layout
        pixels, large = part.dtype in (np.uint8, bool), sorted(shape)[-2] >= _MIN_IMAGE_SIDE
        if len(shape) == 2:
            return "channels_first" if pixels and large else "flat"
        if not (pixels or (large and part.space.is_bounded())):
            return "flat"
        if (shape[0] == shape[1]) != (shape[1] == shape[2]):  # the square pair is height and width
            return "channels_last" if shape[0] == shape[1] else "channels_first"
        return "channels_first" if shape[0] < shape[2] else "channels_last"

    def require_fit(self, env: Self, env_name: str) -> None:
        """Refuse an env that a policy for these spaces cannot play."""
        ours, theirs = (
            [(p.name, p.shape, p.options) for p in s.observation_parts] for s in (self, env)
        )
        if ours != theirs or self.action != env.action or self.masked != env.masked:
            raise UsageError(
                f"The policy does not fit {env_name}. It was made for {self}; the env has {env}."
            )

    def __str__(self) -> str:
        shapes = ", ".join(f"{part.name} {list(part.shape)}" for part in self.observation_parts)
        return f"{shapes} and {'masked ' if self.masked else ''}actions {self.action}"

    def to_data(self) -> dict[str, Any]:
        spaces = {"observation": _to_data(self.observation), "action": _to_data(self.action)}
        data = spaces | {k: getattr(self, k) for k in ("masked", "frame_stack", "image_layout")}
        return data | ({"critic_only": list(self.critic_only)} if self.critic_only else {})

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        spaces: dict[str, Any] = {key: _from_data(data[key]) for key in ("observation", "action")}
        return cls(**data | spaces)


def _to_data(space: Any) -> dict[str, Any]:
    match space:
        case Dict():
            return {"kind": "Dict", "spaces": [[k, _to_data(part)] for k, part in space.items()]}
        case Tuple():
            return {"kind": "Tuple", "spaces": [_to_data(part) for part in space.spaces]}
        case Box():
            return {"kind": "Box", "low": space.low, "high": space.high}
        case Discrete():
            return {"kind": "Discrete", "n": space.n, "start": space.start}
        case MultiDiscrete():
            return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    return {"kind": "MultiBinary", "n": space.n}


def _from_data(data: dict[str, Any]) -> Space[Any]:
    match data["kind"]:
        case "Dict":
            return Dict([(key, _from_data(part)) for key, part in data["spaces"]])
        case "Tuple":
            return Tuple([_from_data(part) for part in data["spaces"]])
        case "Box":
            return Box(data["low"], data["high"], dtype=data["low"].dtype)
        case "Discrete":
            return Discrete(data["n"], start=data["start"], dtype=data["n"].dtype)
        case "MultiDiscrete":
            return MultiDiscrete(data["nvec"], start=data["start"], dtype=data["nvec"].dtype)
    return MultiBinary(data["n"])
