"""Paths as users type them, and as they can paste them."""

import os
import re
import shlex
import sys
from pathlib import Path

from rlcli.errors import UsageError


def user_path(path: str | os.PathLike[str], setting: str | None = None) -> Path:
    """`path` with its `~` expanded. The error for an unknown user names the `setting`."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        typed = f"{setting}={path}" if setting else path
        raise UsageError(f"{typed} starts with the home folder of an unknown user.") from None


def for_shell(*words: str | os.PathLike[str]) -> str:
    """The words, quoted so that they can be pasted into this system's shell."""
    texts = [os.fspath(word) for word in words]
    if sys.platform != "win32":
        return shlex.join(texts)
    # cmd.exe knows only double quotes, and PowerShell splits words at more than spaces.
    return " ".join(text if re.fullmatch(r"[\w\\/:.=+-]+", text) else f'"{text}"' for text in texts)
