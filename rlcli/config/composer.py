"""Composing one job's settings from the YAML files, its preset and its overrides.

Hydra merges the files, once for each choice of them. That is slow, so the overrides that only set
values, which are all that most of a sweep's jobs differ by, are applied to plain dicts.
"""

import copy
import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from rlcli.config.algo_class import IMPORT_PATH
from rlcli.config.job import Job
from rlcli.config.loader import Merged, hydra_errors, make_loader, merge, options_in
from rlcli.config.lookup import CONFIGS, YAML_SUFFIX, config_folders, default_preset, find_file
from rlcli.config.overrides import PATH_KEYS, apply, parse_override, single, values_of
from rlcli.config.presets import GENERAL, overruled
from rlcli.config.stored import config_from
from rlcli.config.writing import quoted
from rlcli.errors import UsageError, suggestion
from rlcli.paths import user_path
from rlcli.settings import TARGET, dotted
from rlcli.settings.checking import parse, reject_unknown
from rlcli.settings.schema import Config

_GROUPS = ("algo", "env", "head", "encoder", "preset")
# Under these, any key may be set: whatever they go to checks them.
_OPEN_KEYS = re.compile(r"(env\.kwargs|eval\.env|algo\.optimizer_options|head|encoder)(\..+)?")
_STOCK_PICK = re.compile(r"\w+=[\w'\"-]+")
_FOR_SWEEPS = re.compile(r"[+~]*hydra[./](launcher|sweep)")
_HYDRAS_FOLDERS = [f"{top}/${{now:%Y-%m-%d}}/${{now:%H-%M-%S}}" for top in ("outputs", "multirun")]


class Composer:
    def __init__(self, config_dirs: Sequence[str | Path] = (), config_name: str = "config") -> None:
        self.folders = config_folders(config_dirs)
        self.loader = make_loader(self.folders)
        self.options = cache(partial(options_in, self.loader))
        self._own_merge = cache(partial(merge, self.folders, config_name))
        self._is_stock = not self.folders and config_name == "config"
        self._default_preset = cache(partial(default_preset, self.folders))

    def job(self, texts: Sequence[str]) -> Job:
        """Compose a job, and check all of it that can be checked without importing its classes."""
        for text in filter(_FOR_SWEEPS.match, texts):
            raise UsageError(f"{text} applies only to a sweep: rlcli train -m.")
        job = self.draft(texts)
        if job.config.get("env", {}).get("id") in ("???", ""):
            raise UsageError("Name an env, as in: rlcli train algo=sac env=Pendulum")
        for key, value in dotted.flatten(job.config).items():
            if value == "???":
                raise UsageError(f"{key} has no default. Set it with {key}=VALUE.")
            if key in PATH_KEYS and isinstance(value, str):
                user_path(value, key)
        parse(Config, job.config)
        return job

    def draft(self, texts: Sequence[str]) -> Job:
        """A job that may still lack its env."""
        typed = [parse_override(text).key_or_group for text in texts]
        if "config_from" in typed:
            return Job(config_from(values_of(t for t in texts if not _FOR_SWEEPS.match(t))), typed)
        merged, config, changes = self.compose(texts)
        if "hydra.run.dir" in typed and not config["out"]:
            config["out"] = chosen_folder(self.hydra(texts).run)
        config, chosen = _resolved(config), {*typed, *merged.user_keys}
        for group in "head", "encoder":
            if f"{group}.{TARGET}" in chosen:
                _drop_stock_settings(config[group], group, merged.choices.get(group), chosen)
        return Job(config, typed, changes)

    def hydra(self, texts: Sequence[str]) -> DictConfig:
        """The `hydra` section, whose interpolations can see the job's settings."""
        for_job = [text for text in texts if not parse_override(text).is_hydra_override()]
        if any(text.startswith("config_from=") for text in texts):
            texts = [text for text in texts if text not in for_job]
        merged, config, _ = self.compose(texts)
        section: DictConfig = OmegaConf.create(config | {"hydra": merged.hydra}).hydra
        section.job.override_dirname = ",".join(sorted(for_job))
        return section

    def compose(self, texts: Sequence[str]) -> tuple[Merged, dict[str, Any], dict[str, Any]]:
        """The merged files, their settings with the overrides applied, and the preset's changes."""
        overrides = [self._spell_out(single(parse_override(text))) for text in texts]
        edits = [o for o in overrides if not self._is_for_hydra(o)]
        picks = [o for o in overrides if self._is_for_hydra(o) and o.key_or_group != "preset"]
        lines = [str(pick.input_line) for pick in picks]
        merged = self._merge(*lines)
        choices = merged.choices
        in_file = choices.get("preset") or merged.config.get("preset", "auto")
        presets = [in_file if "preset" in choices else None]  # as in a copy of a run's config
        presets += [o.value() for o in overrides if o.key_or_group == "preset"]
        if choices.get("preset"):
            merged = self._merge(*lines, "~preset")
        plain = _edited(merged, edits)
        preset = self._preset(str(presets[-1]), plain, choices) or ""
        is_general = preset.endswith(f"_{GENERAL}")
        # The general preset stands in for defaults, so the user's files beat it too.
        in_files = merged.user_keys if is_general else set()
        if preset:
            merged = self._merge(*lines, f"preset={quoted(preset)}")
        _require_known(edits, merged.config)
        config = _edited(merged, edits)
        restored = {k: v for k, v in dotted.changes(config, plain).items() if k in in_files}
        chosen = {*in_files, *(key for edit in edits for key in _keys(edit))}
        config = overruled(dotted.updated(config, restored), dotted.changes(plain, config), chosen)
        name = GENERAL if is_general else preset or None
        return merged, config | {"preset": name}, dotted.changes(plain, config)

    def _merge(self, *picks: str) -> Merged:
        """rlcli's own files never change, so one process merges a choice of them once."""
        is_stock = self._is_stock and all(map(_STOCK_PICK.fullmatch, picks))
        return _stock(*picks) if is_stock else self._own_merge(*picks)

    def _spell_out(self, override: Override) -> Override:
        key, name = override.key_or_group, str(override.value())
        if override.is_delete() or override.package or isinstance(override.value(), dict):
            return override
        if key == "eval.env" or (key == "env" and not _match(name, self.options(key))):
            return parse_override(f"{key}.id={quoted(name)}")
        if key in _GROUPS and key != "preset":
            return parse_override(f"{key}={quoted(self._option(key, name))}")
        return override

    def _is_for_hydra(self, override: Override) -> bool:
        """Whether it picks a file, or sets something of Hydra's own."""
        key = override.key_or_group
        if override.is_hydra_override() or override.package:
            return True
        is_group = self.options(key) or key in _GROUPS or (override.is_add() and "." not in key)
        return bool(is_group) and not isinstance(override.value(), dict)

    def _option(self, group: str, name: str) -> str:
        options = self.options(group)
        if found := _match(name, options):
            return found
        if group == "algo" and IMPORT_PATH.fullmatch(YAML_SUFFIX.sub("", name)):
            return name
        choices = (
            "See rlcli list." if group == "preset" else f"The choices are {', '.join(options)}."
        )
        raise UsageError(f"{group}={name} is not known.{suggestion(name, options)} {choices}")

    def _preset(self, name: str, config: dict[str, Any], choices: dict[str, Any]) -> str | None:
        if name.casefold() == "none":
            return None
        algo, env = choices.get("algo"), choices.get("env") or str(config["env"].get("id"))
        algo = algo if algo in self.options("algo") else config["algo"]["name"]  # a class's
        general = _match(f"{algo}_{GENERAL}", self.options("preset"))
        if name.casefold() == GENERAL and not _match(name, self.options("preset")):
            if not general:
                raise UsageError(
                    f"algo={algo} has no general preset. Name one, as in preset=sac_{GENERAL}."
                )
            return general
        if name != "auto":
            return self._option("preset", name)
        if "${" in env:
            env = str(_resolved(config)["env"]["id"])
        if env in ("???", ""):
            return None
        # A user's subclass may have an update that knows nothing of what the general preset sets.
        is_ours = str(config["algo"].get(TARGET)).startswith("rlcli.")
        general = general if is_ours else None
        if general and config.get("demos"):  # an env's own has rates that would wreck a clone
            return general
        return self._default_preset(algo, env, is_id=not choices.get("env")) or general


def chosen_folder(section: DictConfig) -> str | None:
    """The `dir` of hydra.run or hydra.sweep, unless it is Hydra's default."""
    unresolved: Any = OmegaConf.to_container(section)
    if unresolved["dir"] in _HYDRAS_FOLDERS:
        return None
    with hydra_errors():
        # The `hydra:` resolver reads global state that only a Hydra app sets.
        section.dir = unresolved["dir"].replace("${hydra:", "${hydra.")
        return str(section.dir)


def _match(name: str, options: Sequence[str]) -> str | None:
    name = YAML_SUFFIX.sub("", name)
    by_folded = {option.casefold(): option for option in options}
    return name if name in options else by_folded.get(name.casefold())


def _keys(edit: Override) -> list[str]:
    """The dotted keys that an override sets, each up to any index into a list."""
    paths = dotted.flatten({edit.key_or_group: edit.value()})
    return [re.sub(r"\.\d+\b.*", "", path) for path in paths]


def _require_known(edits: Sequence[Override], config: dict[str, Any]) -> None:
    """A key must exist, unless it is open or has Hydra's + before it."""
    known = [*dotted.flatten(config), *_GROUPS, "config_from"]
    for edit in edits:
        if not str(edit.input_line).startswith(("+", "~")):
            reject_unknown([key for key in _keys(edit) if not _OPEN_KEYS.fullmatch(key)], known, "")


def _edited(merged: Merged, edits: Sequence[Override]) -> dict[str, Any]:
    config: dict[str, Any] = {"preset": None} | copy.deepcopy(merged.config)
    config["algo"] = {"name": merged.choices.get("algo")} | config["algo"]
    for edit in edits:
        apply(edit, config)
    return config


def _resolved(config: dict[str, Any]) -> dict[str, Any]:
    if "${" not in repr(config):
        return config
    with hydra_errors():
        resolved: Any = OmegaConf.to_container(OmegaConf.create(config), resolve=True)
    return dict(resolved)


def _drop_stock_settings(settings: dict[str, Any], group: str, file: Any, chosen: set[str]) -> None:
    """A class put in place of a built-in one gets only the settings that the user chose."""
    if not find_file(CONFIGS / group, str(file)):
        return
    # encoder=lstm is a choice of settings, so it is told apart from the plain encoder's.
    stock = _stock(f"{group}={'auto' if group == 'encoder' else file}").config[group]
    if settings.get(TARGET) != stock[TARGET]:
        for key, value in stock.items():
            if key in settings and settings[key] == value and f"{group}.{key}" not in chosen:
                del settings[key]


_stock = cache(partial(merge, (), "config"))
