"""From the overrides of `rlcli train -m` to each job's own, and to where and how the jobs run."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlcli.config.composer import Composer
from rlcli.config.hydra_setup import combinations, load_plugins
from rlcli.config.launcher import EXTRAS, Launcher
from rlcli.config.overrides import parse_override, single
from rlcli.errors import UsageError, missing_extra, suggestion

MAX_JOBS = 10_000
_HYDRAS_OWN_FOLDER = "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}"
_HYDRA_KEYS = re.compile(
    r"hydra[./]launcher.*|hydra\.(sweep\.dir|sweeper\.params.*|searchpath|mode)"
)


@dataclass(frozen=True)
class Grid:
    jobs: list[list[str]]  # the overrides of each
    launcher: Launcher
    folder: str | None  # hydra.sweep.dir, if the user set it

    def labels(self) -> list[list[str]]:
        """For each job, the overrides that set it apart."""
        common = set.intersection(*map(set, self.jobs))
        return [[text.lstrip("+") for text in job if text not in common] for job in self.jobs]


def expand(composer: Composer, texts: Sequence[str]) -> Grid:
    overrides = [parse_override(text) for text in texts]
    for_hydra = [str(single(o).input_line) for o in overrides if o.is_hydra_override()]
    for_jobs = [o for o in overrides if not o.is_hydra_override()]
    jobs = _combinations(composer, for_jobs)
    hydra = hydra_settings(composer, [*jobs[0], *for_hydra])
    try:
        params = [parse_override(f"{k}={v}") for k, v in (hydra.sweeper.params or {}).items()]
        sweep: Any = OmegaConf.to_container(hydra.sweep)
        folder = None if sweep["dir"] == _HYDRAS_OWN_FOLDER else str(hydra.sweep.dir)
    except OmegaConfBaseException as error:
        raise UsageError(" ".join(str(error).split())) from None
    if params:
        jobs = _combinations(composer, [*params, *for_jobs])
    search_path = [text for text in for_hydra if "hydra.searchpath=" in text]
    return Grid([[*job, *search_path] for job in jobs], Launcher.of(hydra), folder)


def hydra_settings(composer: Composer, texts: Sequence[str]) -> DictConfig:
    """The `hydra` section, which the user's config files may set as well as these overrides."""
    load_plugins()
    overrides = [parse_override(text) for text in texts]
    for override in filter(Override.is_hydra_override, overrides):
        _require_supported(composer, override)
    if any(o.key_or_group == "config_from" for o in overrides):
        texts = [str(o.input_line) for o in overrides if o.is_hydra_override()]
    hydra: DictConfig = composer.compose(composer.spelled_out(texts)).hydra
    if (sweeper := hydra.runtime.choices["hydra/sweeper"]) != "basic":
        raise UsageError(f"hydra/sweeper={sweeper} is not supported. To search, use rlcli tune.")
    return hydra


def _require_supported(composer: Composer, override: Override) -> None:
    key = override.key_or_group
    if not _HYDRA_KEYS.fullmatch(key):
        raise UsageError(
            f"{key} has no effect in rlcli. A sweep takes hydra/launcher, hydra.launcher.*, "
            "hydra.sweep.dir and hydra.sweeper.params. To search, use rlcli tune."
        )
    if key == "hydra/launcher" and (name := str(override.value())) not in composer.options(key):
        if name in EXTRAS:
            raise missing_extra(EXTRAS[name], f"{key}={name}")
        known = sorted({*EXTRAS, *composer.options(key)})
        raise UsageError(
            f"{key}={name} is not known.{suggestion(name, known)} "
            f"The choices are {', '.join(known)}."
        )


def _combinations(composer: Composer, overrides: list[Override]) -> list[list[str]]:
    last_of_each = {override.get_key_element(): override for override in overrides}
    for override in overrides:
        override.config_loader = composer.loader  # for glob(*)
    if math.prod(map(_count, last_of_each.values())) > MAX_JOBS:
        raise UsageError(f"A sweep may have at most {MAX_JOBS:,} jobs. For more, use rlcli tune.")
    return combinations(overrides)


def _count(override: Override) -> int:
    """How many values it gives, counting no further than is needed to refuse it."""
    if not override.is_sweep_override():
        return 1
    if not override.is_discrete_sweep():
        raise UsageError(f"{override.input_line} is no list of values. Search it with rlcli tune.")
    count = sum(1 for _ in itertools.islice(override.sweep_iterator(), MAX_JOBS + 1))
    if count == 0:
        raise UsageError(f"{override.input_line} gives no values.")
    return count
