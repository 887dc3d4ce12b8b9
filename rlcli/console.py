"""Notices for the person watching. They go to standard error, above any progress bar."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

_STOPWATCH_DELAY = 2.0
_label: ContextVar[str] = ContextVar("label", default="")
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


@cache
def bar_class() -> "type[tqdm[Any]]":
    """tqdm's own lock would start a process, which imports from the working folder."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        _lock = threading.RLock()

    return Bar


def say(message: str) -> None:
    if _quiet.get():
        return
    # A closed pipe or a hung-up terminal must not take the run with it.
    with suppress(OSError):
        bar_class().write(_label.get() + message, file=sys.stderr)


def wants_bar() -> bool:
    """Whether a progress bar has a terminal to itself. One of no size would show nothing of it."""
    if _label.get() or _quiet.get() or not sys.stderr.isatty():
        return False
    try:
        return all(os.get_terminal_size(sys.stderr.fileno()))
    except OSError:
        return False


@contextmanager
def stopwatch(what: str) -> Iterator[None]:
    """On a terminal, count the seconds that the block takes, once it has taken a few."""
    if not wants_bar():
        yield
        return

    def count() -> None:
        if not done.wait(_STOPWATCH_DELAY):
            with suppress(OSError), bar_class()(bar_format="{desc}", leave=False) as line:
                while not done.is_set():
                    line.set_description_str(f"{what}: {time.monotonic() - start:.0f} s")
                    done.wait(0.5)

    start, done, thread = time.monotonic(), threading.Event(), threading.Thread(target=count)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def voice(*, label: str = "", quiet: bool = False) -> Iterator[None]:
    """Put `label` before each notice, as jobs that share a screen must, or silence them."""
    label_token = _label.set(label or _label.get())
    quiet_token = _quiet.set(quiet or _quiet.get())
    try:
        yield
    finally:
        _label.reset(label_token)
        _quiet.reset(quiet_token)
