"""A run's checkpoints: adding one atomically, pruning old ones, finding the one a user means."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcli.errors import UsageError
from rlcli.paths import user_path
from rlcli.store.checkpoint import MANIFEST, Checkpoint, DamagedError, Segment, write_checkpoint
from rlcli.store.files import rename, require_plain, sync
from rlcli.store.folder import CONFIG, writing
from rlcli.store.trust import is_own
from rlcli.user_modules.ownership import claim, is_strangers

BEST = "best"
_POLICY_FILES = {MANIFEST, "policy.json", "policy.safetensors"}
_SEGMENT_OR_DRAFT = re.compile(r"\.?\d+-\d+-[0-9a-f]{8}\.safetensors(\.draft)?")
_OTHER_FILES = {
    ".zip": "If it holds a run, unpack it. If it is a Stable-Baselines3 model, rlcli cannot read "
    "its weights; docs/from-sb3.md shows how to compare with it and clone it.",
    ".onnx": "An exported policy cannot be read back. Name the run that it came from.",
    ".pt": "rlcli reads no pickles. From Python, a policy's set_weights takes their arrays.",
}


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
        _replace_checkpoint(self.folder / name, parts, segments)

    def prune(self, keep: int) -> None:
        checkpoints = self.newest_first()
        for checkpoint in checkpoints[keep:]:
            # Renamed first, so that a kill cannot leave half a checkpoint under a real name.
            shutil.rmtree(rename(checkpoint.path, self.folder / f".{checkpoint.path.name}.draft"))
        needed: set[str] = set()
        for checkpoint in checkpoints[:keep]:
            with suppress(DamagedError):
                needed.update(segment.file_name for segment in checkpoint.segments)
        for path in self.replay_folder.glob("*"):
            if _SEGMENT_OR_DRAFT.fullmatch(path.name) and path.name not in needed:
                path.unlink()

    def set_aside(self, checkpoint: Checkpoint, reason: str = "damaged") -> None:
        """Take a checkpoint out of use, but leave it for its owner to look at."""
        target = self.folder / f"{reason}-{checkpoint.path.name}"
        shutil.rmtree(target, ignore_errors=True)
        rename(checkpoint.path, target)

    def reset_best(self) -> None:
        """Let the next evaluation become the best. The old one stays as `earlier-best`."""
        if (self.folder / BEST).exists():
            self.set_aside(Checkpoint(self.folder / BEST), "earlier")

    def require_contained(self, trust: bool, *folders: Path) -> None:
        """Refuse symlinks, unless the run's owner has moved one of `folders` to another disk."""
        for folder in folders:
            if folder.is_symlink() and not trust and not self._was_moved_by_owner(folder):
                raise UsageError(
                    f"{folder} is a symlink to {folder.readlink()}, where rlcli would read, write "
                    "and delete files. If you made that link, pass trust=true."
                )
            require_plain(Path(os.path.realpath(folder)))

    def _was_moved_by_owner(self, link: Path) -> bool:
        """Whether this user trained the run here, and the link leads to that run's own files."""
        for newest in () if is_strangers(self._run_path) else self.newest_first()[:2]:
            with suppress(UsageError):
                has_replay = any((link / part.file_name).exists() for part in newest.segments)
                if link == self.folder or has_replay:
                    return is_own(newest.policy["config"], self._run_path)
        return False

    def recover(self, trust: bool = False) -> None:
        """Before a resume: undo what a kill in the middle of `add` or `prune` left behind."""
        self.require_contained(trust, self.folder, self.replay_folder)
        require_plain(*self.folder.glob("*"))
        if trust:
            claim(self._run_path)
        for path in self.folder.glob(".*.old"):
            if not (final := self.folder / path.stem[1:]).exists():
                rename(path, final)
        for path in [*self.folder.glob(".*.old"), *self.folder.glob(".*.draft")]:
            shutil.rmtree(path)


def _replace_checkpoint(final: Path, parts: dict[str, Any], segments: Sequence[Segment]) -> None:
    draft, replaced = (final.with_name(f".{final.name}.{state}") for state in ("draft", "old"))
    draft.mkdir(parents=True)
    try:
        write_checkpoint(draft, parts, segments)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)  # free the space, since the disk may be full
        raise
    if final.exists():
        rename(final, replaced)
    rename(draft, final)
    sync(final.parent, final.parent.parent)  # a run may have gained its two folders
    shutil.rmtree(replaced, ignore_errors=True)


def save_policy(path: Path, policy: dict[str, Any]) -> None:
    """Write a checkpoint that stands alone. It replaces only another such."""
    path = path.resolve()
    if path.parent.name == "checkpoints" and (path.parent.parent / CONFIG).exists():
        raise UsageError(f"{path} would be among a run's own checkpoints. Save it elsewhere.")
    with writing(path):
        if path.exists() and {file.name for file in path.iterdir()} not in (set(), _POLICY_FILES):
            raise UsageError(
                f"{path} holds something other than a saved policy. Name a new folder."
            )
        for state in "draft", "old":  # left by a kill
            shutil.rmtree(path.with_name(f".{path.name}.{state}"), ignore_errors=True)
        _replace_checkpoint(path, {"policy": policy}, ())


def is_checkpoint(path: Path) -> bool:
    """Whether `path` is one checkpoint. A run is not, even in a folder called checkpoints."""
    if (path / CONFIG).exists() or not path.is_dir():
        return False
    parent = path.resolve().parent
    return (path / MANIFEST).exists() or (
        parent.name == "checkpoints" and (parent.parent / CONFIG).exists()
    )


def find_checkpoint(
    path: Path | str, which: str | int = "latest", trust: bool = False
) -> Checkpoint:
    """`path` is a checkpoint or a run folder; `which` is "latest", "best" or a step."""
    path = user_path(path)
    if is_checkpoint(path):
        if str(which) not in ("latest", path.name):
            raise UsageError(
                f"{path} is one checkpoint, so checkpoint={which} cannot apply. "
                "Name its run folder."
            )
        if path.parent.name != "checkpoints" or not re.fullmatch(rf"\d+|{BEST}", path.name):
            return Checkpoint(path, trust=trust)
        path, which = path.parent.parent, path.name
    if not path.exists():
        raise UsageError(f"There is no run folder or checkpoint at {path}.")
    if not path.is_dir():
        usual = "Name the folder of a run or a checkpoint, unpacked if need be."
        next_step = _OTHER_FILES.get(path.suffix.replace(".pth", ".pt"), usual)
        raise UsageError(f"{path} is a file, not an rlcli run or checkpoint. {next_step}")
    manager = CheckpointManager(path)
    manager.require_contained(trust, manager.folder)
    if which == "latest":
        which = next((checkpoint.path.name for checkpoint in manager.newest_first()), which)
    if (found := manager.folder / str(which)).is_dir():
        if not trust:
            require_plain(found)
        return Checkpoint(found, path, trust)
    if names := sorted(child.name for child in manager.folder.glob("[!.]*")):
        raise UsageError(f"{path} has no checkpoint {which}. It has {', '.join(names)}.")
    runs = (config.parent for depth in ("*", "*/*") for config in path.glob(f"{depth}/{CONFIG}"))
    hint = f"Name one of the runs in it, such as {run}." if (run := next(runs, None)) else None
    raise UsageError(f"{path} holds no checkpoint. {hint or 'Is it a run folder?'}")
