"""Changing a run's stored config. It is data: Hydra never sees it, so nothing is interpolated."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlcli.config import dotted
from rlcli.config.overrides import OPEN_KEYS
from rlcli.errors import UsageError
from rlcli.settings import convert, reject_unknown


def overridden(stored: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    closed = [key for key in dotted.flatten(values) if not OPEN_KEYS.fullmatch(key)]
    reject_unknown(closed, dotted.flatten(stored), "")
    return dotted.updated(stored, values)


def again(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of the run at `config_from`, for a new run, with the other `values` on top."""
    from rlcli.store import trust
    from rlcli.store.folder import RunFolder

    values = {"env.id" if key == "env" else key: value for key, value in values.items()}
    path = Path(str(values.pop("config_from"))).expanduser()
    for group in {"algo", "head", "encoder", "preset"} & values.keys():
        raise UsageError(f"{group}= cannot go with config_from=, which brings that run's own.")
    stored = RunFolder(path).read_config()
    trust.require(stored, path, convert(values.get("trust", False), bool, "trust"))
    return overridden(stored | {"out": None, "name": None}, values)
