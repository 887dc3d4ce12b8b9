"""Paths as users type them."""

import os
from pathlib import Path

from rlcli.errors import UsageError


def user_path(path: str | os.PathLike[str], setting: str | None = None) -> Path:
    """`path` with its `~` expanded. The error for an unknown user names the `setting`."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        typed = f"{setting}={path}" if setting else path
        raise UsageError(f"{typed} starts with the home folder of an unknown user.") from None
