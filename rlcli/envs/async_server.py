"""The worker's side of `AsyncEnvs`: it opens envs, and calls their methods on request."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

from rlcli import seeding
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.maker import EnvMaker
from rlcli.envs.sync_envs import SyncEnvs
from rlcli.processes.bootstrap import portable
from rlcli.spaces import Arrays

_SPIN_SECONDS = 0.001
_yield_core = getattr(os, "sched_yield", lambda: time.sleep(0))  # Windows has only the latter


class _ServedEnvs(SyncEnvs):
    """Their state includes this process's global generators, and torch's if an env imported it."""

    def save(self) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        generators = seeding.global_states()
        if torch := sys.modules.get("torch"):
            generators["torch"] = torch.get_rng_state().numpy()
        return self.state_dict(), generators

    def load(self, state: dict[str, Any], generators: dict[str, Any] | None, now: Arrays) -> bool:
        for name, array in self.arrays.items():
            array[:] = now[name]
        restored = self.load_state_dict(state)
        if generators:
            seeding.set_global_states(generators)
            if "torch" in generators and (torch := sys.modules.get("torch")):
                torch.set_rng_state(torch.tensor(generators["torch"]))
        return restored


def serve(pipe: Connection, maker: EnvMaker) -> None:
    """Open envs, answer requests until one closes them, and so on until the pipe closes."""
    maker.script_state.restore()
    pipe.send(None)
    while True:
        _, (spaces, count, seed, env_kwargs) = pipe.recv()
        seeding.seed_globals(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        with closing(_ServedEnvs(maker, spaces, count, **env_kwargs)) as envs:
            pipe.send((None, {}))
            for method, arguments in _requests(pipe):
                try:
                    answer = getattr(envs, method)(*arguments)
                    # Bytes pickle several times as fast as arrays.
                    pipe.send((answer, {name: x.tobytes() for name, x in envs.arrays.items()}))
                except EnvFaultError as fault:
                    pipe.send((fault, {}))
                except Exception as error:  # the run goes on after some, as from `state_dict`
                    pipe.send(portable(error))
        pipe.send((None, {}))


def _requests(pipe: Connection) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The requests before "close". It spins between quick ones: waking costs more than a step."""
    waited = 0.0
    while True:
        start = time.perf_counter()
        spin_until = start + (_SPIN_SECONDS if waited < _SPIN_SECONDS else 0)
        while time.perf_counter() < spin_until and not pipe.poll():
            _yield_core()
        method, arguments = pipe.recv()
        waited = time.perf_counter() - start
        if method == "close":
            return
        yield method, arguments
