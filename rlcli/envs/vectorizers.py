"""Choosing a vectorizer, and opening it."""

from rlcli import machine
from rlcli.envs import native
from rlcli.envs.local import LocalEnvs
from rlcli.envs.maker import EnvMaker
from rlcli.envs.vector import Envs
from rlcli.envs.workers import WorkerEnvs
from rlcli.schema import Vectorizer
from rlcli.spaces import Spaces

# How many envs it takes for each to beat stepping them one by one.
_CARTPOLES_FOR_NATIVE = 8
_MUJOCOS_FOR_WORKERS = 8


def choose_vectorizer(maker: EnvMaker) -> Vectorizer:
    """`auto` never picks envpool, whose envs cannot be restored."""
    settings = maker.settings
    if settings.vectorizer != "auto":
        return settings.vectorizer
    many_cartpoles = native.is_cartpole(maker) and settings.num_envs >= _CARTPOLES_FOR_NATIVE
    if (settings.atari_preprocessing or many_cartpoles) and not (
        settings.wrappers or settings.kwargs
    ):
        return "native"
    slow = maker.family == "Atari" or (
        maker.family == "MuJoCo" and settings.num_envs >= _MUJOCOS_FOR_WORKERS
    )
    return "async" if slow and min(settings.num_envs, machine.cores()) > 1 else "sync"


def open_envs(maker: EnvMaker, spaces: Spaces, vectorizer: Vectorizer, seed: int) -> Envs:
    if vectorizer == "native":
        return native.native_envs(maker, spaces)
    if vectorizer == "envpool":
        return native.envpool_envs(maker, spaces)
    if vectorizer == "async":
        return WorkerEnvs(maker, spaces, maker.settings.num_envs, seed)
    return LocalEnvs(maker, spaces, maker.settings.num_envs)
