"""Composing one job's settings from the YAML files, its preset and its overrides."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlcli.config.hydra_setup import CONFIGS, make_loader
from rlcli.config.job import Job
from rlcli.config.overrides import OPEN_KEYS, parse_override, single, values_of
from rlcli.config.stored import again
from rlcli.config.writing import quoted
from rlcli.errors import UsageError, suggestion
from rlcli.settings import TARGET, dotted
from rlcli.settings.checking import parse, reject_unknown
from rlcli.settings.schema import Config

_GROUPS = ("algo", "env", "head", "encoder", "preset")
_STOCK_TARGET = re.compile(r"auto|rlcli\.heads\.\w+|rlcli\.nets\.Encoder")
_FOR_SWEEPS = re.compile(r"[+~]*hydra[./](launcher|sweep)")


class Composer:
    def __init__(self, config_dirs: Sequence[str | Path] = (), config_name: str = "config") -> None:
        self.loader, self.config_name = make_loader(config_dirs), config_name
        self._own_folders = [Path(d) for d in config_dirs if Path(d).resolve() != CONFIGS]
        self._for_any_seed: dict[tuple[str, ...], Job] = {}

    def job(self, texts: Sequence[str]) -> Job:
        """Compose a job, and check all of it that can be checked without importing its classes."""
        for text in filter(_FOR_SWEEPS.match, texts):
            raise UsageError(f"{text} applies only to a sweep: rlcli train -m.")
        job = self.draft(texts)
        if job.config.get("env", {}).get("id") in ("???", ""):
            raise UsageError("Name an env, as in: rlcli train algo=sac env=Pendulum")
        parse(Config, job.config)
        return job

    def draft(self, texts: Sequence[str]) -> Job:
        """A job that may still lack its env."""
        texts = [text for text in texts if not _FOR_SWEEPS.match(text)]
        typed = [parse_override(text).key_or_group for text in texts]
        if "config_from" in typed:
            return Job(again(values_of(texts)), typed)
        # Composing is slow, and a sweep's jobs often differ only by seed.
        seeds = [text for text in texts if re.fullmatch(r"seed=\d+", text)]
        if not seeds or len(seeds) < typed.count("seed"):
            return self._composed(texts, typed)[0]
        others = tuple("seed" if text in seeds else text for text in texts)
        if twin := self._for_any_seed.get(others):
            return replace(twin, config=twin.config | values_of(seeds))
        job, interpolates = self._composed(texts, typed)
        if not interpolates:
            self._for_any_seed[others] = job
        return job

    def _composed(self, texts: Sequence[str], typed: list[str]) -> tuple[Job, bool]:
        """The job, and whether any of its settings is made from another."""
        overrides, plain = self.with_preset(texts)
        has_preset = any(text.startswith("preset=") for text in overrides)
        chosen = self.compose(overrides) if has_preset else plain
        config, choices = _as_data(chosen), chosen.hydra.runtime.choices
        self._require_read([self.config_name, *(f"{g}/{choices.get(g)}" for g in _GROUPS)])
        self._require_groups(config, choices.get("preset"))
        changes = dotted.changes(_as_data(plain), config)
        config["algo"] = {"name": choices.get("algo")} | config["algo"]
        for group in "head", "encoder":
            self._drop_stock_settings(config, group, choices.get(group), typed)
        if "hydra.run.dir" in typed and not config.get("out"):
            config["out"] = chosen.hydra.run.dir
        job = Job({"preset": choices.get("preset")} | config, typed, changes)
        return job, "${" in f"{texts}{_as_data(chosen, resolve=False)}"

    def _drop_stock_settings(
        self, config: dict[str, Any], group: str, choice: str, typed: list[str]
    ) -> None:
        """A class put in place of a built-in one gets only the settings that the user chose."""
        settings = config[group]
        is_stock = _STOCK_TARGET.fullmatch(str(settings.get(TARGET)))
        if (is_stock and f"{group}.{TARGET}" not in typed) or not _is_built_in(f"{group}/{choice}"):
            return
        # encoder=lstm is a choice of settings, so it is told apart from the plain encoder's.
        file = "encoder/auto" if group == "encoder" else f"head/{choice}"
        stock = _as_data(self.loader.load_configuration(file, [], RunMode.RUN))[group]
        if settings.get(TARGET) != stock[TARGET]:
            for key, value in stock.items():
                if key in settings and settings[key] == value and f"{group}.{key}" not in typed:
                    del settings[key]

    def _require_read(self, names: Sequence[str]) -> None:
        """Hydra takes the first file of a name, which is ours, and passes over the user's."""
        for folder, name in itertools.product(self._own_folders, names):
            if (own := folder / f"{name}.yaml").exists() and _is_built_in(name):
                remedy = (
                    "Rename it and pass --config-name, or for a run's config use config_from=RUN."
                    if name == self.config_name
                    else f"Rename it and pass {own.parent.name}=NAME."
                )
                raise UsageError(f"{own} would go unread: rlcli has a file of that name. {remedy}")

    def _require_groups(self, config: dict[str, Any], preset: str | None) -> None:
        """Name the usual slips in files of one's own."""
        if preset and isinstance(config.get("preset"), dict | list):
            raise UsageError(f"preset/{preset}.yaml needs the first line: # @package _global_")
        if config.keys().isdisjoint({"threads", "compile"}):
            raise UsageError(
                f"{self.config_name}.yaml must build on rlcli's settings. "
                "Begin it with: defaults: [config, _self_]"
            )
        for group in "algo", "head", "encoder", "env":
            if not isinstance(value := config.get(group), dict):
                spelling = (
                    f"write env: {{id: {value}}}"
                    if group == "env"
                    else f"choose one under defaults, as in: - override {group}: {value or 'NAME'}"
                )
                raise UsageError(f"{group} must be a group of settings. In a file, {spelling}")

    def with_preset(self, texts: Sequence[str]) -> tuple[list[str], DictConfig]:
        """The overrides as plain Hydra needs them, and the config that they give with no preset."""
        overrides = self.spelled_out(texts)
        plain = self.compose(overrides)
        wanted = [str(o.value()) for o in map(parse_override, texts) if o.key_or_group == "preset"]
        in_file = plain.hydra.runtime.choices.get("preset")
        name = wanted[-1] if wanted else in_file or "auto"
        if in_file:
            plain = self.compose([*overrides, "~preset"])
        if name.casefold() == "none":
            return [*overrides, "~preset"] if in_file else overrides, plain
        preset = self._preset_for(plain) if name == "auto" else self._option("preset", name)
        return [*overrides, f"preset={preset}"] if preset else overrides, plain

    def spelled_out(self, texts: Sequence[str]) -> list[str]:
        overrides = (single(parse_override(text)) for text in texts)
        return [self._spell_out(o) for o in overrides if o.key_or_group != "preset"]

    def _spell_out(self, override: Override) -> str:
        key, text = override.key_or_group, str(override.input_line)
        if override.is_delete() or override.package is not None:
            return text
        if key == "env":
            name = str(override.value())
            return f"env={name}" if name in self.options("env") else f"env.id={quoted(name)}"
        if key == "eval.env" and isinstance(override.value(), str):
            return f"++eval.env.id={quoted(str(override.value()))}"
        if key in ("algo", "head", "encoder"):
            return f"{key}={self._option(key, str(override.value()))}"
        return f"++{text.lstrip('+')}" if OPEN_KEYS.fullmatch(key) else text

    def options(self, group: str) -> list[str]:
        return self.loader.get_group_options(group)

    def _option(self, group: str, name: str) -> str:
        options = self.options(group)
        if found := _match(name, options):
            return found
        choices = (
            "See rlcli list." if group == "preset" else f"The choices are {', '.join(options)}."
        )
        raise UsageError(f"{group}={name} is not known.{suggestion(name, options)} {choices}")

    def _preset_for(self, config: DictConfig) -> str | None:
        """The preset for this env, whatever its version, or else for its family."""
        choices, presets = config.hydra.runtime.choices, self.options("preset")
        algo = choices.get("algo")
        if choices.get("env"):
            return _match(f"{algo}_{choices.env}", presets)
        env_id = str(OmegaConf.select(config, "env.id", default=""))
        name = re.sub(r"\W+", "-", re.sub(r"-v\d+$", "", env_id))
        if (preset := _match(f"{algo}_{name}", presets)) or not env_id or re.search("[:<]", env_id):
            return preset
        from rlcli.envs import naming

        return _match(f"{algo}_{naming.family(naming.find(env_id)[1])}", presets)

    def compose(self, overrides: list[str]) -> DictConfig:
        try:
            return self.loader.load_configuration(self.config_name, overrides, RunMode.RUN)
        except UsageError:
            raise
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            if unknown := re.match(r"Could not override '([^']+)'\.\nTo append", str(error)):
                groups = [
                    text for text in overrides if self.options(text.partition("=")[0].lstrip("+"))
                ]
                config = _as_data(self.compose(groups))
                self._require_groups(config, preset=None)
                known = dotted.flatten(config)
                reject_unknown([unknown[1]], [*known, *_GROUPS, "config_from"], "")
            raise _reworded(error) from None


def _is_built_in(name: str) -> bool:
    return (CONFIGS / f"{name}.yaml").exists()


def _match(name: str, options: Sequence[str]) -> str | None:
    return (
        name
        if name in options
        else next((o for o in options if o.casefold() == name.casefold()), None)
    )


def _as_data(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    try:
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        data: Any = OmegaConf.to_container(own, resolve=resolve)
    except OmegaConfBaseException as error:
        raise _reworded(error) from None
    return dict(data)


def _reworded(error: Exception) -> UsageError:
    """Hydra's first paragraph says what is wrong; the rest lists its search path."""
    text = f"{error}\n{error.__cause__ or ''}".split("\n\n")[0]
    return UsageError(" ".join(text.split()))
