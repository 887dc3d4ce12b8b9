"""Envs spread over worker processes, one for each core, that step side by side."""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np

from rlcli import machine, seeding
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.maker import EnvMaker
from rlcli.envs.vector import Endings, Envs
from rlcli.envs.worker import SECONDS_TO_CLOSE
from rlcli.errors import RunError, UsageError
from rlcli.processes import start_child
from rlcli.spaces import Arrays, Spaces

_MIN_WORKERS = 2  # even on one core, as envs that wait on something else gain from it


class _Worker:
    def __init__(self, rows: slice) -> None:
        self.rows = rows
        self.process, self.pipe = start_child("rlcli.envs.worker")

    def send(self, message: Any) -> None:
        with suppress(OSError):  # a dead worker shows in `receive`, after any last words
            self.pipe.send(message)

    def receive(self, arrays: Arrays) -> Any:
        """Return the answer, and copy this worker's rows into `arrays`."""
        try:
            answer, own = self.pipe.recv()
        except (EOFError, OSError):
            raise RunError(self._obituary()) from None
        if isinstance(answer, EnvFaultError):
            raise EnvFaultError(self.rows.start + answer.index, answer.problem)
        if isinstance(answer, Exception):
            raise answer
        for name, data in own.items():
            rows = arrays[name][self.rows]
            rows[...] = np.ndarray(rows.shape, rows.dtype, data)
        return answer

    def _obituary(self) -> str:
        status = self.end(time.monotonic() + SECONDS_TO_CLOSE)
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited {status}"
        first, last = self.rows.start, self.rows.stop - 1
        envs = f"env {first}" if first == last else f"envs {first} to {last}"
        return f"The worker process of {envs} {how}."

    def end(self, deadline: float) -> int:
        """Wait for the worker. Unless it closes its envs in time, kill all that they started."""
        if self.process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(max(0, deadline - time.monotonic()))
            if self.process.returncode != 0:
                with suppress(OSError):  # nothing is left of its group
                    os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()


class WorkerEnvs(Envs):
    def __init__(self, maker: EnvMaker, spaces: Spaces, count: int, seed: int) -> None:
        super().__init__(spaces, count)
        workers = min(count, max(machine.cores(), _MIN_WORKERS))
        edges = [count * number // workers for number in range(workers + 1)]
        self._arrays = self.arrays
        try:
            recipe = cloudpickle.dumps((maker, spaces))  # the maker may hold a lambda
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"{maker.name} cannot be sent to worker processes ({error}). "
                "Name it as module:EnvClass, or use env.vectorizer=sync."
            ) from None
        self._workers = [_Worker(slice(*pair)) for pair in pairwise(edges)]
        for number, worker in enumerate(self._workers):
            own_count = worker.rows.stop - worker.rows.start
            worker.send((sys.path, recipe, own_count, seeding.derive(seed, "worker", number)))

    def _ask(self, command: str, arguments: dict[_Worker, tuple[Any, ...]]) -> list[Any]:
        for worker, own in arguments.items():
            worker.send((command, own))
        return [worker.receive(self._arrays) for worker in arguments]

    def reset(self, indices: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        requests = {}
        for worker in self._workers:
            rows = worker.rows
            if own := [n for n, index in enumerate(indices) if rows.start <= index < rows.stop]:
                requests[worker] = (
                    [indices[n] - rows.start for n in own],
                    seeds and [seeds[n] for n in own],
                )
        self._ask("reset", requests)

    def step(self, actions: Arrays) -> Endings:
        answers = self._ask("step", {w: (_rows(actions, w.rows),) for w in self._workers})
        return {
            worker.rows.start + index: info
            for worker, endings in zip(self._workers, answers, strict=True)
            for index, info in endings.items()
        }

    def state_dict(self) -> dict[str, Any] | None:
        # In turn, so that an error in one worker leaves no answer of another's unread.
        answers = [self._ask("state_dict", {worker: ()})[0] for worker in self._workers]
        states, generators = zip(*answers, strict=True)
        if any(state is None for state in states):
            return None
        return {
            "envs": [env for state in states for env in state["envs"]],
            "globals": list(generators),
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        same_split = len(state["globals"]) == len(self._workers)
        requests = {
            worker: (
                {"envs": state["envs"][worker.rows]},
                state["globals"][number] if same_split else None,
                _rows(self._arrays, worker.rows),
            )
            for number, worker in enumerate(self._workers)
        }
        return all(self._ask("load_state_dict", requests))

    def close(self) -> None:
        for worker in self._workers:
            worker.pipe.close()
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        for worker in self._workers:
            worker.end(deadline)


def _rows(arrays: Arrays, rows: slice) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}
