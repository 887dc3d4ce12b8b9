"""Importing the user's own modules.

Libraries try optional imports, so the working folder joins `sys.path` only once a module that
the user named is found there. It goes last, where it cannot hide a library.
"""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rlcli.errors import UsageError
from rlcli.user_modules import finder
from rlcli.user_modules.ownership import is_strangers, run_around


class _Importer(ModuleType):
    """A package of the user's folders, so that their random.py imports as `rlcli_user.random`.

    It is also last on `sys.meta_path`, for what their modules import once `sys.path` is restored.
    """

    earlier_folders: tuple[str, ...] = ()

    @property
    def __path__(self) -> list[str]:  # type: ignore[override]
        return finder.user_folders()

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return None if path else PathFinder.find_spec(name, self.earlier_folders)


_importer = sys.modules[finder.ALIAS] = _Importer(finder.ALIAS)
sys.meta_path.append(_importer)


def resolve(path: str) -> Any:
    """The module or object at an import path: "module", "module.Name" or "module:Name"."""
    with no_arguments(path):
        return pkgutil.resolve_name(_importable(path))


def import_module(path: str) -> ModuleType:
    """The module of "module:name", where the name may be an env id."""
    with no_arguments(path):
        return importlib.import_module(_importable(path).partition(":")[0])


@contextmanager
def no_arguments(name: str) -> Iterator[None]:
    """Hide the command's arguments from a `parse_args()` in the user's code called `name`."""
    argv, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    except SystemExit as error:
        raise UsageError(f"{name} called sys.exit({error.code!r}) as it was loaded.") from error
    finally:
        sys.argv = argv


def add_working_folder(paths: Iterable[str]) -> None:
    """Put it on `sys.path` if it holds a module that one of the import `paths` names."""
    for path in paths:
        _importable(path)


def _importable(path: str) -> str:
    """Put the folder of the user's module on `sys.path`, and return the path to import it by."""
    if not (spec := finder.find(path)):
        return path
    if (here := os.getcwd()) in finder.folders_of(spec) and here not in sys.path:
        if is_strangers(Path(here)):
            raise UsageError(
                f"{spec.name} would be imported from {here}, a run's folder that was not made by "
                "you here. If you trust it, pass trust=true."
            )
        sys.path.append(here)
    finder.require_no_rivals([path])
    return f"{finder.ALIAS}.{path}" if finder.library(path) else path


def prefer(folder: str) -> None:
    """Import from `folder` ahead of the user's other folders that hold the same names."""
    rivals = [e for e in finder.user_folders() if e != folder and _names(e) & _names(folder)]
    sys.path[:] = dict.fromkeys([*(e for e in sys.path if e not in rivals), folder, *rivals])


def _names(folder: str) -> set[str]:
    return {path.stem for path in Path(folder).glob("[!._]*") if path.suffix in ("", ".py")}


@contextmanager
def temporary_import_path() -> Iterator[None]:
    """Keep run folders off `sys.path` during the block, and restore it afterwards."""
    before = [*sys.path]
    sys.path[:] = kept = [e for e in before if finder.is_library(e) or not run_around(Path(e))]
    try:
        yield
    finally:
        added = [entry for entry in sys.path if entry not in kept]
        _importer.earlier_folders = (*dict.fromkeys([*added, *_importer.earlier_folders]),)
        sys.path[:] = before
