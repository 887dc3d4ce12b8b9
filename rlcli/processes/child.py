"""A child process, as its parent sees it. bootstrap.py is the other side.

It is a fresh interpreter, because `multiprocessing` would run the user's main script again, import
from the working folder, and refuse to start in a daemon process.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import IO, Any

import cloudpickle

from rlcli.errors import RunError
from rlcli.processes import system
from rlcli.processes.signals import Handler, ignore


class ChildDied(RunError):
    """A child ended without an answer. A negative `status` is the signal that killed it."""

    def __init__(self, name: str, status: int) -> None:
        how = f"ended with status {status}"
        if -status in tuple(signal.Signals):
            killer = signal.Signals(-status).name
            how = f"died of {killer}" + (", as when memory runs out" if killer == "SIGKILL" else "")
        super().__init__(f"{name} {how}.")
        self.status = status


class Child:
    """Runs `function(pipe, *arguments)` in a new process. What it returns is its last message.

    The child has this process's `sys.path`, and its environment with `env` applied (None unsets).
    Stop signals go to `handler`. Once the child is stopped, or this process dies, its pipe closes
    and it gets SIGTERM; it is killed `grace` seconds later. All that it started ends with it.
    """

    def __init__(
        self,
        function: Callable[..., object],
        *arguments: Any,
        name: str = "A child process",
        env: Mapping[str, str | None] = {},
        output: IO[bytes] | None = None,
        grace: float = 3,
        handler: Handler = ignore,
    ) -> None:
        call = cloudpickle.dumps((function, arguments, handler))
        self._name, self._grace, self._deadline = name, grace, float("inf")
        (self._pipe, its_pipe), (self._control, its_control) = Pipe(), Pipe()
        with its_pipe, its_control:
            handles = [its_pipe.fileno(), its_control.fileno()]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rlcli.processes.bootstrap", *map(str, handles)],
                env={k: v for k, v in {**os.environ, **env}.items() if v is not None},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **system.spawn_options(handles),
            )
        self._process, self.pid = process, process.pid
        self._reaper = threading.Thread(target=system.reap, args=[process, grace], daemon=True)
        self._reaper.start()
        self.send((sys.path, sys.argv, grace, call))

    def send(self, message: Any) -> None:
        with suppress(OSError):  # a dead child shows in `recv`, after its last messages
            self._pipe.send(message)

    def poll(self, seconds: float = 0) -> bool:
        """Wait up to `seconds`, and return whether `recv` would return or raise at once."""
        with suppress(OSError):
            return self._pipe.poll(seconds)
        return True

    def recv(self) -> Any:
        """Return the next message, or raise it if it is an exception. May raise `ChildDied`."""
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            raise ChildDied(self._name, self.close()) from None
        if isinstance(message, BaseException):
            raise message
        return message

    def terminate(self) -> None:
        """Raise SIGTERM in the child, on Windows too, and leave its pipe open."""
        with suppress(OSError):
            self._control.send(None)

    def kill(self) -> None:
        """End the child and its descendants at once."""
        if self._process.returncode is None:
            system.kill_descendants(self.pid)
            self._process.kill()

    def stop(self) -> None:
        """Start the grace period without waiting, so that several children can share it."""
        self._deadline = min(self._deadline, time.monotonic() + self._grace)
        self._pipe.close()
        self._control.close()

    def close(self) -> int:
        """Stop the child, wait for it, and return its exit status."""
        self.stop()
        try:
            self._reaper.join(self._deadline - time.monotonic())
        finally:
            self.kill()
        self._reaper.join()
        return self._process.wait()
