"""Digests of the user's code, by which a run notices that its env or networks were edited."""

import ast
import dis
import gc
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlcli.store import trust
from rlcli.user_modules import add_working_folder, finder
from rlcli.user_modules.ownership import digest

Fingerprint = dict[str, str]  # a digest by module name


def fingerprint(config: Mapping[str, Any], *objects: Any) -> Fingerprint:
    """Digest the user's modules that `config` and `objects` use, without importing them.

    `objects` are factories, classes, entry points or env specs. What they hold that is in no
    module, such as a lambda's code and captured values, goes under "<script>".
    """
    add_working_folder(named := trust.imports(config))
    objects = tuple(part for item in objects for part in _unpacked(item))
    paths = [*named, *(item for item in objects if isinstance(item, str))]
    names = [path[len("__main__:") :] for path in paths if path.startswith("__main__")]
    objects += tuple(getattr(sys.modules["__main__"], name, None) for name in names)
    reader = _Reader()
    texts = {reader.read(item) for item in objects if callable(item)}
    files = finder.files([*paths, *reader.modules])
    found = {name: _module_digest(finder.loaded(name), files[name]) for name in sorted(files)}
    unnamed = sorted(texts - reader.modules)
    return found | ({"<script>": digest(repr(unnamed))[:16]} if unnamed else {})


def edited(before: Fingerprint | None, after: Fingerprint) -> list[str]:
    """The names that differ. A run of rlcli 0.5.0 has no fingerprint, so none are known to."""
    return [] if before is None else sorted({name for name, _ in before.items() ^ after.items()})


def _unpacked(item: Any) -> Iterator[Any]:
    if not isinstance(item, EnvSpec):
        yield item
        return
    yield (entry := item.entry_point or item.vector_entry_point)
    yield item.vector_entry_point
    if item.kwargs and not (isinstance(entry, str) and finder.library(entry)):
        yield partial(dict, **item.kwargs)  # a script may register one id in many ways


def _module_digest(spec: ModuleSpec | None, file: Path) -> str:
    """A loaded module keeps its digest, since an edit has no effect until it is reloaded."""
    notes = vars(spec) if spec else {}
    if "rlcli_digest" not in notes:
        source = Path(notes.get("origin") or file).read_bytes()
        with suppress(SyntaxError, ValueError, RecursionError):
            source = ast.unparse(ast.parse(source)).encode()  # without comments and layout
        notes["rlcli_digest"] = digest(source)[:16]
    return str(notes["rlcli_digest"])


class _Reader:
    """Turns an object into text that is the same in every process, and notes its modules."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._seen: dict[int, tuple[Any, str]] = {}

    def read(self, value: Any) -> str:
        if name := _import_path(value):
            self.modules.add(name := name.removeprefix(f"{finder.ALIAS}."))
            return name
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"  # holding the value keeps its id from reuse
            with suppress(Exception):  # an object that cannot be read is no reason to stop a run
                self._seen[id(value)] = value, digest(self._text(value))
        return self._seen[id(value)][1]

    def _text(self, value: Any) -> str:
        if (parts := _parts(value)) is None:
            return re.sub(r" at 0x\w+", "", repr(value))
        texts = [self.read(part) for part in parts]
        return repr(sorted(texts) if isinstance(value, set | frozenset) else texts)


def _import_path(value: Any) -> str | None:
    if isinstance(value, str) and finder.NAMES_A_MODULE.fullmatch(value):
        return value
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType | type) and value.__module__ != "__main__":
        return None if "<" in value.__qualname__ else f"{value.__module__}:{value.__qualname__}"
    return None


def _parts(value: Any) -> Any:
    """What `value` is made of, or None if its repr says that."""
    match value:
        case FunctionType():
            code, scope = value.__code__, value.__globals__
            used = {name: scope.get(name) for name in _operands(code, "LOAD_GLOBAL")}
            return code, value.__defaults__, value.__kwdefaults__, value.__closure__, used
        case CodeType():
            modules = [f"{name}:_" for name in _operands(value, "IMPORT_NAME")]
            return value.co_code, value.co_names, value.co_consts, modules
        case str() if spec := gymnasium.registry.get(value):
            return value.encode(), spec.entry_point, spec.kwargs
        case type():
            members = vars(value).items()
            return value.__bases__, {k: v for k, v in members if callable(v) or k[0] != "_"}
        case CellType() | MethodType() | partial() | property() | staticmethod() | classmethod():
            return gc.get_referents(value)  # what it wraps
        case np.ndarray() if value.dtype != object:
            return value.shape, digest(value.tobytes())
        case dict():
            return value.items()
        case list() | tuple() | set() | frozenset():
            return value
    module = type(value).__module__
    is_users = module == "__main__" or finder.loaded(module)
    return (type(value), vars(value)) if is_users and hasattr(value, "__dict__") else None


def _operands(code: CodeType, operation: str) -> Iterator[str]:
    """The names that `code`, or a function within it, gives to a bytecode operation."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == operation:
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _operands(instruction.argval, operation)
