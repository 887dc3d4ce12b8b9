"""Reading a command's arguments: flags, paths and `key=value` settings."""

import argparse
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from rlcli.errors import UsageError
from rlcli.paths import user_path


def parser_for(command: str, usage: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"rlcli {command}",
        usage=f"rlcli {command} {usage}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    return parser


def read_flags(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """Other trainers take their settings as flags, so an unknown flag is probably one."""
    flags, unknown = parser.parse_known_intermixed_args(argv)
    if unknown:
        key, _, value = unknown[0].lstrip("-").partition("=")
        after = dict(pairwise(argv)).get(unknown[0], "-")
        value = value or ("VALUE" if after.startswith("-") else after)
        raise UsageError(
            f"{unknown[0]} is not a flag of {parser.prog}. Settings have no dashes: "
            f"{key.replace('-', '_')}={value}. See {parser.prog} --help."
        )
    return flags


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
        if not user_path(path).exists():
            usual = Path("outputs", path)
            hint = f" Did you mean {usual}?" if usual.exists() else ""
            raise UsageError(f"There is no folder {path}.{hint}")
    return paths, values_of(settings)
