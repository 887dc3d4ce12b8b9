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
    return (run := run_around(folder)) is not None and not was_made_here(run)


def was_made_here(run_path: Path) -> bool:
    return any(records_folder().glob(f"*/{digest(run_path.resolve())}"))


def records_folder() -> Path:
    """Where `store.trust` records this user's runs, as <config's digest>/<path's digest>."""
    return Path(os.environ.get("RLCLI_DATA_DIR") or platformdirs.user_data_dir("rlcli"), "trusted")


def digest(text: str | bytes | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
