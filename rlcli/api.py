"""The Python API. It reads the same configs and writes the same folders as the command line."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcli.commands import evaluate as evaluating
from rlcli.commands import export as exporting
from rlcli.commands import resume as resuming
from rlcli.commands import train as training
from rlcli.commands.load import load
from rlcli.commands.report import report
from rlcli.commands.run import Run
from rlcli.config.composer import Composer
from rlcli.config.overrides import from_python, values_of
from rlcli.console import voice
from rlcli.envs.maker import EnvFactory, name_of
from rlcli.loop.trainer import Callback, LogEvent
from rlcli.policy import Policy
from rlcli.settings import parse

__all__ = ["LogEvent", "Policy", "Run", "evaluate", "export", "load", "report", "resume", "train"]

Overrides = str | Iterable[str] | Mapping[str, Any]


def train(
    *more: Overrides,
    env: str | EnvFactory | None = None,
    overrides: Overrides = (),
    callbacks: Sequence[Callback] = (),
    config_dir: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a new run. Settings come as keywords, "key=value" strings, or dicts of dotted keys.

    >>> train("algo.lr=1e-3", algo="sac", env="Pendulum", overrides={"algo.hidden": [64, 64]})
    """
    if (here := os.getcwd()) not in sys.path:  # as on the command line, for module:EnvClass
        sys.path.append(here)
    factory = env if callable(env) else None
    if env is not None:
        settings["env"] = name_of(env) if callable(env) else env
    job = Composer([config_dir] if config_dir else []).job(from_python(settings, *more, overrides))
    with voice(quiet=quiet):
        return training.train(job, factory, callbacks)


def resume(
    run: str | os.PathLike[str],
    *more: Overrides,
    env: EnvFactory | None = None,
    overrides: Overrides = (),
    callbacks: Sequence[Callback] = (),
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Continue a run. One whose env came from a factory needs it again, unless `run` is its Run."""
    values = values_of(from_python(settings, *more, overrides))
    with voice(quiet=quiet):
        return resuming.resume(Path(run), values, env or _factory_of(run), callbacks)


def evaluate(
    run: str | os.PathLike[str],
    *more: Overrides,
    env: str | EnvFactory | None = None,
    overrides: Overrides = (),
    **settings: Any,
) -> dict[str, Any]:
    """Score a checkpoint. It takes the settings of `rlcli eval`, and returns what --json prints."""
    if isinstance(env, str):
        settings["env"] = env
    options = evaluating.read_options(values_of(from_python(settings, *more, overrides)))
    factory = env if callable(env) else None if env else _factory_of(run)
    return evaluating.evaluate(Path(run), options, factory)


def export(
    run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, **settings: Any
) -> dict[str, Any]:
    """Write a policy as ONNX. It takes `rlcli export`'s settings and returns what --json prints."""
    settings["out"] = None if out is None else os.fspath(out)
    return exporting.export(Path(run), parse(exporting.ExportOptions, settings))


def _factory_of(run: object) -> EnvFactory | None:
    return run.factory if isinstance(run, Run) else None
