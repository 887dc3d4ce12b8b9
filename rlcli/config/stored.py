"""Changing a run's stored config. It is data: Hydra never sees it, so nothing is interpolated."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from rlcli.errors import UsageError
from rlcli.paths import user_path
from rlcli.settings import dotted
from rlcli.settings.checking import convert, reject_unknown
from rlcli.settings.schema import Config


def with_ids(values: Mapping[str, Any]) -> dict[str, Any]:
    """Spell out env=NAME and eval.env=NAME."""
    return {
        f"{key}.id" if key in ("env", "eval.env") and isinstance(value, str) else key: value
        for key, value in values.items()
    }


def overridden(stored: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Keys within a group are left for it to check, since it may be newer than `stored`."""
    groups = [field.name for field in fields(Config)]
    strays = [key for key in dotted.flatten(values) if key.split(".")[0] not in groups]
    reject_unknown(strays, dotted.flatten(stored), "")
    return dotted.updated(stored, values)


def config_from(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of the run at `config_from`, for a new run, with the other `values` on top."""
    from rlcli.store import trust
    from rlcli.store.folder import CONFIG, RunFolder
    from rlcli.store.manager import find_checkpoint, is_checkpoint

    values = with_ids(values)
    path = user_path(str(values.pop("config_from")), "config_from")
    trusted = convert(values.get("trust", False), bool, "trust")
    for group in {"algo", "head", "encoder", "preset"} & values.keys():
        raise UsageError(f"{group}= cannot go with config_from=, which brings that run's own.")
    if is_checkpoint(path):
        stored = find_checkpoint(path, trust=trusted).policy["config"]
    else:
        stored = RunFolder(path.parent if path.name == CONFIG else path).read_config()
    trust.require(stored, path, trusted)
    return overridden(stored | {"out": None, "name": None}, values)
