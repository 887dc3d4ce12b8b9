"""From the overrides of `rlcli train -m` to each job's own, and to where and how the jobs run."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from rlcli.config.composer import Composer, chosen_folder
from rlcli.config.launcher import EXTRAS, Launcher
from rlcli.config.loader import hydra_errors
from rlcli.config.overrides import parse_override, single, with_loader
from rlcli.errors import UsageError, missing_extra, suggestion
from rlcli.paths import user_path
from rlcli.settings import dotted

MAX_JOBS = 10_000
_HYDRA_KEYS = re.compile(r"hydra[./](launcher.*|sweep\.dir|sweeper\.params.*|searchpath|mode)")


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
    with hydra_errors():
        params = dotted.flatten(hydra.sweeper.params or {})
    folder = chosen_folder(hydra.sweep)
    user_path(folder or "", "hydra.sweep.dir")
    if in_file := [parse_override(f"{key}={values}") for key, values in params.items()]:
        jobs = _combinations(composer, [*in_file, *for_jobs])
    search_path = [text for text in for_hydra if "hydra.searchpath=" in text]
    return Grid([[*job, *search_path] for job in jobs], Launcher.of(hydra), folder)


def hydra_settings(composer: Composer, texts: Sequence[str]) -> DictConfig:
    """The `hydra` section, which the user's config files may set as well as these overrides."""
    for override in map(parse_override, texts):
        key = override.key_or_group
        if override.is_hydra_override() and not _HYDRA_KEYS.fullmatch(key):
            raise UsageError(
                f"{key} has no effect in rlcli. A sweep takes hydra/launcher, hydra.launcher.*, "
                "hydra.sweep.dir and hydra.sweeper.params. To search, use rlcli tune."
            )
        if key == "hydra/launcher" and (name := str(override.value())) not in composer.options(key):
            if name in EXTRAS:
                more = "\nThen: pip install --no-deps hydra-ray-launcher" * (name == "ray")
                raise UsageError(f"{missing_extra(EXTRAS[name], f'{key}={name}')}{more}")
            known = sorted({*EXTRAS, *composer.options(key)})
            raise UsageError(
                f"{key}={name} is not known.{suggestion(name, known)} "
                f"The choices are {', '.join(known)}."
            )
    hydra = composer.hydra(texts)
    if (sweeper := hydra.runtime.choices["hydra/sweeper"]) != "basic":
        raise UsageError(f"hydra/sweeper={sweeper} is not supported. To search, use rlcli tune.")
    return hydra


def _combinations(composer: Composer, overrides: list[Override]) -> list[list[str]]:
    """The overrides of each job, in Hydra's order."""
    axes = {override.get_key_element(): _axis(composer, override) for override in overrides}
    if math.prod(map(len, axes.values())) > MAX_JOBS:
        raise UsageError(f"A sweep may have at most {MAX_JOBS:,} jobs. For more, use rlcli tune.")
    return [list(job) for job in itertools.product(*axes.values())]


def _axis(composer: Composer, override: Override) -> list[str]:
    """An override for each of its values, going no further than is needed to refuse it."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise UsageError(f"{override.input_line} is no list of values. Search it with rlcli tune.")
    override = with_loader(override, composer.loader)
    if not (values := list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))):
        raise UsageError(f"{override.input_line} gives no values.")
    return [f"{override.get_key_element()}={value}" for value in values]
