"""The process behind `WorkerEnvs`. It ends with its pipe."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

from rlcli import processes, seeding
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.local import LocalEnvs
from rlcli.errors import RunError, UsageError

SECONDS_TO_CLOSE = 3
_SECONDS_AWAKE = 0.001


def serve(pipe: Connection) -> None:
    sys.path[:], recipe, count, seed = pipe.recv()
    seeding.seed_globals(seed)
    maker, spaces = pickle.loads(recipe)
    with closing(LocalEnvs(maker, spaces, count)) as envs:
        for command, arguments in _requests(pipe):
            try:
                answer = _answer(envs, command, arguments)
                # Bytes pickle several times as fast as arrays.
                pipe.send((answer, {name: x.tobytes() for name, x in envs.arrays.items()}))
            except Exception as error:  # the trainer goes on after some, as from `state_dict`
                _report(pipe, error)


def _requests(pipe: Connection) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Stay awake while they come in quick succession: waking costs more than many an env step."""
    waited = 0.0
    while True:
        start = time.perf_counter()
        awake_until = start + (_SECONDS_AWAKE if waited < _SECONDS_AWAKE else 0)
        while time.perf_counter() < awake_until and not pipe.poll():
            os.sched_yield()
        request = pipe.recv()
        waited = time.perf_counter() - start
        yield request


def _answer(envs: LocalEnvs, command: str, arguments: tuple[Any, ...]) -> Any:
    if command == "state_dict":
        return envs.state_dict(), seeding.global_states()
    if command == "load_state_dict":
        state, generators, arrays = arguments
        for name, array in envs.arrays.items():
            array[:] = arrays[name]
        restored = envs.load_state_dict(state)
        if generators is not None:
            seeding.set_global_states(generators)
        return restored
    return getattr(envs, command)(*arguments)


def _report(pipe: Connection, error: Exception) -> None:
    if not isinstance(error, EnvFaultError | UsageError):
        error = RunError(f"An env failed in its worker process:\n{traceback.format_exc()}")
    with suppress(OSError):  # a closed pipe is how the trainer says goodbye
        pipe.send((error, {}))


def _follow(trainer: int) -> None:
    """End with the trainer, even if it was killed while an env hangs in a step."""
    while os.getppid() == trainer:
        time.sleep(1)
    time.sleep(SECONDS_TO_CLOSE)
    os.killpg(os.getpid(), signal.SIGKILL)


def _detach(pipe: Connection) -> None:
    """A process that an env forks can be stopped as usual, and does not hide this one's death."""
    pipe.close()
    processes.on_stop(signal.SIG_DFL)


def main() -> None:
    # Signals sent to the whole job are for the trainer, which needs its envs in order to save.
    # SIG_IGN would be handed down to the programs that an env starts.
    processes.on_stop(lambda *_: None)
    pipe = processes.pipe_to_parent()
    os.register_at_fork(after_in_child=lambda: _detach(pipe))
    threading.Thread(target=_follow, args=[os.getppid()], daemon=True).start()
    try:
        serve(pipe)
    except Exception as error:
        _report(pipe, error)


if __name__ == "__main__":
    main()
