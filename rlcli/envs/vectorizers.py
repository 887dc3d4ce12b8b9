"""Choosing a vectorizer, and opening it."""

from functools import cache

from rlcli import machine, seeding
from rlcli.console import say
from rlcli.envs import native_envs as native
from rlcli.envs.async_envs import AsyncEnvs, Workers
from rlcli.envs.batched_envs import BatchedEnvs
from rlcli.envs.maker import EnvMaker
from rlcli.envs.sync_envs import SyncEnvs
from rlcli.envs.vector import Envs
from rlcli.errors import UsageError
from rlcli.settings.schema import Vectorizer
from rlcli.spaces import Spaces

_CARTPOLES_FOR_NATIVE = 7  # fewer are quicker one by one

# Workers pay once stepping all envs in turn would take this long. The costs are a table rather
# than a timing, so that a command always makes the same choice. All are in microseconds.
_WORTH_WORKERS = 400
_STEP_COSTS = {
    "CarRacing": 5000, "Humanoid": 170, "Ant": 135, "BipedalWalker": 105, "Walker2d": 80,
    "Hopper": 65, "InvertedDoublePendulum": 50, "Swimmer": 40, "Pusher": 35, "HalfCheetah": 25,
    "Reacher": 25, "LunarLander": 25, "Acrobot": 25, "InvertedPendulum": 20,
}  # fmt: skip
_ATARI_COST, _CHEAP_COST = 280, 7


def choose_vectorizer(maker: EnvMaker) -> Vectorizer:
    """`auto` never picks envpool, whose envs cannot be restored."""
    settings = maker.settings
    if maker.is_batched:
        if settings.vectorizer not in ("auto", "native"):
            typed = f"env.vectorizer={settings.vectorizer}"
            raise UsageError(f"{maker.name} is a vector env already, so {typed} cannot step it.")
        if "num_envs" in settings.kwargs:
            raise UsageError("A vector env is given env.num_envs. Leave env.kwargs.num_envs out.")
        if settings.restore == "replay":
            raise UsageError("env.restore=replay needs single envs. A vector env needs state_dict.")
        return "native"
    if settings.vectorizer != "auto":
        return settings.vectorizer
    if not maker.is_builtin:  # its cost is not known, nor whether it runs in another process
        return "sync"
    count, is_atari = settings.num_envs, maker.family == "Atari"
    if native.is_cartpole(maker):
        suits_native = count >= _CARTPOLES_FOR_NATIVE and not settings.kwargs
    else:
        suits_native = bool(settings.atari_preprocessing) and not native.unknown_to_atari(maker)
    if suits_native and not settings.wrappers:
        return "native"
    costs = (cost for name, cost in _STEP_COSTS.items() if maker.name.startswith(name))
    is_slow = count * (_ATARI_COST if is_atari else next(costs, _CHEAP_COST)) >= _WORTH_WORKERS
    return "async" if is_slow and min(count, machine.cores()) > 1 else "sync"


def open_envs(maker: EnvMaker, spaces: Spaces, vectorizer: Vectorizer, seed: int) -> Envs:
    count = maker.settings.num_envs
    if maker.is_batched:
        return BatchedEnvs(maker, spaces, count, notify=cache(say))
    if vectorizer == "native":
        kind = native.CartPoleEnvs if native.is_cartpole(maker) else native.AtariEnvs
        return kind(maker, spaces)
    if vectorizer == "envpool":
        return native.EnvPool(maker, spaces)
    if vectorizer == "async":
        seeds = [seeding.derive(seed, "worker", number) for number in range(count)]
        return AsyncEnvs(Workers(maker, count), spaces, count, seeds)
    return SyncEnvs(maker, spaces, count)
