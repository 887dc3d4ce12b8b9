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
    return json.dumps(skeleton, indent=1).encode(), safetensors.numpy.save(arrays)


def loads(skeleton: bytes, tensors: bytes) -> Any:
    arrays = safetensors.numpy.load(tensors)
    return json.loads(skeleton, object_hook=lambda node: _decode(node, arrays))


def _encode(node: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    def children(items: Any) -> list[Any]:
        return [_encode(child, f"{path}/{key}", arrays) for key, child in items]

    def set_aside(array: Any) -> str:
        if array.dtype.kind not in "biuf":
            raise UnstorableError(f"{path} is an array of {array.dtype}")
        name = path.lstrip("/")
        name = f"{name}#{len(arrays)}" if name in arrays else name
        arrays[name] = np.asarray(array, order="C")
        return name

    torch = sys.modules.get("torch")  # there can be no tensors unless it is loaded already
    match node:
        case np.ndarray():
            return {"$array": set_aside(node)}
        case np.number() | np.bool_():
            return {"$scalar": set_aside(node)}
        case None | bool() | int() | float() | str():
            return node
        case list():
            return children(enumerate(node))
        case tuple():
            return {"$tuple": children(enumerate(node))}
        case Mapping() if all(isinstance(key, str) and not key.startswith("$") for key in node):
            return dict(zip(node, children(node.items()), strict=True))
        case Mapping():
            return {"$items": children(enumerate(node.items()))}
        case _ if torch and isinstance(node, torch.Tensor):
            try:
                array = node.numpy(force=True)
            except TypeError:
                raise UnstorableError(f"{path} is a tensor of {node.dtype}") from None
            return {"$tensor": set_aside(array)}
    raise UnstorableError(f"{path} is a {type(node).__name__}")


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
