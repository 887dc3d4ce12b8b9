"""The run folder: its files, and the lock that gives it to one process at a time."""

import importlib.metadata
import itertools
import json
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from rlcli.errors import UsageError
from rlcli.store.files import replace_file, write_json

CONFIG, ORIGIN, RESULT, FAILURE = "config.yaml", "origin.json", "result.json", "failure.txt"
METRICS, EVENTS_PREFIX = "metrics.jsonl", "events.out.tfevents."
EVENTS = "events.out.tfevents.*.rlcli.*"  # a glob
_OWN_NAMES = (CONFIG, ORIGIN, RESULT, METRICS, "checkpoints", "replay")
_PACKAGES = ("rlcli", "torch", "gymnasium", "numpy", "hydra-core", "mujoco", "ale-py", "box2d")


class _ConfigLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads only what JSON has too: a checkpoint holds the same config, and trust judges it."""


for _tag in "set", "binary", "timestamp", "omap", "pairs":
    _ConfigLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _ConfigLoader.construct_undefined)


def new_folder(label: str, dated: bool = True) -> Path:
    """Make a folder under outputs/ that no other process has made."""
    stem = re.sub(r"[^\w.-]+", "-", label).strip("-.")[:100] or "run"
    if dated:
        stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{stem}"
    for number in itertools.count(1):
        path = Path("outputs", stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError), writing(path):
            path.parent.mkdir(exist_ok=True)
            path.mkdir()
            break
    return path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a folder that cannot be made or written as the user's to fix."""
    try:
        yield
    except OSError as error:
        if isinstance(error, FileExistsError) and path.is_dir():
            raise
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from error


class RunFolder:
    def __init__(self, path: Path) -> None:
        self._given, self._absolute = path, path.absolute()

    @property
    def path(self) -> Path:
        """As it was given, unless an env has changed the working folder since."""
        with suppress(FileNotFoundError):  # to one that is gone
            if self._given.absolute() == self._absolute:
                return self._given
        return self._absolute

    def require_unused(self) -> None:
        if taken := [name for name in _OWN_NAMES if (self.path / name).exists()]:
            raise UsageError(
                f"{self.path} already holds a run ({taken[0]}), which is never overwritten. "
                "Choose another out=, or continue it with rlcli resume."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process ends, however that happens."""
        lock = FileLock(self.path / ".lock", blocking=False)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise UsageError(
                    f"{self.path} is in use: another process is training in it."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def read_config(self) -> dict[str, Any]:
        """As plain data: nothing in it is interpolated."""
        path = self.path / CONFIG
        try:
            if not path.is_file():
                raise UsageError(f"{self.path} is not a run folder: it has no {CONFIG}.")
            config = yaml.load(path.read_bytes(), _ConfigLoader)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        except yaml.YAMLError as error:
            raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(config, dict):
            raise UsageError(f"{path} is damaged: it holds no settings.")
        return config

    def write_config(self, config: dict[str, Any]) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        replace_file(self.path / CONFIG, text.encode())

    def write_origin(self) -> None:
        write_json(self.path / ORIGIN, _launch() | {"git": _git_state()})

    def note_resume(self, step: int, changes: dict[str, Any]) -> None:
        """Add to the origin, so that it tells which settings and versions trained which steps."""
        origin = self._read_json(ORIGIN) or {}
        resumes = [*origin.get("resumes", []), _launch() | {"step": step, "changes": changes}]
        write_json(self.path / ORIGIN, origin | {"resumes": resumes})

    def read_result(self) -> dict[str, Any] | None:
        """None unless the run has finished."""
        return self._read_json(RESULT)

    def write_failure(self, text: str) -> None:
        replace_file(self.path / FAILURE, f"{text.strip()}\n".encode(errors="replace"))

    def read_failure(self) -> str:
        """Empty if the run has not failed, or has been resumed since."""
        try:
            return (self.path / FAILURE).read_text("utf-8", errors="replace").strip()
        except FileNotFoundError:
            return ""

    def _read_json(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None


def _launch() -> dict[str, Any]:
    return {
        "command": sys.argv,
        "started": datetime.now().astimezone().isoformat(timespec="seconds"),
        "launch_folder": str(Path.cwd()),
        "python": platform.python_version(),
        "packages": _versions(),
    }


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _git_state() -> dict[str, Any] | None:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(command, capture_output=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.decode(errors="replace").splitlines()
    return {
        "commit": lines[0].split()[-1],
        "dirty": any(not line.startswith("#") for line in lines),
    }
