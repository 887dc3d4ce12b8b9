"""Hydra's flags, for the commands that compose a config."""

import argparse
import os

from rlcli.config.composer import Composer
from rlcli.config.hydra_setup import get_args_parser, load_plugins


def flag_parser(command: str) -> argparse.ArgumentParser:
    parser = get_args_parser()
    parser.prog = f"rlcli {command}"
    for action in parser._actions:
        if action.dest == "shell_completion":  # Hydra's lazy text for it breaks format_help
            action.help = 'Turn it on with: eval "$(rlcli -sc install=bash)" (or zsh, fish)'
    return parser


def config_dirs(flags: argparse.Namespace) -> list[str]:
    return [
        os.path.expanduser(folder) for folder in (flags.config_path, flags.config_dir) if folder
    ]


def composer_for(flags: argparse.Namespace) -> Composer:
    composer = Composer(config_dirs(flags), (flags.config_name or "config").removesuffix(".yaml"))
    if config_dirs(flags) or any("hydra" in word for word in flags.overrides):
        load_plugins()  # the user's files and overrides may name a launcher
    return composer
