"""The three ways a command ends early, and helpers that word them."""

import difflib
import importlib
import signal
from collections.abc import Iterable
from types import ModuleType


class UsageError(ValueError):
    """The user's input is wrong. The command line prints the message and exits 2."""


class RunError(RuntimeError):
    """The run failed for a cause that the message explains. The command line exits 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the command. The command line exits with 128 + the signal's number."""

    def __init__(self, signum: int) -> None:
        super().__init__(signum)
        self.signum = signum

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.signum).name}"


def suggestion(word: str, options: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the option nearest to `word`, or "" if none is near."""
    by_folded = {option.casefold(): option for option in options}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""


def missing_extra(extra: str, needed_for: str) -> UsageError:
    return UsageError(
        f"{needed_for} needs rlcli's {extra} extra. "
        f'Install it from the rlcli folder: pip install ".[{extra}]"'
    )


def import_extra(module: str, extra: str, needed_for: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(extra, needed_for) from error
