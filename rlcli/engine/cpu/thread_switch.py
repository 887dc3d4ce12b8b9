"""Gives a build's C++ a switch that runs its parallel loops on one thread, bit-identically."""

import ctypes
import re
from collections.abc import Callable
from functools import partial

_NAME = "rlcli_uses_threads"
_PARALLEL_BLOCK = re.compile(r"^( *)#pragma omp parallel.*\n\1\{\n(.*\n)*?\1\}\n", re.MULTILINE)
_SUM_ACROSS_THREADS = re.compile(r"\[tid\]|atomic_add|transpose_mxn<.*,true>")


def around(parallel: str) -> str:
    """The block and a serial copy of it. OpenMP's `if` clause would leave one thread slower.

    A block in which threads share a sum is left serial, since its rounding would depend on them.
    """
    serial = re.sub(r"#pragma omp .*", "", parallel)
    if _SUM_ACROSS_THREADS.search(parallel):
        return serial
    return f"if ({_NAME}) {{\n{parallel}\n}} else {{\n{serial}\n}}\n"


def within(kernel: str) -> str:
    """One of the compiler's functions, with the switch around each of its parallel blocks."""
    switched = _PARALLEL_BLOCK.sub(lambda block: around(block[0]), kernel)
    if _NAME not in switched:
        return switched
    # Left to itself, gcc would stop inlining the transposes, since each now has two callers.
    return switched.replace('extern "C"', 'extern "C" [[gnu::flatten]]')


def declared(source: str) -> str:
    return f"bool {_NAME} = true;\n{source}" if _NAME in source else source


def of(library: ctypes.CDLL) -> Callable[[bool], None] | None:
    """What sets the switch of a library, if it has any parallel loop."""
    if not hasattr(library, _NAME):
        return None
    return partial(setattr, ctypes.c_bool.in_dll(library, _NAME), "value")
