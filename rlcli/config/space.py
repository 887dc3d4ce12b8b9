"""What `rlcli tune` searches. A file and the command line both use Hydra's sweep grammar."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Glob, IntervalSweep, Override, RangeSweep

from rlcli.config.lookup import CONFIGS, YAML_SUFFIX, config_folders, find_default, yaml_files
from rlcli.config.overrides import parse_override
from rlcli.config.yaml_reader import read_yaml
from rlcli.errors import UsageError, suggestion
from rlcli.paths import user_path
from rlcli.settings import dotted

MAX_CHOICES = 1000


@dataclass(frozen=True)
class Span:
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    whole: bool
    log: bool

    def probes(self) -> list[Any]:
        return [self.low, self.high]


@dataclass(frozen=True)
class Choice:
    values: list[Any]

    def probes(self) -> list[Any]:
        return self.values


Dimension = Span | Choice
Space = dict[str, Dimension]


def dimension(override: Override) -> Dimension:
    sweep: Any = override.value()
    if isinstance(sweep, Glob) and not override.config_loader:
        raise UsageError(f"{override.input_line} cannot stand in a file. List the choices.")
    log = "log" in getattr(sweep, "tags", ())
    start: Any = getattr(sweep, "start", None)
    if isinstance(sweep, IntervalSweep) and sweep.end is not None:
        whole = isinstance(start, int) and isinstance(sweep.end, int)
        span = Span(start, sweep.end, whole, log)
    elif isinstance(sweep, RangeSweep) and isinstance(start, int) and sweep.step == 1:
        span = Span(start, math.ceil(sweep.stop or 0) - 1, whole=True, log=log)
    else:
        texts = itertools.islice(override.sweep_string_iterator(), MAX_CHOICES + 1)
        return _choice([parse_override(f"x={text}").value() for text in texts], override.input_line)
    if not (0 if log else -math.inf) < span.low <= span.high < math.inf:
        raise UsageError(
            f"{override.input_line} must run upwards between finite ends, above 0 on a log scale."
        )
    return span


def find_space(name: str, config_dirs: Sequence[str]) -> Path:
    """A file's path, or its name in a `space` folder. The user's folders come before rlcli's."""
    if YAML_SUFFIX.search(name):
        return user_path(name, "space")
    folders = [*config_folders(config_dirs), CONFIGS]
    if file := find_default("space", [name], folders):
        return file
    known = [file.stem for folder in folders for file in yaml_files(folder / "space")]
    raise UsageError(
        f"There is no search space {name}.{suggestion(name, known)} "
        "Name a file with space=FILE.yaml, or pass space=none and ranges of your own."
    )


def read_space(path: Path) -> Space:
    """An entry is a range or a choice in Hydra's grammar, a list to choose from, or one value."""
    space: Space = {}
    for key, entry in dotted.flatten(read_yaml(path, "a search space")).items():
        if isinstance(entry, str):
            override = parse_override(f"{key}={entry}")
            is_sweep = override.is_sweep_override()
            space[key] = dimension(override) if is_sweep else Choice([override.value()])
        else:
            space[key] = _choice(entry if isinstance(entry, list) else [entry], f"{path}: {key}")
    if not space:
        raise UsageError(f"{path} must hold lines such as algo.lr: interval(1e-4, 1e-2)")
    return space


def _choice(values: list[Any], source: object) -> Choice:
    if not 0 < len(values) <= MAX_CHOICES:
        raise UsageError(f"{source} must give 1 to {MAX_CHOICES:,} values.")
    return Choice(values)
