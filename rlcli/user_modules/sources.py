"""Telling the user's modules from libraries, and finding their files without importing them."""

import ast
import filecmp
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from rlcli.errors import UsageError

ALIAS = "rlcli_user"  # the package of the user's modules whose names a library has taken
_NEVER_OWN = ("rlcli", "torch", "__main__", "")  # a stranger's config may name the first two
_LIBRARY_FOLDERS = (Path(os.__file__).parent, Path(__file__).parents[1])


def is_library(location: str) -> bool:
    path = Path(location).absolute()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def user_folders() -> list[str]:
    return [entry for entry in sys.path if not is_library(entry)]


def folders_of(spec: ModuleSpec | None) -> list[str]:
    """The user's folders that hold a module: none for a library's."""
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
    return [str(Path(place).absolute().parent) for place in places if not is_library(place)]


def loaded(name: str) -> ModuleSpec | None:
    """The spec of the user's module of this name, if it has been imported."""
    spec = getattr(sys.modules.get(f"{ALIAS}.{name}") or sys.modules.get(name), "__spec__", None)
    return spec if folders_of(spec) else None


def own_spec(name: str, *more_folders: str) -> ModuleSpec | None:
    """The top-level module `name` in the user's folders."""
    folders = [*user_folders(), *more_folders]
    return None if name in _NEVER_OWN else PathFinder.find_spec(name, folders)


def library_spec(name: str) -> ModuleSpec | None:
    """The library that `import name` gives, if it gives one."""
    return None if folders_of(spec := _usual_spec(name)) else spec


def _usual_spec(name: str) -> ModuleSpec | None:
    with suppress(ValueError):  # a loaded module may have no spec
        return None if name in _NEVER_OWN else importlib.util.find_spec(name)
    return None


def files(paths: Iterable[str]) -> dict[str, Path]:
    """The user's files behind import paths, and those that they import, by module name."""
    found: dict[str, Path] = {}
    waiting = [(path, True) for path in paths]
    while waiting:
        for spec in _specs(*waiting.pop()):
            if spec.name not in found and spec.origin and Path(spec.origin).is_file():
                found[spec.name] = file = Path(spec.origin).absolute()
                waiting += [(path, False) for path in _imports(file.read_bytes(), spec.parent)]
    return found


def require_no_rivals(paths: Iterable[str]) -> None:
    """Refuse if a module that `paths` need has been imported from another project already."""
    for name, file in files(paths).items():
        other = getattr(loaded(name), "origin", None) or file
        if not (Path(other).is_file() and filecmp.cmp(other, file, shallow=False)):
            raise UsageError(
                f"This needs {file}, but the process has already imported {name} from {other}. "
                "Use a new process, or rename one of the two."
            )


def _specs(path: str, is_named: bool) -> Iterator[ModuleSpec]:
    """The user's packages and module along a path. Only one that they named beats a library."""
    name, *parts = re.split("[.:]", path)
    spec = own_spec(name)
    if not library_spec(name):
        spec = spec or _usual_spec(name)  # as an editable install gives it
    elif not is_named:
        return
    while spec:
        yield spec
        if not (parts and (folders := spec.submodule_search_locations)):
            return
        name = f"{name}.{parts[0]}"
        # By its last part: a namespace package's full name would need its parent imported.
        if spec := PathFinder.find_spec(parts.pop(0), [*folders]):
            spec.name = name


@cache
def _imports(source: bytes, package: str) -> list[str]:
    """What a module's statements import, and the entry points that its strings name."""
    paths = []
    with suppress(SyntaxError, ValueError, RecursionError):  # native code, or importing reports it
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names):
                    paths += [alias.name for alias in names]
                case ast.ImportFrom(module, names, level):
                    base = package.rsplit(".", level - 1)[0] if level else None
                    paths += [".".join(filter(None, [base, module, a.name])) for a in names]
                case ast.Constant(str(text)) if re.fullmatch(r"[\w.]+:\w+", text):
                    paths.append(text)
    return paths
