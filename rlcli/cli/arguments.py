"""Reading a command's arguments: flags, paths and `key=value` settings."""

import argparse
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from rlcli.errors import UsageError
from rlcli.paths import user_path


def read_arguments(
    argv: Sequence[str], command: str, folders: str, doc: str | None, has_json: bool = False
) -> tuple[list[Path], dict[str, Any], bool]:
    """The paths, the settings and --json. `folders` is RUN for one, or RUN... for several."""
    usage = f"%(prog)s {folders} [key=value ...]{' [--json]' * has_json}"
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(f"rlcli {command}", usage, doc, formatter_class=layout)
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    if has_json:
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
    flags = read_flags(parser, argv)
    if folders == "POLICY":  # which need not be on disk
        from rlcli.config.overrides import values_of

        paths, settings = split_words(flags.words)
        if len(paths) != 1:
            raise UsageError(f"rlcli {command} takes one POLICY. See rlcli {command} --help.")
        return paths, values_of(settings), flags.json
    paths, values = paths_and_values(flags.words, command, many=folders.endswith("..."))
    return paths, values, has_json and flags.json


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
