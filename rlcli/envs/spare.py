"""Keeps a batched simulator open between its uses. Some start slowly, or only once in a process."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

# At most one env, under a key that says how it was made, with what closes it.
_spare: ContextVar[dict[Hashable, tuple[Any, ExitStack]]] = ContextVar("spare")


@contextmanager
def reusing() -> Iterator[None]:
    """Within the block, `keep` holds on to an env. Afterwards, that env is closed."""
    with ExitStack() as stack:
        stack.callback(_spare.reset, _spare.set({}))
        stack.callback(take, None)
        yield


def take(key: Hashable) -> tuple[Any, ExitStack] | None:
    """What was kept under `key`. Any other env is closed: it may hold what a new one needs."""
    spare = _spare.get({})
    wanted = spare.pop(key, None)
    while spare:
        spare.popitem()[1][1].close()
    return wanted


def keep(key: Hashable, env: Any, closers: ExitStack) -> None:
    """Take over `closers`, unless this is outside `reusing`."""
    take(None)
    if (spare := _spare.get(None)) is not None:
        spare[key] = env, closers.pop_all()
