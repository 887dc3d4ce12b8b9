"""Picks the command, and turns how it ended into an exit status."""

import gc
import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from rlcli.cli import COMMANDS
from rlcli.errors import Interrupted, RunError, UsageError, suggestion
from rlcli.user_modules import temporary_import_path
from rlcli.user_modules.ownership import run_around


def main(argv: Sequence[str]) -> int:
    try:
        status = _dispatch(argv)
        print(end="", flush=True)
        return status
    except BrokenPipeError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__package__") != __package__:
            raise  # an env's own pipe, and not a reader like `head` that has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        return 141  # as for SIGPIPE, which Windows lacks
    except (UsageError, RunError) as error:
        print(f"rlcli: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as stop:
        return 128 + (stop.signum if isinstance(stop, Interrupted) else signal.SIGINT)


def _dispatch(argv: Sequence[str]) -> int:
    command, *rest = argv or ["--help"]
    if command in ("-h", "--help", "help"):
        commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
        print(f"usage: rlcli COMMAND ...\n\n{commands}\n\nrlcli COMMAND --help says more.")
    elif command == "--version":
        from importlib.metadata import version

        print(f"rlcli {version('rlcli')}")
    elif command in COMMANDS:
        return int(importlib.import_module(f"rlcli.cli.{command}").main(rest))
    elif command in ("-sc", "--shell-completion"):  # the shell calls back without the command
        return _dispatch(["train", *argv])
    elif "=" in command:
        raise UsageError(f"Name a command first, as in: rlcli train {command} ...")
    else:
        raise UsageError(
            f"{command} is not a command.{suggestion(command, COMMANDS)} See rlcli --help."
        )
    return 0


def _interrupt(signum: int, frame: FrameType | None) -> None:
    raise Interrupted(signum)


def run() -> None:
    """The entry point of the process."""
    signal.signal(signal.SIGTERM, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold what the locale cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    if run_around(Path()):  # a library's own child processes would import from the run's folder
        os.environ["PYTHONSAFEPATH"] = "1"
    gc.set_threshold(100_000)  # importing torch makes a million objects, and hardly any garbage
    with temporary_import_path():
        status = main(sys.argv[1:])
    if "triton" not in sys.modules:  # which reports at length whatever is left uncollected
        gc.freeze()  # spares the collector a last walk over torch's objects
    sys.exit(status)
