"""Hydra's flags, for the commands that compose a config."""

import argparse
import os
import shlex
from pathlib import Path

from rlcli.config.composer import Composer
from rlcli.config.hydra_setup import get_args_parser, load_plugins
from rlcli.errors import UsageError

# In place of Hydra's texts, which speak of its decorator. Its lazy one breaks format_help.
_HELP = {
    "help": "Show this text",
    "config_dir": "A folder of your own config files",
    "config_path": "Another such folder, which is searched first",
    "config_name": "The file in one of them to start from",
    "shell_completion": 'Turn it on with: eval "$(rlcli -sc install=bash)" (or zsh, fish)',
    "run": argparse.SUPPRESS,
    "experimental_rerun": argparse.SUPPRESS,
}


def flag_parser(command: str) -> argparse.ArgumentParser:
    parser = get_args_parser()
    parser.prog, parser.description = f"rlcli {command}", None
    parser.usage = f"{parser.prog} [key=value ...] [options]"
    parser.add_argument("--config", help=argparse.SUPPRESS)  # only to say what to type instead
    for action in parser._actions:
        action.help = _HELP.get(action.dest, action.help)
    return parser


def config_dirs(flags: argparse.Namespace) -> list[str]:
    return [
        os.path.expanduser(folder) for folder in (flags.config_path, flags.config_dir) if folder
    ]


def composer_for(flags: argparse.Namespace) -> Composer:
    if flags.experimental_rerun:
        raise UsageError("rlcli reads no pickles. To train a run again, pass config_from=RUN.")
    folders, name = config_dirs(flags), (flags.config_name or "config").removesuffix(".yaml")
    files = [word for word in flags.overrides if word.endswith(".yaml") and "=" not in word]
    files += [flags.config] if flags.config else []
    if files or (name != "config" and not folders):
        file = Path(files[0] if files else f"{name}.yaml")
        words = shlex.join(["--config-dir", str(file.parent), "--config-name", file.stem])
        raise UsageError(f"To start from {file}, pass its folder and its name: {words}")
    composer = Composer(folders, name)
    if folders or any("hydra" in word for word in flags.overrides):
        load_plugins()  # the user's files and overrides may name a launcher
    return composer
