"""A fast command-line reinforcement-learning trainer."""

from typing import TYPE_CHECKING, Any

from rlcli.errors import RunError, UsageError

if TYPE_CHECKING:
    from rlcli.api import LogEvent, Policy, Run, evaluate, export, load, report, resume, train

__all__ = [
    "LogEvent",
    "Policy",
    "Run",
    "RunError",
    "UsageError",
    "evaluate",
    "export",
    "load",
    "report",
    "resume",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import the API, and torch with it, only when it is used: the command line starts without."""
    if name not in __all__:
        raise AttributeError(f"module 'rlcli' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("rlcli.api"), name)
