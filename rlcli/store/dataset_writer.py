"""Writing episodes as a Minari dataset."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlcli.errors import UsageError, import_extra
from rlcli.spaces import MASK, Arrays, Part, Spaces, join
from rlcli.store.files import rename
from rlcli.store.folder import writing


class Trajectory(NamedTuple):
    """One episode, by part name. `frames` has one more row: the last observation."""

    frames: Arrays
    actions: Arrays
    rewards: np.ndarray
    terminated: bool
    seed: int | None = None


def write_dataset(
    path: Path, spaces: Spaces, episodes: Iterable[Trajectory], notes: dict[str, str]
) -> None:
    """Write episodes as they come, without loss. `path` appears only once it is complete."""
    minari = import_extra("minari", "minari", "rlcli record")
    import_extra("h5py", "minari", "rlcli record")
    path = path.absolute()  # an env may change the working folder
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        if path.exists() and any(path.iterdir()):
            raise UsageError(f"{path} is not empty. Name a new folder with out=.")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
    try:
        storage = minari.dataset.minari_storage.MinariStorage.new(
            draft / "data", spaces.observation, spaces.action, jpeg_encoding=False
        )
        buffer = minari.data_collector.EpisodeBuffer
        storage.update_episodes(buffer(**_fields(episode, spaces)) for episode in episodes)
        own = {"dataset_id": _dataset_id(path), "minari_version": minari.__version__}
        storage.update_metadata(notes | own)
        if path.exists():
            path.rmdir()
        rename(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _dataset_id(path: Path) -> str:
    """Minari's ids are a word and a version."""
    name = re.sub(r"[^\w-]", "_", path.name)
    return name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"


def _fields(episode: Trajectory, spaces: Spaces) -> dict[str, Any]:
    def typed(arrays: Arrays, parts: list[Part]) -> Any:
        return (arrays[part.name].astype(part.space.dtype) for part in parts)

    is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
    return {
        "seed": episode.seed,
        "observations": join(spaces.observation, typed(episode.frames, spaces.observation_parts)),
        "actions": join(spaces.action, typed(episode.actions, spaces.action_parts)),
        "rewards": episode.rewards,
        "terminations": is_last & episode.terminated,
        "truncations": is_last & (not episode.terminated),
        "infos": {MASK: episode.frames[MASK]} if spaces.masked else {},
    }
