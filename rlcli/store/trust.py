"""Whether a stored config may import what it names.

As with Jupyter's notebooks, a config is trusted if this user's own run wrote it. That record is
kept outside the run folder, where a downloaded run cannot bring its own.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from rlcli.errors import UsageError
from rlcli.settings import TARGET

NETWORK_KEYS = ("algo", "head", "encoder")

# One capitalised name, so that no chain of attributes leads from these modules to any other.
_OUR_PARTS = re.compile(r"(rlcli\.(algos|heads|nets)|torch\.(nn|optim))\.[A-Z][A-Za-z0-9]*")
_CLASS_SETTINGS = ("activation", "output_activation", "dense", "optimizer")


def _record(config: Mapping[str, Any]) -> Path:
    folder = os.environ.get("RLCLI_DATA_DIR") or platformdirs.user_data_dir("rlcli")
    digest = hashlib.sha256(repr(sorted(_leaves(config))).encode()).hexdigest()
    return Path(folder, "trusted", digest)


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _leaves(child, f"{path}/{key!r}")
    else:
        yield path, json.dumps(node, sort_keys=True, default=repr)


def remember(config: Mapping[str, Any]) -> None:
    """Record that `config` is this user's own, and the folder that its modules were found in."""
    if imports(config):
        with suppress(OSError):  # then loading the run takes trust=true, which is no reason to stop
            record = _record(config)
            record.parent.mkdir(parents=True, exist_ok=True)
            if not record.exists():
                record.write_text(str(Path.cwd()), "utf-8")


def require(
    config: Mapping[str, Any], where: Path, trust: bool, *, networks_only: bool = False
) -> None:
    """Refuse a stranger's config that names code, and make the user's own modules importable."""
    named = imports({key: config.get(key) for key in NETWORK_KEYS} if networks_only else config)
    if not named:
        return
    record = _record(config)
    if record.exists():
        if (launch_folder := record.read_text("utf-8")) not in sys.path:
            sys.path.append(launch_folder)
    elif not trust:
        raise UsageError(
            f"{where} was not made by you here, and opening it would import and run: "
            f"{', '.join(map(repr, named))}. If you trust it, pass trust=true."
        )


def imports(config: Mapping[str, Any]) -> list[str]:
    """What `config` names besides rlcli's parts, torch's layers and optimisers, and registered envs."""
    return sorted(set(_named(config, "")))


def _named(node: Any, key: str) -> Iterator[str]:
    if isinstance(node, Mapping):
        for child_key, child in node.items():
            yield from _named(child, str(child_key))
    elif isinstance(node, list | tuple):
        for child in node:
            yield from _named(child, key)
    elif isinstance(node, str):
        is_path = key in (TARGET, "wrappers", "callbacks") or (
            key in _CLASS_SETTINGS and re.search("[.:]", node)
        )
        if (is_path and not _OUR_PARTS.fullmatch(node)) or (key == "id" and ":" in node):
            yield node
