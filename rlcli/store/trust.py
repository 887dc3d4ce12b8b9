"""Whether a stored config may import what it names.

As with Jupyter's notebooks, a config is trusted if this user's own run wrote it. That record is
kept outside the run folder, where a downloaded run cannot bring its own.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from rlcli.console import say
from rlcli.errors import UsageError
from rlcli.settings import TARGET
from rlcli.store.folder import RunFolder
from rlcli.user_modules import finder, prefer
from rlcli.user_modules.ownership import claim, data_folder, digest, run_around

NETWORK_KEYS = ("algo", "head", "encoder")

# One capitalised name, so that no chain of attributes leads from these modules to any other.
_OUR_PARTS = re.compile(r"(rlcli\.(algos|heads|nets)|torch\.(nn|optim))\.[A-Z][A-Za-z0-9]*")
_DOTTED_NAME = re.compile(r"(?!\d)\w+[.:]")


def remember(config: Mapping[str, Any], run_path: Path) -> None:
    """Record that `config` is this user's own, and the folders that its modules were found in."""
    if run_around(run_path) != run_path.resolve():  # the run is new, not someone's being resumed
        claim(run_path)
    modules = filter(None, map(finder.find, imports(config)))
    specs = (finder.loaded(module.name) or module for module in modules)
    folders = sorted({folder for spec in specs for folder in finder.folders_of(spec)})
    with suppress(OSError):  # then loading the run takes trust=true, which is no reason to stop
        records = _records(config)
        records.mkdir(parents=True, exist_ok=True)
        (records / digest(run_path.resolve())).write_bytes(os.fsencode("\0".join(folders)))


def require(
    config: Mapping[str, Any], where: Path, trust: bool, *, networks_only: bool = False
) -> None:
    """Refuse a stranger's config that names code, and make the run's own modules importable.

    Those come from the folders that it was trained from. The working folder may replace one that
    is gone if the user passes `trust` or has moved the run there. With both, it comes first.
    """
    named = imports({key: config.get(key) for key in NETWORK_KEYS} if networks_only else config)
    folders = _recorded_folders(config, where) if imports(config) else []
    if folders is None and named and not trust:
        raise UsageError(
            f"{where} was not made by you here, or has been edited, and opening it would import "
            f"and run: {', '.join(map(repr, named))}. If you trust it, pass trust=true."
        )
    here, parents, folders = os.getcwd(), where.resolve().parents, folders or []
    has_moved_here = Path(here) in parents and not any(is_own(config, p) for p in (where, *parents))
    if trust:
        folders = [here, *folders] if has_moved_here else [*folders, here]
    for folder in reversed(folders):
        prefer(folder)
    if folders and not trust:
        _require_in(folders, named, has_moved_here)
    finder.require_no_rivals(named)


def _require_in(folders: list[str], named: list[str], has_moved_here: bool) -> None:
    """Refuse another project's module in place of one that has left the run's `folders`."""
    modules = {spec.name: spec for spec in map(finder.find, named) if spec and spec.origin}
    for name, spec in modules.items():
        if not has_moved_here and set(finder.folders_of(spec)).isdisjoint(folders):
            raise UsageError(
                f"The run was made with a module {name} that has left {folders[0]}. "
                f"If {spec.origin} is that module, pass trust=true."
            )
        rival = PathFinder.find_spec(name, [os.getcwd()])
        if has_moved_here and rival and rival.origin != spec.origin:
            say(f"Using the run's own {spec.origin}. With trust=true, it takes {rival.origin}.")


def require_for_weights(config: Mapping[str, Any], run_path: Path, trust: bool) -> None:
    """Refuse a stranger's run that would take weights or episodes from this machine."""
    source = config.get("init_from") or config.get("demos")
    if source and not (trust or is_own(config, run_path)):
        raise UsageError(
            f"{run_path} was not made by you here, and would start from what is in "
            f"{source}. If you trust it, pass trust=true."
        )


def is_own(config: Mapping[str, Any], run_path: Path) -> bool:
    """Whether this user trained `config` in this very folder."""
    return (_records(config) / digest(run_path.resolve())).exists()


def _recorded_folders(config: Mapping[str, Any], where: Path) -> list[str] | None:
    """The folders of the run's modules, or None if this user has not trained `config`."""
    records = {
        record.name: [*filter(None, os.fsdecode(record.read_bytes()).split("\0"))]
        for record in sorted(_records(config).glob("*"))
    }
    places = [where.resolve(), *where.resolve().parents]
    for place in map(digest, places):
        if place in records:
            return records[place]
    # The run has moved, and two projects can make the same config from different modules.
    clues = [os.getcwd()]
    with suppress(UsageError):  # origin.json may be a symlink, as in a model hub's cache
        clues[:0] = [RunFolder(p).read_origin().get("launch_folder", "") for p in places[:3]]
    matches = [folders for clue in clues for folders in records.values() if clue in folders]
    return next(iter(matches or records.values()), None)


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
        return (keys, text) != (("head", TARGET), "auto")
    if keys == ("baseline",):  # or else it is a run, which is checked as it is opened
        return bool(finder.NAMES_A_MODULE.fullmatch(text))
    if keys[-1] in ("id", "env_id"):  # Gymnasium imports what stands before the colon
        return ":" in text
    # Any setting of a network may take a class, so no list of such settings has to be kept whole.
    return keys[0] in NETWORK_KEYS and keys != ("algo", "name") and bool(_DOTTED_NAME.match(text))


def _records(config: Mapping[str, Any]) -> Path:
    """The folder with a file for each run that has `config`. Its name must never change."""
    return data_folder() / "trusted" / digest(repr(sorted(_leaves(config))))


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _leaves(child, f"{path}/{key!r}")
    else:
        yield path, json.dumps(node, default=repr)
