"""Shell completion. Hydra does the work, once the line reads as one of its own."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from hydra.errors import HydraException

from rlcli.cli import COMMANDS
from rlcli.config.composer import Composer
from rlcli.config.hydra_setup import Hydra
from rlcli.errors import UsageError

_TAKE_CONFIGS = ("train", "tune", "describe")  # for the rest, the shell offers file names
_FOLDER_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp")


def complete(arguments: Sequence[str]) -> None:
    request = " ".join(arguments)
    if not re.fullmatch(r"(install|uninstall|query)=(bash|zsh|fish)", request):
        raise UsageError('Turn on completion with: eval "$(rlcli -sc install=bash)" (or zsh, fish)')
    if not request.startswith("query"):
        Hydra("rlcli", Composer().loader).shell_completion("config", [request])
        return
    *typed, last = re.split(r"\s+", os.environ.get("COMP_LINE", "rlcli ").lstrip())
    if len(typed) == 1:
        print("\n".join(command for command in COMMANDS if command.startswith(last)))
    elif typed[1:] and typed[1] in _TAKE_CONFIGS and not last.startswith("-"):
        with suppress(UsageError, HydraException):  # a line that is wrong so far completes nothing
            _complete_setting(typed[2:], last, request)


def _complete_setting(typed: list[str], last: str, request: str) -> None:
    words = [part for w in typed for part in (w.split("=", 1) if w.startswith("-") else [w])]
    if words and words[-1] in _FOLDER_FLAGS:
        return
    composer = Composer([os.path.expanduser(b) for a, b in pairwise(words) if a in _FOLDER_FLAGS])
    # Only the files that are picked decide which settings there are.
    picks = [re.match(r"\+?([\w/]+)=[\w-]+", word) for word in words]
    groups = [pick[0] for pick in picks if pick and composer.options(pick[1])]
    os.environ["COMP_LINE"] = " ".join(["rlcli", *composer.spelled_out(groups), last])
    Hydra("rlcli", composer.loader).shell_completion(composer.config_name, [request])
