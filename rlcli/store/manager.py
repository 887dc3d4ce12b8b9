"""A run's checkpoints: adding one atomically, pruning old ones, finding the one a user means."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcli.errors import UsageError
from rlcli.store.checkpoint import MANIFEST, Checkpoint, DamagedError, Segment, write_checkpoint
from rlcli.store.files import sync
from rlcli.store.folder import CONFIG

BEST = "best"
_SEGMENT_OR_DRAFT = re.compile(r"\.?\d+-\d+-[0-9a-f]{8}\.safetensors(\.draft)?")


class CheckpointManager:
    def __init__(self, run_path: Path) -> None:
        self._run_path = run_path
        self.folder, self.replay_folder = run_path / "checkpoints", run_path / "replay"

    def newest_first(self) -> list[Checkpoint]:
        """The checkpoints that are named by their step."""
        paths = [path for path in self.folder.glob("[0-9]*") if path.name.isdecimal()]
        paths.sort(key=lambda path: int(path.name), reverse=True)
        return [Checkpoint(path, self._run_path) for path in paths]

    def add(self, name: str, parts: dict[str, Any], segments: Sequence[Segment] = ()) -> None:
        final, draft, replaced = (self.folder / n for n in (name, f".{name}.draft", f".{name}.old"))
        draft.mkdir(parents=True)
        try:
            write_checkpoint(draft, parts, segments)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)  # on a full disk, the room matters
            raise
        if final.exists():
            final.rename(replaced)
        draft.rename(final)
        sync(self.folder, self._run_path)  # the latter may have gained its two folders
        shutil.rmtree(replaced, ignore_errors=True)

    def prune(self, keep: int) -> None:
        checkpoints = self.newest_first()
        for checkpoint in checkpoints[keep:]:
            # Out of sight first, so that a kill cannot leave half a checkpoint under a real name.
            shutil.rmtree(checkpoint.path.rename(self.folder / f".{checkpoint.path.name}.draft"))
        needed: set[str] = set()
        for checkpoint in checkpoints[:keep]:
            with suppress(DamagedError):
                needed.update(segment.file_name for segment in checkpoint.segments)
        for path in self.replay_folder.glob("*"):
            if _SEGMENT_OR_DRAFT.fullmatch(path.name) and path.name not in needed:
                path.unlink()

    def set_aside(self, checkpoint: Checkpoint) -> None:
        """Take a damaged checkpoint out of the sequence, but leave it for its owner to look at."""
        target = self.folder / f"damaged-{checkpoint.path.name}"
        shutil.rmtree(target, ignore_errors=True)
        checkpoint.path.rename(target)

    def recover(self) -> None:
        """Undo what a kill in the middle of `add` or `prune` left behind."""
        for path in self.folder.glob(".*.old"):
            if not (final := self.folder / path.stem[1:]).exists():
                path.rename(final)
        for path in [*self.folder.glob(".*.old"), *self.folder.glob(".*.draft")]:
            shutil.rmtree(path)


def is_checkpoint(path: Path) -> bool:
    """A run folder is not one, even where its owner keeps runs in a folder called checkpoints."""
    if (path / CONFIG).exists() or not path.is_dir():
        return False
    manager = path.resolve().parent
    return (path / MANIFEST).exists() or (
        manager.name == "checkpoints" and (manager.parent / CONFIG).exists()
    )


def find_checkpoint(path: Path | str, which: str | int = "latest") -> Checkpoint:
    """`path` is a checkpoint or a run folder; `which` is "latest", "best" or a step."""
    path = Path(path).expanduser()
    if is_checkpoint(path):
        if str(which) not in ("latest", path.name):
            raise UsageError(
                f"{path} is one checkpoint, so checkpoint={which} cannot apply. "
                "Name its run folder."
            )
        return Checkpoint(path)
    if not path.is_dir():
        raise UsageError(f"There is no run folder or checkpoint at {path}.")
    manager = CheckpointManager(path)
    numbered = manager.newest_first()
    if which == "latest" and numbered:
        return numbered[0]
    if which != "latest" and (manager.folder / str(which)).is_dir():
        return Checkpoint(manager.folder / str(which), path)
    if names := sorted(child.name for child in manager.folder.glob("[!.]*")):
        raise UsageError(f"{path} has no checkpoint {which}. It has {', '.join(names)}.")
    raise UsageError(f"{path} holds no checkpoint. Is it a run folder?")
