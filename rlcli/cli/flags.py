"""The flags of the commands that compose a config. They are spelled as Hydra's are."""

import argparse
from pathlib import Path

from rlcli.config.composer import Composer
from rlcli.config.lookup import YAML_SUFFIX
from rlcli.errors import UsageError
from rlcli.paths import for_shell

_INFO = "all", "config", "defaults", "defaults-tree", "plugins", "searchpath"  # Hydra's topics


def flag_parser(command: str) -> argparse.ArgumentParser:
    usage = "%(prog)s [key=value ...] [options]"
    parser = argparse.ArgumentParser(f"rlcli {command}", usage, add_help=False)
    flag, switch, hidden = parser.add_argument, "store_true", argparse.SUPPRESS
    flag("overrides", nargs="*", help=hidden)
    flag("--help", "-h", action=switch, help="show this text")
    flag("--multirun", "-m", action=switch, help="sweep over the values that are listed")
    flag("--config-dir", "-cd", action="append", default=[], help="a folder of your config files")
    flag("--config-path", "-cp", action="append", default=[], help="one that is searched first")
    flag("--config-name", "-cn", help="the experiment file in one of them to start from")
    flag("--cfg", "-c", choices=["job", "hydra", "all"], help="show the settings, and stop")
    flag("--package", "-p", help="the part of them to show")
    flag("--info", "-i", "--hydra-help", nargs="?", const="all", choices=_INFO, help="show sources")
    flag("--shell-completion", "-sc", action=switch, help='eval "$(rlcli -sc install=bash)"')
    flag("--run", "-r", "--resolve", action=switch, help=hidden)  # both are the default
    flag("--config", help=hidden)  # only to say what to type instead
    return parser


def config_dirs(flags: argparse.Namespace) -> list[str]:
    return [*flags.config_path, *flags.config_dir]


def composer_for(flags: argparse.Namespace) -> Composer:
    folders, name = config_dirs(flags), YAML_SUFFIX.sub("", flags.config_name or "config")
    files = [word for word in flags.overrides if YAML_SUFFIX.search(word) and "=" not in word]
    files += [flags.config] if flags.config else []
    if files or (name != "config" and not folders):
        file = Path(files[0] if files else f"{name}.yaml")
        words = for_shell("--config-dir", file.parent, "--config-name", file.stem)
        raise UsageError(f"To start from {file}, pass its folder and its name: {words}")
    return Composer(folders, name)
