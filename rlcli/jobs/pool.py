"""Worker processes, so that a job which crashes or is killed takes nothing else with it.

A worker serves one call after another, so only the first pays for importing torch. It is replaced
after an error, when a GPU or a simulator may be in any state, and once it has leaked memory.
"""

import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcli.errors import Interrupted
from rlcli.jobs.worker import SECONDS_TO_SAVE, interrupt, serve
from rlcli.processes.child import Child, ChildDied
from rlcli.processes.signals import ECHO_SECONDS, STOP_SIGNALS
from rlcli.store.folder import RunFolder

POLL_SECONDS = 0.1

Environment = Mapping[str, str | None]


class Pool:
    """One worker for each of `environments`, which are changes to this process's variables."""

    def __init__(self, environments: Sequence[Environment] = ({},)) -> None:
        self._environments, self._workers = environments, list(map(_start, environments))
        self.running: dict[int, tuple[Any, Callable[..., Any] | None]] = {}  # by slot

    def has_room(self) -> bool:
        return len(self.running) < len(self._workers)

    def submit(
        self, key: Any, function: Callable[..., Any], answer: Callable[..., Any] | None = None
    ) -> None:
        """Call `function` in a free worker. Given `answer`, it is passed a proxy of that."""
        slot = min(set(range(len(self._workers))) - set(self.running))
        if self._workers[slot].poll():  # it was discarded, or died while idle
            _discard(self._workers[slot])
            self._workers[slot] = _start(self._environments[slot])
        self._workers[slot].send((function, answer is not None))
        self.running[slot] = key, answer

    def wait(self, seconds: float = POLL_SECONDS) -> tuple[Any, Any] | None:
        """The key and the result, or the error, of a call that ends within `seconds`."""
        deadline = time.monotonic() + seconds
        while self.running and time.monotonic() < deadline:
            for slot, (key, answer) in self.running.items():
                if not (worker := self._workers[slot]).poll(POLL_SECONDS / len(self.running)):
                    continue
                kind, content = _reply(worker)
                if kind == "question":
                    worker.send(answer and answer(*content))
                    continue
                del self.running[slot]
                if kind == "last":
                    _discard(worker)
                return key, content
        return None

    def call(self, function: Callable[[], Any], stop_signal: Callable[[], int] = lambda: 0) -> Any:
        """What `function` returns or raises in an idle pool. `stop_signal` is polled meanwhile."""
        self.submit(None, function)
        while not (ended := self.wait()):
            self.signal_jobs(stop_signal())
        return ended[1]

    def signal_jobs(self, signum: int) -> None:
        """Have the running jobs save and stop (SIGTERM), or kill them (SIGINT)."""
        for slot in self.running:
            if signum == signal.SIGTERM:
                self._workers[slot].terminate()
            elif signum == signal.SIGINT:
                self._workers[slot].kill()

    def close(self) -> None:
        """Let the running jobs save, and end all workers."""
        self.running = dict.fromkeys(self.running, (None, None))
        stop_jobs(self.signal_jobs, lambda: not (self.wait() or self.running))
        self.running.clear()
        for worker in self._workers:
            _discard(worker)


def _discard(worker: Child) -> None:
    worker.kill()
    worker.close()


def _start(env: Environment) -> Child:
    return Child(serve, name="The job's process", env=env, grace=SECONDS_TO_SAVE, handler=interrupt)


def _reply(worker: Child) -> Any:
    try:
        return worker.recv()
    except ChildDied as death:
        return "last", Interrupted(-death.status) if -death.status in STOP_SIGNALS else death


def stop_jobs(signal_jobs: Callable[[int], None], is_idle: Callable[[], bool]) -> None:
    """Have the running jobs save, and wait for them. A second Ctrl-C kills them instead."""
    began = time.monotonic()
    signal_jobs(signal.SIGTERM)
    while True:
        try:
            if is_idle():
                return None
            time.sleep(POLL_SECONDS)
        except KeyboardInterrupt as stop:
            if not isinstance(stop, Interrupted) and time.monotonic() - began > ECHO_SECONDS:
                return signal_jobs(signal.SIGINT)


def record_failure(path: Path, error: BaseException) -> str:
    """Write `error` into the run folder, and return its last line."""
    with suppress(OSError):  # a full disk may be the very cause
        path.mkdir(parents=True, exist_ok=True)
        RunFolder(path).write_failure(str(error))
    return str(error).rpartition("\n")[2]
