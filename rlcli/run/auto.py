"""What `auto` settles to for the `device`, `threads` and `compile` settings.

`work` is the number of multiply-adds in one forward pass over a minibatch.
"""

import sys

import torch
from torch import nn

from rlcli import machine
from rlcli.console import say
from rlcli.engine.backend import foreign_classes
from rlcli.engine.cpu.compiler import find_compiler
from rlcli.engine.cuda import gpu
from rlcli.engine.optimizer import TorchRule
from rlcli.errors import UsageError

_WORK_FOR_TWO_THREADS = 2_000_000
_WORK_FOR_THREADS = 20_000_000
_WORK_FOR_GPU = 8_000_000
_MAX_THREADS = 8
_UPDATES_WORTH_A_BUILD = 200  # which later runs reuse
_ACTS_WORTH_AN_UPDATE = 8  # in the time that they waste when run eagerly


def choose_device(wanted: str | int, work: int) -> torch.device:
    """Settle the `device` setting. Small networks run faster on the CPU."""
    if wanted == "cpu" or (wanted == "auto" and work < _WORK_FOR_GPU):
        return torch.device("cpu")  # before asking about GPUs, which starts CUDA's driver
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if wanted == "auto" and gpus == 0:
        return torch.device("cpu")
    index = 0 if wanted in ("auto", "cuda") else int(str(wanted).removeprefix("cuda:"))
    if index >= gpus:
        raise UsageError(
            f"device={wanted} asks for GPU {index}, but torch sees {gpus} GPU(s) here. "
            "device=auto takes a GPU if there is one, or else the CPU."
        )
    return torch.device("cuda", index)


def choose_threads(
    wanted: str | int, work: int, device: torch.device, compiled: bool, envs_need_cores: bool
) -> int:
    """Settle the `threads` setting."""
    if isinstance(wanted, int):
        return wanted
    if device.type != "cpu":
        return 1
    if work >= _WORK_FOR_THREADS:
        return min(machine.cores(), _MAX_THREADS)
    # A compiled step drops a thread that does not pay, but cannot see it slow down the envs.
    may_pay = work >= _WORK_FOR_TWO_THREADS and compiled and not envs_need_cores
    return min(machine.cores(), 2) if may_pay else 1


def choose_compile(
    wanted: bool | str, module: nn.Module, device: torch.device, updates: int, acts: int
) -> bool:
    """Settle the `compile` setting. The cache has no say, so a seed means the same cold or warm."""
    if wanted is False:
        return False
    obstacle = None
    if any(isinstance(part, TorchRule) for part in module.modules()):
        obstacle = "this optimiser, or one of its options, cannot be compiled"
    elif not gpu.is_gpu(device) and sys.platform == "win32":
        obstacle = "steps are not compiled on Windows"
    elif not gpu.is_gpu(device) and find_compiler() is None:
        obstacle = "no C++ compiler was found (install g++, or set CXX)"
    elif wanted is True:
        return True
    elif foreign := foreign_classes(module):
        obstacle = f"{', '.join(foreign)} may keep state in Python; if not, pass compile=true"
    elif updates + acts / _ACTS_WORTH_AN_UPDATE <= _UPDATES_WORTH_A_BUILD:
        obstacle = f"{updates:,} updates would not repay a build; compile=true builds anyway"
    if obstacle:
        say(f"Running eagerly: {obstacle}.")
    return obstacle is None
