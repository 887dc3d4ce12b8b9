"""What `rlcli tune` searches. A file and the command line both use Hydra's sweep grammar."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from rlcli.config.hydra_setup import CONFIGS
from rlcli.config.overrides import parse_override
from rlcli.config.writing import written
from rlcli.errors import UsageError, suggestion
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
    log = "log" in getattr(sweep, "tags", ())
    start: Any = getattr(sweep, "start", None)
    if isinstance(sweep, IntervalSweep) and sweep.end is not None:
        whole = isinstance(start, int) and isinstance(sweep.end, int)
        span = Span(start, sweep.end, whole, log)
    elif isinstance(sweep, RangeSweep) and isinstance(start, int) and sweep.step == 1:
        span = Span(start, math.ceil(sweep.stop or 0) - 1, whole=True, log=log)
    else:
        texts = list(itertools.islice(override.sweep_string_iterator(), MAX_CHOICES + 1))
        if not 0 < len(texts) <= MAX_CHOICES:
            raise UsageError(f"{override.input_line} must give 1 to {MAX_CHOICES:,} values.")
        return Choice([parse_override(f"value={text}").value() for text in texts])
    if not (0 if log else -math.inf) < span.low <= span.high < math.inf:
        raise UsageError(
            f"{override.input_line} must run upwards between finite ends, above 0 on a log scale."
        )
    return span


def find_space(name: str, config_dirs: Sequence[str]) -> Path:
    """A file's path, or its name in a `space` folder. The user's folders come before rlcli's."""
    if name.endswith((".yaml", ".yml")):
        return Path(name).expanduser()
    folders = CONFIGS, *map(Path, config_dirs)
    files = {file.stem: file for folder in folders for file in folder.glob("space/*.yaml")}
    if name not in files:
        raise UsageError(
            f"There is no search space {name}.{suggestion(name, files)} "
            "Name a file with space=FILE.yaml, or pass space=none and ranges of your own."
        )
    return files[name]


def read_space(path: Path) -> Space:
    try:
        entries = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"{path} is not a search space: {' '.join(str(error).split())}") from None
    if not isinstance(entries, dict):
        raise UsageError(f"{path} must hold lines such as algo.lr: interval(1e-4, 1e-2)")
    space = {}
    for key, entry in dotted.flatten(entries).items():
        # A YAML list is a choice too. YAML takes 3e-4 for text, so Hydra reads the items again.
        items = entry if isinstance(entry, list) else [entry]
        text = ",".join(item if isinstance(item, str) else written(item) for item in items)
        override = parse_override(f"{key}={text}")
        space[key] = (
            dimension(override) if override.is_sweep_override() else Choice([override.value()])
        )
    return space
