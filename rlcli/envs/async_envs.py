"""Envs spread over worker processes, one for each core, that step side by side."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partialmethod
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from rlcli import machine, seeding
from rlcli.envs.batched_envs import BatchedEnvs
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.maker import EnvMaker
from rlcli.envs.sync_envs import SyncEnvs
from rlcli.envs.vector import Endings, Envs
from rlcli.errors import UsageError
from rlcli.processes.bootstrap import portable
from rlcli.processes.child import Child
from rlcli.spaces import Arrays, Rows, Spaces

_MIN_WORKERS = 2  # even on one core, as envs that wait on something else gain from it
_POLL_SECONDS, _SPIN_SECONDS = 0.1, 0.001
_yield_core = getattr(os, "sched_yield", lambda: time.sleep(0))  # Windows has only the latter


class Workers:
    """Processes that can each hold some envs. Enough are started for `count` envs."""

    def __init__(self, maker: EnvMaker, count: int) -> None:
        self.script_state, self.is_batched = maker.script_state, maker.is_batched
        self.on_wait: Callable[[], None] | None = None  # called while a worker is slow to answer
        try:
            with maker.hiding_arguments():
                self.children = [
                    Child(_serve, maker, name=f"Env worker {number} of {maker.name}")
                    for number in range(min(count, max(machine.cores(), _MIN_WORKERS)))
                ]
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise UsageError(
                f"{maker.name} cannot be sent to worker processes ({error}). "
                "Name it as module:EnvClass, or use env.vectorizer=sync."
            ) from None
        self._importing = list(self.children)

    def receive(self, child: Child) -> Any:
        while self.on_wait and not child.poll(_POLL_SECONDS):
            self.on_wait()
        return child.recv()

    def wait_for_imports(self) -> None:
        while self._importing:
            self.receive(self._importing[-1])
            self._importing.pop()

    def close(self) -> None:
        for child in self._importing:  # it has no envs to close
            child.kill()
        for child in self.children:
            child.stop()
        for child in self.children:
            child.close()


class AsyncEnvs(Envs):
    """The methods of `SyncEnvs`, run in `workers`, whose global generators start from `seeds`."""

    def __init__(
        self, workers: Workers, spaces: Spaces, count: int, seeds: Sequence[int], **env_kwargs: Any
    ) -> None:
        super().__init__(spaces, count)
        self.is_batched = workers.is_batched  # which only evaluation runs here, in one worker
        self._workers, used = workers, min(count, len(workers.children))
        self._rows = {n: range(count * n // used, count * (n + 1) // used) for n in range(used)}
        self._views = {n: _take(self.arrays, rows) for n, rows in self._rows.items()}
        common = spaces, env_kwargs, workers.script_state.changes
        requests = {n: (len(rows), seeds[n], *common) for n, rows in self._rows.items()}
        try:
            workers.wait_for_imports()
            self._call("open", requests)
        except BaseException:
            workers.close()
            raise

    def _call(self, method: str, requests: dict[int, tuple[Any, ...]]) -> list[Any]:
        """Send each numbered worker its arguments, copy their rows in, and return their answers."""
        for number, arguments in requests.items():
            self._workers.children[number].send((method, arguments))
        answers = []
        for number in requests:
            answer, arrays = self._workers.receive(self._workers.children[number])
            if isinstance(answer, EnvFaultError):
                index = None if answer.index is None else self._rows[number][answer.index]
                raise EnvFaultError(index, answer.problem)
            for name, data in arrays.items():
                view = self._views[number][name]
                view[...] = np.ndarray(view.shape, view.dtype, data)
            answers.append(answer)
        return answers

    def reset(self, rows: Rows, seeds: Sequence[int] | None = None) -> None:
        requests, indices = {}, np.asarray(rows).tolist()
        for number, held in self._rows.items():
            if own := [n for n, index in enumerate(indices) if index in held]:
                requests[number] = _local(indices, held), seeds and [seeds[n] for n in own]
        self._call("reset", requests)

    def step(self, actions: Arrays, rows: Rows | None = None) -> Endings | None:
        requests = {
            number: (_take(actions, held), None if rows is None else _local(rows, held))
            for number, held in self._rows.items()
        }
        answers = zip(self._rows.values(), self._call("step", requests), strict=True)
        endings = [(own.rows + held.start, own.info) for held, own in answers if own]
        return Endings(*map(np.concatenate, zip(*endings, strict=True))) if endings else None

    def _ask(self, method: str, index: int, *arguments: Any) -> Any:
        number, rows = next(item for item in self._rows.items() if index in item[1])
        return self._call(method, {number: (index - rows.start, *arguments)})[0]

    info_values = partialmethod(_ask, "info_values")
    apply = partialmethod(_ask, "apply")

    def state_dict(self) -> dict[str, Any] | None:
        # In turn, so that an error in one worker leaves no answer of another's unread.
        answers = [self._call("save", {number: ()})[0] for number in self._rows]
        states, generators = zip(*answers, strict=True)
        if any(state is None for state in states):
            return None
        return {"envs": [env for own in states for env in own["envs"]], "globals": list(generators)}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        generators = state["globals"] if len(state["globals"]) == len(self._rows) else None
        requests = {
            n: (state["envs"][rows.start : rows.stop], self._views[n], generators and generators[n])
            for n, rows in self._rows.items()
        }
        return all(self._call("load", requests))

    def close_envs(self) -> None:
        """Close the envs, and leave the workers for other envs."""
        self._call("close", dict.fromkeys(self._rows, ()))

    def close(self) -> None:
        self._workers.close()


def _take(arrays: Arrays, rows: range) -> Arrays:
    return {name: array[rows.start : rows.stop] for name, array in arrays.items()}


def _local(rows: Rows, held: range) -> list[int]:
    return [index - held.start for index in np.asarray(rows).tolist() if index in held]


class _ServedEnvs(SyncEnvs):
    """A worker's envs. Their state includes its global generators, and torch's if that is used."""

    def save(self) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        generators = seeding.global_states()
        if torch := sys.modules.get("torch"):
            generators["torch"] = torch.get_rng_state().numpy()
        return self.state_dict(), generators

    def load(self, states: list[Any], arrays: Arrays, generators: dict[str, Any] | None) -> bool:
        for name, array in self.arrays.items():
            array[:] = arrays[name]
        restored = self.load_state_dict({"envs": states})
        if generators:
            seeding.set_global_states(generators)
            if "torch" in generators and (torch := sys.modules.get("torch")):
                torch.set_rng_state(torch.tensor(generators["torch"]))
        return restored


def _serve(pipe: Connection, maker: EnvMaker) -> None:
    """Open envs, answer requests until one closes them, and so on until the pipe closes."""
    maker.script_state.restore()
    while True:
        pipe.send((None, {}))  # the env is imported, or the last envs are closed
        _, (count, seed, spaces, env_kwargs, changes) = pipe.recv()
        maker.script_state.apply(changes)
        seeding.seed_globals(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        kind = BatchedEnvs if maker.is_batched else _ServedEnvs
        with closing(kind(maker, spaces, count, **env_kwargs)) as envs:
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
