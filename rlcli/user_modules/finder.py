"""Telling the user's modules from libraries, and finding their files without running them."""

import ast
import filecmp
import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from rlcli.errors import UsageError

ALIAS = "rlcli_user"  # the package of the user's modules whose names a library has taken
NAMES_A_MODULE = re.compile(r"[\w.]+:(?!/)[\w./-]+")  # module:name or module:Env-v0, but not C:/a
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


def library(path: str) -> ModuleSpec | None:
    """The library that has the first name of an import path."""
    return None if folders_of(spec := _usual_spec(path)) else spec


def find(path: str, is_named: bool = True) -> ModuleSpec | None:
    """The user's top-level module behind an import path, or None if it is a library's.

    A module that is only imported by another follows Python's rules. One that the user named may
    also be in the working folder, and beats a library of its name that lacks what `path` names.
    """
    if _top(path) in _NEVER_OWN:
        return None
    own = PathFinder.find_spec(_top(path), user_folders() + ([os.getcwd()] if is_named else []))
    if not (rival := library(path)):
        return own or _usual_spec(path)  # an editable install is in none of the folders
    return own if is_named and own and own.origin and not _is_in_library(path, rival) else None


def _top(path: str) -> str:
    return re.split("[.:]", path)[0]


def _usual_spec(path: str) -> ModuleSpec | None:
    with suppress(ValueError):  # a loaded module may have no spec
        return importlib.util.find_spec(_top(path))
    return None


def _is_in_library(path: str, spec: ModuleSpec) -> bool:
    if "-packages" not in str(spec.origin):  # the standard library holds no env or network
        return False
    try:
        pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        return isinstance(error, ValueError)  # an env id, which is no attribute
    return True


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
    """The user's packages and module along an import path."""
    name, *parts = re.split("[.:]", path)
    spec = find(path, is_named)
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
                case ast.Constant(str(text)) if NAMES_A_MODULE.fullmatch(text):
                    paths.append(text)
    return paths
