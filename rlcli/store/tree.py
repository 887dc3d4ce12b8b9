"""Nested data as JSON, with its arrays set aside in safetensors. Reading it runs no code.

What JSON lacks is written as an object with one key, which starts with "$".
"""

import json
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy


class UnstorableError(TypeError):
    """The data holds an object that only a pickle could store."""


def dumps(tree: Any) -> tuple[bytes, bytes]:
    """Return the JSON and the safetensors."""
    arrays: dict[str, np.ndarray] = {}
    skeleton = _encode(tree, "", arrays)
    return json.dumps(skeleton).encode(), safetensors.numpy.save(arrays)


def loads(skeleton: bytes, tensors: bytes) -> Any:
    arrays = safetensors.numpy.load(tensors)
    return json.loads(skeleton, object_hook=lambda node: _decode(node, arrays))


def _encode(node: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    torch = sys.modules.get("torch")  # there can be no tensors unless it is loaded already
    match node:
        case np.ndarray():
            return {"$array": _set_aside(node, path, arrays)}
        case np.number() | np.bool_():
            return {"$scalar": _set_aside(node, path, arrays)}
        case None | bool() | int() | float() | str():
            return node
        case _ if torch and isinstance(node, torch.Tensor):
            try:
                array = node.numpy(force=True)
            except TypeError:
                raise UnstorableError(f"{path} is a tensor of {node.dtype}") from None
            return {"$tensor": _set_aside(array, path, arrays)}
        case list():
            return [_encode(child, f"{path}/{n}", arrays) for n, child in enumerate(node)]
        case tuple():
            return {"$tuple": _encode([*node], path, arrays)}
        case Mapping() if all(isinstance(key, str) and not key.startswith("$") for key in node):
            return {key: _encode(child, f"{path}/{key}", arrays) for key, child in node.items()}
        case Mapping():
            return {"$items": _encode([*node.items()], path, arrays)}
    raise UnstorableError(f"{path} is a {type(node).__name__}")


def _set_aside(array: Any, path: str, arrays: dict[str, np.ndarray]) -> str:
    if array.dtype.kind not in "biuf":
        raise UnstorableError(f"{path} is an array of {array.dtype}")
    name = path.lstrip("/")
    name = f"{name}#{len(arrays)}" if name in arrays else name
    arrays[name] = np.asarray(array, order="C")
    return name


def _decode(node: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    match node:
        case {"$array": name}:
            return arrays[name]
        case {"$scalar": name}:
            return arrays[name][()]
        case {"$tuple": items}:
            return tuple(items)
        case {"$items": items}:
            return dict(items)
        case {"$tensor": name}:
            import torch

            return torch.from_numpy(arrays[name])
    return node
