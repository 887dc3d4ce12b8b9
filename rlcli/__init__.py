"""A fast command-line reinforcement-learning trainer."""

TYPE_CHECKING = False  # nothing is imported here: `python -m` has the working folder on the path

if TYPE_CHECKING:
    from rlcli.api import (
        LogEvent,
        Policy,
        Run,
        TensorEnv,
        evaluate,
        export,
        load,
        report,
        resume,
        train,
    )
    from rlcli.errors import RunError, UsageError

__all__ = [
    "LogEvent",
    "Policy",
    "Run",
    "RunError",
    "TensorEnv",
    "UsageError",
    "evaluate",
    "export",
    "load",
    "report",
    "resume",
    "train",
]


def __getattr__(name: str) -> object:
    """Import the API, and torch with it, only when it is used: the command line starts without."""
    if name not in __all__:
        raise AttributeError(f"module 'rlcli' has no attribute {name!r}")
    from importlib import import_module

    from rlcli.user_modules import temporary_import_path

    with temporary_import_path():
        return getattr(import_module("rlcli.errors" if "Error" in name else "rlcli.api"), name)
