"""The base of modules that are made of other modules."""

from typing import Any

from torch import nn


class Composite(nn.Module):
    """Its children are plain attributes as well.

    `nn.Module` finds a child only once the usual lookup has raised an error, which costs a small
    network a twentieth of its eager time.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in vars(self).get("_modules", ()):
            vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        vars(self).pop(name, None)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        super().add_module(name, module)
        vars(self)[name] = module
