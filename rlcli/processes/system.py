"""What starting and ending a child process asks of the operating system, POSIX or Windows."""

import _thread
import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rlcli.processes.signals import STOP_SIGNALS, ignore

# Waits for the parent to die, gives child $1 up to $2 seconds, and kills its process group.
# It is a process, since no thread of the child can run while native code holds the GIL.
_WATCHDOG = """trap '' INT TERM HUP USR2; read _; left=$2
while [ $((left -= 1)) -ge 0 ] && kill -0 $1; do sleep 1; done; kill -s KILL 0"""


def spawn_options(handles: Sequence[int]) -> dict[str, Any]:
    """`Popen` options that pass on `handles`, and keep the terminal's Ctrl-C from the child."""
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        return {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # each child takes three files here, and some systems allow 256
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    return {"pass_fds": handles, "process_group": 0}


def inherited_pipe(handle: str) -> Any:
    """In a child, open one of the `handles`. The programs that it starts do not inherit it."""
    from multiprocessing import connection  # only now, as it registers an exit handler

    if sys.platform == "win32":
        os.set_handle_inheritable(int(handle), False)
        return connection.PipeConnection(int(handle))
    os.set_inheritable(int(handle), False)
    return connection.Connection(int(handle))


def leave_signals_to_parent(pipes: Sequence[Any]) -> None:
    """Ignore what a scheduler sends to every process of a job: the parent needs us to save."""
    signals = [*STOP_SIGNALS, *(s for s in signal.Signals if s.name == "SIGUSR2")]  # Slurm's
    for number in signals:
        signal.signal(number, ignore)

    def detach_fork() -> None:
        for pipe in pipes:
            pipe.close()
        for number in signals:
            signal.signal(number, signal.SIG_DFL)

    if sys.platform != "win32":
        os.register_at_fork(after_in_child=detach_fork)


def parent_id() -> int | None:
    """What changes once the parent has died. On Windows it would not, and no fork outlives one."""
    return None if sys.platform == "win32" else os.getppid()


def raise_sigterm() -> None:
    """From any thread, have the main thread run its handler of SIGTERM."""
    if sys.platform == "win32":
        _thread.interrupt_main(signal.SIGTERM)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def kill_descendants(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def reap(child: subprocess.Popen[bytes], grace: float) -> None:
    """Wait for `child` to end, and on POSIX kill what is left of its process group."""
    if sys.platform != "win32":
        command = ["/bin/sh", "-c", _WATCHDOG, "watchdog", str(child.pid), str(math.ceil(grace))]
        silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with (
            suppress(OSError),  # the group is empty already
            subprocess.Popen(command, stdin=subprocess.PIPE, process_group=child.pid, **silent),
        ):
            child.wait()
            os.killpg(child.pid, signal.SIGKILL)
    child.wait()
