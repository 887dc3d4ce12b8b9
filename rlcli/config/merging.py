"""Having Hydra merge one choice of config files, and naming the usual slips in them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.default_element import ResultDefault
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlcli.config.loader import make_loader
from rlcli.config.lookup import CONFIGS, find_file
from rlcli.config.yaml_reader import read_yaml
from rlcli.errors import UsageError
from rlcli.settings import dotted

_HYDRA_KEYS = re.compile(r"hydra[./](launcher.*|sweep\.dir|sweeper\.params.*|searchpath|mode)")


@dataclass(frozen=True)
class Merged:
    config: dict[str, Any]  # with interpolations unresolved
    hydra: dict[str, Any]
    choices: dict[str, Any]  # the file of each group
    defaults_list: Callable[[], Any]  # lists the files, which is slow and seldom needed
    user_keys: set[str]  # those that the user's files set


def merge(folders: Sequence[Path], name: str, *overrides: str) -> Merged:
    loader, request = make_loader(folders), (name, list(overrides), RunMode.RUN)
    try:
        config: Any = OmegaConf.to_container(loader.load_configuration(*request), enum_to_str=True)
    except RecursionError:
        raise UsageError("A config file includes itself under defaults.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise reworded(error) from None
    hydra, defaults = config.pop("hydra"), partial(loader.compute_defaults_list, *request)
    user_keys = set(_user_keys(folders, defaults().defaults if folders else []))
    _require_groups(config, choices := hydra["runtime"]["choices"], name)
    return Merged(config, hydra, choices, defaults, user_keys)


def _user_keys(folders: Sequence[Path], merged: list[ResultDefault]) -> Iterator[str]:
    for each in merged:
        found = (find_file(folder, str(each.config_path)) for folder in folders)
        if file := next(filter(None, found), None):
            data = read_yaml(file, package=str(each.package))
            for key in dotted.flatten(data, f"{each.package}.".lstrip(".")):
                require_effect(key, f"{file}: ")
                yield key


def require_effect(key: str, where: str = "") -> None:
    if re.match("hydra[./]", key) and not _HYDRA_KEYS.fullmatch(key):
        raise UsageError(
            f"{where}{key} has no effect in rlcli. A run's folder is set by out. A sweep takes "
            "hydra/launcher, hydra.launcher.*, hydra.sweep.dir and hydra.sweeper.params. "
            "To search, use rlcli tune."
        )


def _require_groups(config: dict[str, Any], choices: dict[str, Any], name: str) -> None:
    if not config.keys() >= {"steps", "threads", "checkpoint"}:
        raise UsageError(
            f"{name}.yaml must build on rlcli's settings. Begin it with: defaults: [config, _self_]"
        )
    for group in "algo", "head", "encoder", "env":
        if not isinstance(config.get(group), dict):
            raise UsageError(f"{group} must be a group of settings.")
    chosen, named = (
        find_file(CONFIGS / "algo", str(each))
        for each in (choices.get("algo"), config["algo"].get("name"))
    )
    if chosen and named and chosen != named:
        raise UsageError(
            f"algo.name would only relabel {chosen.stem}. "
            f"Choose under defaults, as in: - override algo: {named.stem}"
        )


def reworded(error: Exception) -> UsageError:
    """Hydra's first paragraph says what is wrong; the rest lists its search path."""
    text = f"{error}\n{error.__cause__ or ''}".split("\n\n")[0]
    return UsageError(" ".join(text.split()))
