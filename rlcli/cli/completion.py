"""Shell completion. Hydra's scripts install it, and call back with `rlcli -sc query=SHELL`."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress

from hydra.core.plugins import Plugins
from hydra.plugins.completion_plugin import CompletionPlugin

from rlcli.cli import COMMANDS
from rlcli.config.composer import Composer
from rlcli.errors import UsageError
from rlcli.settings import dotted

_TAKE_CONFIGS = ("train", "tune", "describe")  # for the rest, the shell offers file names
_FOLDER_FLAG = r"(?:--config-dir|-cd|--config-path|-cp)[ =]+(\S*)"


def complete(arguments: Sequence[str]) -> None:
    action, _, shell = " ".join(arguments).partition("=")
    plugins = Plugins.instance().discover(CompletionPlugin)
    shells = {kind.provides(): kind for kind in plugins if issubclass(kind, CompletionPlugin)}
    if action not in ("install", "uninstall", "query") or shell not in shells:
        raise UsageError('Turn on completion with: eval "$(rlcli -sc install=bash)" (or zsh, fish)')
    if action != "query":
        getattr(shells[shell](Composer().loader), action)()
        return
    *typed, last = re.split(r"\s+", os.environ.get("COMP_LINE", "rlcli ").lstrip())
    with suppress(UsageError):  # a line that is wrong so far completes nothing
        words = COMMANDS if len(typed) == 1 else _settings(typed[1:], last)
        print(*sorted({word for word in words if word.startswith(last)}), sep="\n")


def _settings(typed: list[str], last: str) -> list[str]:
    folders = re.findall(_FOLDER_FLAG, " ".join([*typed, ""]))
    if not typed or typed[0] not in _TAKE_CONFIGS or "" in folders:
        return []
    composer, (key, equals, value) = Composer(folders), last.partition("=")
    if equals:
        values = composer.options(key.lstrip("+")) or glob.glob(f"{value}*" if value else "")
        return [f"{key}={each}" for each in values]
    # Only the files that are picked decide which settings there are.
    picks = filter(None, (re.match(r"\+?([\w/]+)=[\w-]+", word) for word in typed))
    merged, config, _ = composer.compose([pick[0] for pick in picks if composer.options(pick[1])])
    keys = [*merged.choices, *dotted.flatten(config | {"hydra": merged.hydra})]
    # Each is completed as far as its next dot.
    return re.findall(rf"(?m)^{re.escape(last)}.*?[.=]", "".join(f"{key}=\n" for key in keys))
