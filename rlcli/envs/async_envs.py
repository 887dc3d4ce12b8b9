"""Envs spread over worker processes, one for each core, that step side by side."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from rlcli import machine
from rlcli.envs.async_server import serve
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.maker import EnvMaker
from rlcli.envs.vector import Endings, Envs
from rlcli.errors import UsageError
from rlcli.processes.child import Child
from rlcli.spaces import Arrays, Spaces

_MIN_WORKERS = 2  # even on one core, as envs that wait on something else gain from it
_POLL_SECONDS = 0.1

Requests = dict[int, tuple[Any, ...]]  # a method's arguments, by the number of the worker


class Workers:
    """Processes that can each hold a `SyncEnvs`. Enough are started for `count` envs."""

    def __init__(self, maker: EnvMaker, count: int) -> None:
        self.on_wait: Callable[[], None] | None = None  # called while a worker is slow to answer
        try:
            with maker.hiding_arguments():
                self.children = [
                    Child(serve, maker, name=f"Env worker {number} of {maker.name}")
                    for number in range(min(count, max(machine.cores(), _MIN_WORKERS)))
                ]
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise UsageError(
                f"{maker.name} cannot be sent to worker processes ({error}). "
                "Name it as module:EnvClass, or use env.vectorizer=sync."
            ) from None
        self._importing = list(self.children)

    def call(self, method: str, requests: Requests) -> Iterator[tuple[int, Any]]:
        """Send all requests, and then yield each worker's number and answer."""
        for number, arguments in requests.items():
            self.children[number].send((method, arguments))
        for number in requests:
            yield number, self._receive(self.children[number])

    def wait_for_imports(self) -> None:
        while self._importing:
            self._receive(self._importing[-1])
            self._importing.pop()

    def _receive(self, child: Child) -> Any:
        while self.on_wait and not child.poll(_POLL_SECONDS):
            self.on_wait()
        return child.recv()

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
        self._workers, self._arrays = workers, self.arrays
        used = min(count, len(workers.children))
        self._rows = {n: range(count * n // used, count * (n + 1) // used) for n in range(used)}
        requests = {n: (spaces, len(rows), seeds[n], env_kwargs) for n, rows in self._rows.items()}
        try:
            workers.wait_for_imports()
            self._call("open", requests)
        except BaseException:
            workers.close()
            raise

    def _call(self, method: str, requests: Requests) -> list[Any]:
        """Return the workers' answers, and copy their rows into this object's arrays."""
        answers = []
        for number, (answer, arrays) in self._workers.call(method, requests):
            rows = self._rows[number]
            if isinstance(answer, EnvFaultError):
                raise EnvFaultError(rows[answer.index], answer.problem)
            for name, data in arrays.items():
                own = self._arrays[name][rows.start : rows.stop]
                own[...] = np.ndarray(own.shape, own.dtype, data)
            answers.append(answer)
        return answers

    def reset(self, indices: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        requests = {}
        for number, rows in self._rows.items():
            if own := [n for n, index in enumerate(indices) if index in rows]:
                local = [indices[n] - rows.start for n in own]
                requests[number] = local, seeds and [seeds[n] for n in own]
        self._call("reset", requests)

    def step(self, actions: Arrays, indices: Sequence[int] | None = None) -> Endings:
        requests = {
            number: (
                _take(actions, rows),
                indices and [i - rows.start for i in indices if i in rows],
            )
            for number, rows in self._rows.items()
        }
        answers = zip(self._rows.values(), self._call("step", requests), strict=True)
        return {rows[index]: info for rows, endings in answers for index, info in endings.items()}

    def _ask_env(self, method: str, index: int) -> Any:
        requests = {n: (index - rows.start,) for n, rows in self._rows.items() if index in rows}
        return self._call(method, requests)[0]

    info_values = partialmethod(_ask_env, "info_values")
    render = partialmethod(_ask_env, "render")
    time_limit = partialmethod(_ask_env, "time_limit")

    def state_dict(self) -> dict[str, Any] | None:
        # In turn, so that an error in one worker leaves no answer of another's unread.
        answers = [self._call("save", {number: ()})[0] for number in self._rows]
        states, generators = zip(*answers, strict=True)
        if any(state is None for state in states):
            return None
        return {"envs": [env for own in states for env in own["envs"]], "globals": list(generators)}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        same_split = len(state["globals"]) == len(self._rows)
        requests = {
            number: (
                {"envs": state["envs"][rows.start : rows.stop]},
                state["globals"][number] if same_split else None,
                _take(self._arrays, rows),
            )
            for number, rows in self._rows.items()
        }
        return all(self._call("load", requests))

    def close_envs(self) -> None:
        """Close the envs, and leave the workers for other envs."""
        self._call("close", dict.fromkeys(self._rows, ()))

    def close(self) -> None:
        self._workers.close()


def _take(arrays: Arrays, rows: range) -> Arrays:
    return {name: array[rows.start : rows.stop] for name, array in arrays.items()}
