"""The Python API. It reads the same configs and writes the same folders as the command line."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import torch

from rlcli import exports as exporting
from rlcli import reports
from rlcli.config.composer import Composer
from rlcli.config.overrides import values_of
from rlcli.config.stored import with_ids
from rlcli.config.writing import from_python
from rlcli.console import voice
from rlcli.engine.rng import fork_rng
from rlcli.envs.maker import EnvFactory, name_of
from rlcli.envs.tensor_env import TensorEnv
from rlcli.errors import UsageError
from rlcli.loop.logger import Callback, LogEvent
from rlcli.paths import user_path
from rlcli.policy import Policy
from rlcli.run import load as loading
from rlcli.run import resume as resuming
from rlcli.run import score as evaluating
from rlcli.run import train as training
from rlcli.run.result import Run
from rlcli.settings.checking import parse
from rlcli.user_modules import temporary_import_path

__all__ = [
    "LogEvent",
    "Policy",
    "Run",
    "TensorEnv",
    "evaluate",
    "export",
    "load",
    "report",
    "resume",
    "train",
]

Overrides = str | Iterable[str] | Mapping[str, Any]
_TWO_ENVS = "env is given twice, as a function and as a setting. Leave one of them out."


@contextmanager
def _isolated() -> Iterator[None]:
    """Restore the caller's generators, import path, environment and working folder afterwards."""
    variables = dict(os.environ)
    try:
        with chdir("."), temporary_import_path(), fork_rng(torch.device("cpu")):
            yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)


load = _isolated()(loading.load)
report = _isolated()(reports.report)


@_isolated()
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
    factory = _factory(env)
    if env is not None:
        settings["env"] = name_of(factory) if factory else env
    job = Composer([config_dir] if config_dir else []).job(from_python(settings, *more, overrides))
    if factory and job.config["env"]["id"] != settings["env"]:
        raise UsageError(_TWO_ENVS)
    with voice(quiet=quiet):
        return training.train(job, factory, callbacks)


@_isolated()
def resume(
    run: str | os.PathLike[str],
    *more: Overrides,
    env: str | EnvFactory | None = None,
    overrides: Overrides = (),
    callbacks: Sequence[Callback] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Continue a run. A `Run` brings its env factory and callbacks; a path needs them again."""
    if callbacks is None:
        callbacks = run.callbacks if isinstance(run, Run) else ()
    values = with_ids(_values(env, settings, *more, overrides))
    factory = _factory_for(run, env, is_named="env.id" in values)
    with voice(quiet=quiet):
        return resuming.resume(user_path(run), values, factory, callbacks)


@_isolated()
def evaluate(
    run: str | os.PathLike[str],
    *more: Overrides,
    env: str | EnvFactory | None = None,
    overrides: Overrides = (),
    **settings: Any,
) -> dict[str, Any]:
    """Score a checkpoint. It takes the settings of `rlcli eval`, and returns what --json prints."""
    options = evaluating.read_options(_values(env, settings, *more, overrides))
    factory = _factory_for(run, env, is_named=options.env.id is not None)
    return evaluating.evaluate(Path(run), options, factory)


@_isolated()
def export(
    run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, **settings: Any
) -> dict[str, Any]:
    """Write a policy as ONNX. It takes `rlcli export`'s settings and returns what --json prints."""
    settings["out"] = None if out is None else os.fspath(out)
    return exporting.export(Path(run), parse(exporting.ExportOptions, settings))


def _values(env: object, *overrides: Overrides) -> dict[str, Any]:
    return values_of(from_python({"env": env} if isinstance(env, str) else {}, *overrides))


def _factory(env: str | EnvFactory | None) -> EnvFactory | None:
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise UsageError(
            "rlcli makes its own copies of an env, so env= takes a name or a function that makes "
            'one, as in: env=lambda: gymnasium.make("CartPole-v1")'
        )
    return env if callable(env) else None


def _factory_for(run: object, env: str | EnvFactory | None, is_named: bool) -> EnvFactory | None:
    """The factory that was passed, or else the run's own, unless the settings name an env."""
    if (factory := _factory(env)) and is_named:
        raise UsageError(_TWO_ENVS)
    return factory or (run.factory if isinstance(run, Run) and not is_named else None)
