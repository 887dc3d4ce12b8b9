"""`algo=module.Class`: the config file that an algorithm's class would have."""

import dataclasses
import inspect
import itertools
import re
from typing import Any

from rlcli.config.lookup import CONFIGS, find_file
from rlcli.errors import UsageError
from rlcli.settings import TARGET
from rlcli.settings.recipe import locate

IMPORT_PATH = re.compile(r"\w+([.:]\w+)+")
_SHARED = {
    "ActorCritic": "shared/on_policy",
    "OnPolicy": "shared/rollout",
    "OffPolicy": "shared/off_policy",
}


def class_config(path: str) -> dict[str, Any]:
    """The file of the class's nearest base that has one, and the class's own settings on top."""
    kind = locate(path, "algo")
    for base in filter(_is_ours, getattr(kind, "__mro__", ())):
        file = _SHARED.get(base.__name__, base.__name__.lower())
        if find_file(CONFIGS, f"algo/{file}"):
            name = file if base is kind else kind.__name__
            own = _own_settings(kind.Settings)
            return {"defaults": [file, "_self_"], "name": name, TARGET: path, **own}
    raise UsageError(f"algo={path} is not a subclass of one of the algorithms in rlcli.algos.")


def _own_settings(section: Any) -> dict[str, Any]:
    """The defaults of the fields that the user's classes declare, or ??? where there is none."""
    theirs = itertools.filterfalse(_is_ours, section.__mro__)
    names = {name for kind in theirs for name in inspect.get_annotations(kind)}
    return {f.name: _default(f) for f in dataclasses.fields(section) if f.name in names}


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return "???" if field.default is dataclasses.MISSING else field.default


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("rlcli.")
