"""The process's global random generators: Python's, NumPy's, and torch's for one device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rlcli import seeding


def torch_generators(device: torch.device) -> dict[str, torch.Generator]:
    """The CPU's, and that of `device`. Other GPUs are left alone, and CUDA starts only for one."""
    if device.type != "cuda":
        return {"cpu": torch.default_generator}
    torch.cuda.init()  # type: ignore[no-untyped-call]
    return {"cpu": torch.default_generator, "cuda": torch.cuda.default_generators[device.index]}


def get_torch_state(device: torch.device) -> dict[str, Tensor]:
    return {name: generator.get_state() for name, generator in torch_generators(device).items()}


def set_torch_state(device: torch.device, state: dict[str, Tensor]) -> None:
    for name, generator in torch_generators(device).items():
        if name in state:  # a run may have moved to a GPU since
            generator.set_state(state[name])


def get_state(device: torch.device) -> dict[str, Any]:
    return {"torch": get_torch_state(device), **seeding.global_states()}


def set_state(device: torch.device, state: dict[str, Any]) -> None:
    set_torch_state(device, state["torch"])
    seeding.set_global_states(state)


def seed_torch(device: torch.device, seed: int) -> None:
    for generator in torch_generators(device).values():
        generator.manual_seed(seed)


@contextmanager
def fork_rng(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """Restore the generators after the block, which starts from `seed` if one is given."""
    state = get_state(device)
    try:
        if seed is not None:
            seeding.seed_globals(seed)
            seed_torch(device, seed)
        yield
    finally:
        set_state(device, state)


class EnvGenerators:
    """Enter it around calls into envs, so that one which seeds torch cannot freeze exploration.

    Swapping generators costs as much as a cheap env's step, so it starts only once an env has
    been seen to seed one. The policy's stream is lost that once, and goes on from a derived seed.
    """

    def __init__(self, device: torch.device) -> None:
        self._generators = torch_generators(device)
        self._seeds: dict[str, int] = {}
        self.states: dict[str, Tensor] = {}  # the envs' own, or within the block the policy's

    def __enter__(self) -> None:
        for name, generator in self._generators.items():
            self._seeds[name] = generator.initial_seed()
            if name in self.states:
                self._swap(name, generator)

    def __exit__(self, *error: object) -> None:
        for name, generator in self._generators.items():
            if name in self.states:
                self._swap(name, generator)
            elif generator.initial_seed() != self._seeds[name]:
                self.states[name] = generator.get_state()
                generator.manual_seed(seeding.derive(self._seeds[name], "policy"))

    def _swap(self, name: str, generator: torch.Generator) -> None:
        state, self.states[name] = self.states[name], generator.get_state()
        generator.set_state(state)
