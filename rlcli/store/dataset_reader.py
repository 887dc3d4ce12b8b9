"""Reading anyone's Minari dataset, with every episode checked and none of its code run."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlcli.errors import UsageError, import_extra
from rlcli.paths import user_path
from rlcli.spaces import MASK, Arrays, Part, Spaces, split
from rlcli.store.dataset_writer import Trajectory

_METADATA = "metadata.json"
_ROUNDING = 1e-6  # of a bound, by which an action in another precision may pass it


def find_dataset(name: str) -> Path:
    """The `data` folder of a dataset that is named by either folder, or by a local Minari id."""
    path = user_path(name, "demos")
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    for folder in path / "data", path, root / name / "data":
        if os.path.isfile(folder / _METADATA):
            return folder.absolute()
    raise UsageError(
        f"demos={name} is neither a Minari dataset's folder nor an id under {root}. "
        "rlcli record writes one."
    )


class DatasetReader:
    def __init__(self, folder: Path, spaces: Spaces) -> None:
        minari = import_extra("minari", "minari", "demos=")
        self._folder, self._spaces = folder, spaces
        kind = minari.dataset.minari_storage.MinariStorage
        try:
            metadata = kind.read_raw_metadata(folder)
            # For a space that is missing, Minari would import and make the env that it names.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise ValueError(f"{_METADATA} does not give its spaces")
            self._storage = kind.read(folder)
            self.episodes, self.steps = (int(metadata[f"total_{x}"]) for x in ("episodes", "steps"))
        except Exception as error:  # a damaged file can raise any kind
            raise self._refusal(f"cannot be read: {_reason(error)}") from None
        if min(self.episodes, self.steps) < 1:
            raise self._refusal("is empty")
        self._require_fit("observation", self._storage.observation_space, spaces.observation)
        self._require_fit("action", self._storage.action_space, spaces.action)

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"The dataset in {self._folder} {problem}.")

    def _require_fit(self, what: str, theirs: Any, ours: Any) -> None:
        """Bounds and precision may differ, since the values themselves are checked."""
        found, wanted = (
            {part.name: (part.shape, part.options) for part in split(space, what)}
            for space in (theirs, ours)
        )
        if found != wanted:
            raise self._refusal(
                f"does not fit the env: from episode 0 on, its {what}s are {theirs}, not {ours}"
            )

    def __iter__(self) -> Iterator[Trajectory]:
        episodes, steps = iter(self._storage.get_episodes(range(self.episodes))), 0
        for number in range(self.episodes):
            try:
                episode = self._checked(next(episodes))
                if (steps := steps + len(episode.rewards)) > self.steps:
                    raise ValueError(f"it goes past the {self.steps:,} steps in {_METADATA}")
            except Exception as error:
                raise self._refusal(f"is unusable in episode {number}: {_reason(error)}") from None
            yield episode

    def _checked(self, episode: dict[str, Any]) -> Trajectory:
        spaces, rewards = self._spaces, np.asarray(episode["rewards"], float).ravel()
        terminations = np.asarray(episode["terminations"], bool).ravel()
        if not (length := len(rewards)) or len(terminations) != length:
            raise ValueError(f"it has {length} rewards and {len(terminations)} terminations")
        _require(abs(rewards) <= np.finfo(np.float32).max, "the reward is not finite")
        _require(~terminations[:-1], "it goes on past a termination")
        frames = _arrays(spaces.observation_parts, episode["observations"], length + 1)
        actions = _arrays(spaces.action_parts, episode["actions"], length)
        for part in spaces.action_parts:
            if isinstance(part.space, Box):
                values = actions[part.name].astype(float)
                excess = abs(values - values.clip(part.space.low, part.space.high))
                _require(excess <= _ROUNDING * abs(values), f"{part.name} is outside {part.space}")
        if spaces.masked:
            frames[MASK] = self._masks(episode["infos"] or {}, actions, length)
        return Trajectory(frames, actions, rewards, bool(terminations[-1]))

    def _masks(self, infos: dict[str, Any], actions: Arrays, length: int) -> np.ndarray:
        spaces = self._spaces
        masks = np.asarray(infos.get(MASK, ()), bool)
        if masks.size != (length + 1) * sum(spaces.choices):
            raise ValueError(
                f'the env has masks, and infos["{MASK}"] has none for each observation'
            )
        masks = masks.reshape(length + 1, -1)
        discrete = [part for part in spaces.action_parts if part.options[0]]
        options = np.hstack([actions[p.name].reshape(length, -1) - p.options[0] for p in discrete])
        columns = options + np.cumsum([0, *spaces.choices[:-1]])
        _require(np.take_along_axis(masks[:-1], columns, 1), "the mask forbids the action")
        return masks


def _arrays(parts: list[Part], tree: Any, rows: int) -> Arrays:
    arrays = {}
    for part in parts:
        try:
            arrays[part.name] = values = part.cast(part.pick(tree))
        except ValueError as error:
            raise ValueError(f"{part.name} {error}") from None
        if values.shape != (rows, *part.shape):
            raise ValueError(f"{part.name} has shape {values.shape}, not {(rows, *part.shape)}")
        if not isinstance(part.space, Box):
            _require(part.holds(values), f"{part.name} is outside {part.space}")
        elif values.dtype.kind == "f":
            _require(np.isfinite(values), f"{part.name} is not finite")
    return arrays


def _require(is_sound: np.ndarray, problem: str) -> None:
    """`is_sound` has a row for each step."""
    if not is_sound.all():
        raise ValueError(f"at step {np.argwhere(~is_sound)[0, 0]}, {problem}")


def _reason(error: Exception) -> str:
    text = str(error).rstrip(".")
    return text if type(error) is ValueError else f"{type(error).__name__}: {text}"
