"""The arguments of commands that take paths and then `key=value` settings."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlcli.errors import UsageError


def parser_for(command: str, usage: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"rlcli {command}",
        usage=f"rlcli {command} {usage}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    return parser


def split_words(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The paths and the settings. A word that names something on disk is a path, `=` or not."""
    settings = [w for w in words if re.match(r"[+~]*[\w./@]+=", w) and not Path(w).exists()]
    return [Path(word) for word in words if word not in settings], settings


def paths_and_values(
    words: Sequence[str], command: str, many: bool = False
) -> tuple[list[Path], dict[str, Any]]:
    from rlcli.config.overrides import values_of

    paths, settings = split_words(words)
    if not paths or (len(paths) > 1 and not many):
        raise UsageError(
            f"rlcli {command} takes {'at least ' * many}one folder. See rlcli {command} --help."
        )
    for path in paths:
        if not path.expanduser().exists():
            raise UsageError(f"There is no folder {path}.")
    return paths, values_of(settings)
