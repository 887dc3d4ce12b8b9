"""The process behind `WorkerEnvs`: `python -m rlcli.envs.worker FD`. It ends when its pipe does."""

import signal
import sys
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

from rlcli import seeding
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.local import LocalEnvs
from rlcli.errors import RunError, UsageError


def serve(pipe: Connection) -> None:
    sys.path[:] = pipe.recv()
    maker, spaces, count, seed = pipe.recv()
    seeding.seed_globals(seed)
    with closing(LocalEnvs(maker, spaces, count)) as envs:
        while True:
            command, arguments = pipe.recv()
            pipe.send((_answer(envs, command, arguments), envs.arrays))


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


def main(descriptor: str) -> None:
    # Signals sent to the whole group are for the trainer, which needs its envs in order to save.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    pipe = Connection(int(descriptor))
    try:
        serve(pipe)
    except Exception as error:
        if not isinstance(error, EnvFaultError | UsageError):
            error = RunError(f"An env failed in its worker process:\n{traceback.format_exc()}")
        with suppress(OSError):  # a closed pipe is how the trainer says goodbye
            pipe.send((error, {}))


if __name__ == "__main__":
    main(sys.argv[1])
