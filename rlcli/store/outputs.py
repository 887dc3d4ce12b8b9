"""The files that commands write for their users: videos, exports and reports."""

import os
from pathlib import Path

from rlcli.errors import UsageError
from rlcli.paths import user_path
from rlcli.store.files import replace_file
from rlcli.store.folder import require_no_link_in_run, writing


def output_path(out: str | os.PathLike[str], suffix: str) -> Path:
    """Check `out` before any work is done. The suffix keeps a slip from replacing other files."""
    path = user_path(out, "out")
    if path.suffix.lower() != suffix or path.is_dir():
        raise UsageError(f"out={out} must name a file that ends in {suffix}.")
    return path


def home_of(checkpoint: Path) -> Path:
    """Where files made from a checkpoint go by default: in its run, or in it if it stands alone."""
    parent = checkpoint.parent if checkpoint.parent.name else checkpoint.resolve().parent
    return parent.parent if parent.name == "checkpoints" else checkpoint


def write_output(path: Path, content: bytes) -> None:
    """Write atomically: a failure leaves any earlier file at `path` as it was."""
    require_no_link_in_run(path.parent)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content)
