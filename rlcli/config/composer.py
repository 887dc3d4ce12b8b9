"""Composing one job's settings from the YAML files, its preset and its overrides."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlcli.config import dotted
from rlcli.config.hydra_setup import make_loader
from rlcli.config.overrides import OPEN_KEYS, parse_override, quoted, single, values_of
from rlcli.config.stored import again
from rlcli.errors import UsageError, suggestion
from rlcli.schema import Config
from rlcli.settings import parse, reject_unknown


@dataclass(frozen=True)
class Job:
    """One run to make."""

    config: dict[str, Any]
    typed: list[str] = field(default_factory=list)  # the keys that the user set
    preset_changes: dict[str, Any] = field(default_factory=dict)


class Composer:
    def __init__(self, config_dirs: Sequence[str | Path] = (), config_name: str = "config") -> None:
        self.loader, self.config_name = make_loader(config_dirs), config_name

    def job(self, texts: Sequence[str]) -> Job:
        """Compose a job, and check all of it that can be checked without importing its classes."""
        job = self.draft(texts)
        if dotted.flatten(job.config).get("env.id") == "???":
            raise UsageError("Name an env, as in: rlcli train algo=sac env=Pendulum")
        parse(Config, job.config)
        return job

    def draft(self, texts: Sequence[str]) -> Job:
        """A job that may still lack its env."""
        typed = [parse_override(text).key_or_group for text in texts]
        if "config_from" in typed:
            return Job(again(values_of(texts)), typed)
        overrides, plain = self.with_preset(texts)
        chosen = plain if overrides == self.spelled_out(texts) else self.compose(overrides)
        config, choices = _as_data(chosen), chosen.hydra.runtime.choices
        changes = dotted.changes(_as_data(plain), config)
        if isinstance(config.get("algo"), dict):
            config["algo"] = {"name": choices.get("algo")} | config["algo"]
        return Job({"preset": choices.get("preset")} | config, typed, changes)

    def with_preset(self, texts: Sequence[str]) -> tuple[list[str], DictConfig]:
        """The overrides as plain Hydra needs them, and the config that they give with no preset."""
        overrides = self.spelled_out(texts)
        plain = self.compose(overrides)
        wanted = [str(o.value()) for o in map(parse_override, texts) if o.key_or_group == "preset"]
        name = wanted[-1] if wanted else "auto"
        if name.casefold() == "none":
            return overrides, plain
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

    def compose(self, overrides: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        try:
            return self.loader.load_configuration(self.config_name, overrides, mode)
        except (HydraException, OmegaConfBaseException) as error:
            if unknown := re.match(r"Could not override '([^']+)'\.\nTo append", str(error)):
                groups = [
                    text for text in overrides if self.options(text.partition("=")[0].lstrip("+"))
                ]
                known = dotted.flatten(_as_data(self.compose(groups)))
                reject_unknown(
                    [unknown[1]], [*known, "algo", "env", "head", "encoder", "preset"], ""
                )
            raise _reworded(error) from None


def _match(name: str, options: Sequence[str]) -> str | None:
    return (
        name
        if name in options
        else next((o for o in options if o.casefold() == name.casefold()), None)
    )


def _as_data(config: DictConfig) -> dict[str, Any]:
    try:
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        data: Any = OmegaConf.to_container(own, resolve=True)
    except OmegaConfBaseException as error:
        raise _reworded(error) from None
    return dict(data)


def _reworded(error: Exception) -> UsageError:
    """Hydra's first paragraph says what is wrong; the rest lists its search path."""
    text = f"{error}\n{error.__cause__ or ''}".split("\n\n")[0]
    return UsageError(" ".join(text.split()))
