"""Sending a run to experiment trackers.

Each has a process of its own that follows the run's folder (follower.py). So training never waits
for one, nothing is lost while one is down, and no client's threads or patches touch the trainer.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

from rlcli.console import say
from rlcli.errors import RunError, missing_extra
from rlcli.processes.child import Child
from rlcli.store.outputs import write_output
from rlcli.trackers.base import Ending
from rlcli.trackers.follower import clip_path, follow

# How long the trackers may take once the run has ended, and once it has been stopped.
FINISH_SECONDS, STOP_SECONDS = 60.0, 10.0
_QUIET_SECONDS = 3.0


def require_installed(names: Iterable[str]) -> None:
    for name in names:
        spec = find_spec(name)
        if not (spec and spec.origin):  # a folder of W&B's logs passes for a package
            raise missing_extra(name, f"log.trackers=[{name}]")


class Trackers:
    """The followers. As a metric writer, it leaves clips for them and relays their notices."""

    def __init__(self, run_path: Path) -> None:
        self._path = run_path
        self._children: dict[str, Child] = {}

    def start(self, name: str) -> None:
        with TemporaryFile() as output:  # a client's banners would break up the progress bar
            self._children[name] = Child(
                follow, name, self._path, name="Its process", output=output, grace=STOP_SECONDS
            )

    def scalars(self, step: int, seconds: float, values: Mapping[str, float]) -> None:
        self._relay()

    def clip(self, step: int, tag: str, gif: bytes, width: int, height: int) -> None:
        if self._children:
            write_output(clip_path(self._path, step), gif)

    def flush(self) -> dict[str, int]:
        return {}

    def close(self) -> None:
        """The followers go on until `end`, since the result is not written yet."""

    def end(self, ending: Ending) -> None:
        start, patience = time.monotonic(), FINISH_SECONDS if ending == "finished" else STOP_SECONDS
        for child in self._children.values():
            child.send(ending)
        try:
            self._wait(start + min(_QUIET_SECONDS, patience))
            if self._children:
                say(f"Waiting up to {patience:.0f} s for {' and '.join(self._children)}.")
                self._wait(start + patience)
        finally:
            for name, child in list(self._children.items()):
                child.kill()
                self._drop(name, "It did not finish in time.")

    def _wait(self, deadline: float) -> None:
        while self._children and time.monotonic() < deadline:
            self._relay(0.05)

    def _relay(self, seconds: float = 0) -> None:
        """A follower sends notices, and at last None or an error."""
        for name, child in list(self._children.items()):
            if child.poll(seconds):
                try:
                    notice = child.recv()
                except RunError as error:
                    self._drop(name, str(error))
                else:
                    if notice:
                        say(f"{name}: {notice}")
                    else:
                        self._children.pop(name).close()

    def _drop(self, name: str, reason: str) -> None:
        self._children.pop(name).close()
        say(f"{name} lacks part of this run; rlcli resume sends the rest. {reason}")


@contextmanager
def tracking(names: Iterable[str], run_path: Path) -> Iterator[Trackers]:
    """Follow the run, whose metrics must have been cut back to where it goes on from."""
    trackers = Trackers(run_path)
    ending: Ending = "failed"
    try:
        for name in dict.fromkeys(names):
            trackers.start(name)
        yield trackers
        ending = "finished"
    except KeyboardInterrupt:
        ending = "stopped"
        raise
    finally:
        trackers.end(ending)
