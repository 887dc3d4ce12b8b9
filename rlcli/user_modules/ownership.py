"""Whether a folder belongs to a run, and whether this user made that run."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

# The files by which runs, checkpoints, sweeps and studies are known.
_MARKS = (
    ("config.yaml", "origin.json"),
    ("config.yaml", "checkpoints/[0-9]*/policy.json"),
    ("policy.json", "policy.safetensors"),
    ("sweep.json", "0"),
    ("study.txt", "trials"),
)


def run_around(folder: Path) -> Path | None:
    """The run, checkpoint, sweep or study folder that `folder` is, or is inside."""
    for place in (folder.resolve(), *folder.resolve().parents):
        with suppress(OSError):
            if any(all(any(place.glob(mark)) for mark in marks) for marks in _MARKS):
                return place
    return None


def is_strangers(folder: Path) -> bool:
    """Whether `folder` is in a run that this user has neither made there nor claimed."""
    return (run := run_around(folder)) is not None and not _claim_file(run).exists()


def claim(run_path: Path) -> None:
    with suppress(OSError):  # then it takes trust=true, which is no reason to stop
        _claim_file(run_path).parent.mkdir(parents=True, exist_ok=True)
        _claim_file(run_path).touch()


def _claim_file(run_path: Path) -> Path:
    return data_folder() / "owned" / digest(run_path.resolve())


def data_folder() -> Path:
    return Path(os.environ.get("RLCLI_DATA_DIR") or platformdirs.user_data_dir("rlcli"))


def digest(text: str | bytes | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
