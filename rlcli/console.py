"""Notices for the person watching. They go to standard error, above any progress bar."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_label: ContextVar[str] = ContextVar("label", default="")
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


def say(message: str) -> None:
    if _quiet.get():
        return
    from tqdm import tqdm

    # A closed pipe or a hung-up terminal must not take the run with it.
    with suppress(OSError):
        tqdm.write(_label.get() + message, file=sys.stderr)


def wants_bar() -> bool:
    """Whether a progress bar has a terminal to itself. One of no size would show nothing of it."""
    if _label.get() or _quiet.get() or not sys.stderr.isatty():
        return False
    try:
        return all(os.get_terminal_size(sys.stderr.fileno()))
    except OSError:
        return False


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
