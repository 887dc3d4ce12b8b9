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
_DOTTED_NAME = re.compile(r"(?!\d)\w+[.:]")


def remember(config: Mapping[str, Any], run_path: Path) -> None:
    """Record that `config` is this user's own, and the folders that its modules were found in."""
    if named := imports(config):
        folders = sorted({folder for path in named for folder in _home(path)})
        with suppress(OSError):  # then loading the run takes trust=true, which is no reason to stop
            records = _records(config)
            records.mkdir(parents=True, exist_ok=True)
            (records / _digest(run_path.resolve())).write_bytes(b"\0".join(folders))


def require(
    config: Mapping[str, Any], where: Path, trust: bool, *, networks_only: bool = False
) -> None:
    """Refuse a stranger's config that names code, and make the user's own modules importable."""
    named = imports({key: config.get(key) for key in NETWORK_KEYS} if networks_only else config)
    if not named:
        return
    if records := sorted(_records(config).glob("*")):
        # Two projects can make the same config from different modules. A moved run takes either.
        places = {_digest(place) for place in (where.resolve(), *where.resolve().parents)}
        record = next((record for record in records if record.name in places), records[0])
        folders = [os.fsdecode(folder) for folder in record.read_bytes().split(b"\0") if folder]
    elif trust:
        folders = [os.getcwd()]
    else:
        raise UsageError(
            f"{where} was not made by you here, or has been edited, and opening it would import "
            f"and run: {', '.join(map(repr, named))}. If you trust it, pass trust=true."
        )
    sys.path += [folder for folder in folders if folder not in sys.path]


def imports(config: Mapping[str, Any]) -> list[str]:
    """What `config` names besides our parts, torch's layers and optimisers, and registered envs."""
    return sorted(set(_named(config, ())))


def _named(node: Any, keys: tuple[str, ...]) -> Iterator[str]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _named(child, (*keys, str(key)))
    elif isinstance(node, list | tuple):
        for child in node:
            yield from _named(child, keys)
    elif isinstance(node, str) and _is_import(node, keys) and not _OUR_PARTS.fullmatch(node):
        yield node


def _is_import(text: str, keys: tuple[str, ...]) -> bool:
    if keys[-1] in (TARGET, "wrappers", "callbacks"):
        return True
    if keys[-1] in ("id", "env_id"):  # Gymnasium imports what stands before the colon
        return ":" in text
    # Any setting of a network may take a class, so no list of such settings has to be kept whole.
    return keys[0] in NETWORK_KEYS and keys != ("algo", "name") and bool(_DOTTED_NAME.match(text))


def _home(path: str) -> Iterator[bytes]:
    """The folder that `path` was imported from, unless it is installed."""
    name = re.split("[.:]", path)[0]
    module = sys.modules.get(name)
    for location in getattr(module, "__path__", None) or [getattr(module, "__file__", None)]:
        if location and not Path(location).is_relative_to(Path(os.__file__).parent):
            folder = Path(location).absolute().parent
            if folder.name not in ("site-packages", "dist-packages"):
                yield os.fsencode(folder)


def _records(config: Mapping[str, Any]) -> Path:
    """The folder with a file for each run that has `config`. Its name must never change."""
    folder = os.environ.get("RLCLI_DATA_DIR") or platformdirs.user_data_dir("rlcli")
    return Path(folder, "trusted", _digest(repr(sorted(_leaves(config)))))


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _leaves(child, f"{path}/{key!r}")
    else:
        yield path, json.dumps(node, default=repr)


def _digest(text: str | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
