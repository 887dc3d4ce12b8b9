"""The run folder: its files, and the lock that gives it to one process at a time."""

import importlib.metadata
import itertools
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import yaml
from filelock import FileLock, Timeout

from rlcli.errors import UsageError
from rlcli.settings import dotted
from rlcli.store.files import read_file, replace_file, require_plain, write_json
from rlcli.user_modules.ownership import run_around

CONFIG, ORIGIN, RESULT, FAILURE = "config.yaml", "origin.json", "result.json", "failure.txt"
METRICS, EVENTS = "metrics.jsonl", "events.out.tfevents.*.rlcli.*"
_OWN_NAMES = (CONFIG, ORIGIN, RESULT, METRICS, "checkpoints", "replay")
_PACKAGES = ("rlcli", "torch", "gymnasium", "numpy", "hydra-core", "mujoco", "ale-py", "box2d")
_MAX_CONFIG_BYTES, _MAX_ALIASES, _MAX_DEPTH = 4_000_000, 10, 50


class _ConfigLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads only what JSON has too: a checkpoint holds the same config, and trust judges it."""


for _tag in "set", "binary", "timestamp", "omap", "pairs":
    _ConfigLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _ConfigLoader.construct_undefined)


def _parse_yaml(content: bytes) -> Any:
    """Parse YAML within limits: aliases can grow exponentially, and nesting can crash libyaml."""
    parents: list[str | None] = []  # their anchors
    aliases = 0
    for event in yaml.parse(content, _ConfigLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append(event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            parents.pop()
        elif isinstance(event, yaml.AliasEvent):
            aliases += _MAX_ALIASES + 1 if event.anchor in parents else 1
        if aliases > _MAX_ALIASES or len(parents) > _MAX_DEPTH:
            raise yaml.YAMLError("it has recursive or too many aliases, or is nested too deeply.")
    return yaml.load(content, _ConfigLoader)


def require_no_link_in_run(folder: Path) -> None:
    """Refuse an output folder that is a symlink inside a run, such as a stranger's `videos`."""
    if folder.is_symlink() and run_around(folder.parent):
        require_plain(folder)


def new_folder(label: str, dated: bool = True) -> Path:
    """Make a folder under outputs/ that no other process has made."""
    stem = re.sub(r"[^\w.-]+", "-", label).strip("-.")[:100] or "run"
    if dated:
        stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{stem}"
    require_no_link_in_run(outputs := Path("outputs"))
    with writing(outputs):
        outputs.mkdir(exist_ok=True)
        for number in itertools.count(1):
            path = outputs / (stem if number == 1 else f"{stem}-{number}")
            with suppress(FileExistsError):
                path.mkdir()
                break
    return path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a folder that cannot be made or written as the user's to fix."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from error


class Start(msgspec.Struct):
    """What origin.json holds of a run's first start, or of a resume."""

    step: int = 0
    changes: dict[str, Any] = {}  # by dotted key
    before: dict[str, Any] = {}  # the values that they replaced
    code: dict[str, str] | None = None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self._given, self._absolute = path, path.absolute()

    @property
    def path(self) -> Path:
        """The path as it was given, unless an env has changed the working folder since."""
        with suppress(FileNotFoundError):  # to one that is gone
            if self._given.absolute() == self._absolute:
                return self._given
        return self._absolute

    def require_unused(self) -> None:
        if taken := [name for name in _OWN_NAMES if os.path.lexists(self.path / name)]:
            raise UsageError(
                f"{self.path} already holds a run ({taken[0]}), which is never overwritten. "
                "Choose another out=, or continue it with rlcli resume."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the run's lock. The system releases it when the process ends, even by a kill."""
        with writing(self.path):
            names = ".lock", CONFIG, ORIGIN, RESULT, FAILURE, METRICS
            require_plain(*(self.path / name for name in names), *self.path.glob(EVENTS))
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                held = FileLock(self.path / ".lock", blocking=False).acquire()
            except Timeout:
                message = f"{self.path} is in use: another process is training in it."
                raise UsageError(message) from None
        with held:
            yield

    def read_config(self) -> dict[str, Any]:
        """The config as plain data: nothing in it is interpolated."""
        path = self.path / CONFIG
        try:
            config = _parse_yaml(read_file(path, _MAX_CONFIG_BYTES))
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(f"{self.path} is not a run folder: it has no {CONFIG}.") from None
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        except yaml.YAMLError as error:
            raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(config, dict):
            raise UsageError(f"{path} is damaged: it holds no settings.")
        return config

    def write_config(self, config: dict[str, Any]) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, encoding="utf-8")
        if len(text) > _MAX_CONFIG_BYTES:
            raise UsageError(f"The settings take over {_MAX_CONFIG_BYTES:,} bytes as YAML.")
        replace_file(self.path / CONFIG, text)

    def write_origin(self, code: dict[str, str]) -> None:
        """`code` is the fingerprint of the user's code."""
        write_json(self.path / ORIGIN, _launch() | {"git": _git_state(), "code": code})

    def record_resume(
        self, step: int, before: dict[str, Any], after: dict[str, Any], code: dict[str, str]
    ) -> None:
        """Add to the origin, so that it tells which settings and code trained which steps."""
        changes, old = dotted.changes(before, after), dotted.flatten(before)
        entry = {"step": step, "changes": changes, "before": {k: old.get(k) for k in changes}}
        origin = self.read_origin()
        resumes = [*origin.get("resumes", []), _launch() | entry | {"code": code}]
        write_json(self.path / ORIGIN, origin | {"resumes": resumes})

    def read_origin(self) -> dict[str, Any]:
        return self._read_json(ORIGIN) or {}

    def read_starts(self) -> list[Start]:
        """The run's first start, and then each resume."""
        try:
            origin = self.read_origin()
            return msgspec.convert([origin, *origin.get("resumes", [])], list[Start])
        except (msgspec.ValidationError, TypeError) as error:
            raise UsageError(f"{self.path / ORIGIN} is damaged: {error}") from None

    def read_result(self) -> dict[str, Any] | None:
        """None unless the run has finished."""
        return self._read_json(RESULT)

    def write_failure(self, text: str) -> None:
        replace_file(self.path / FAILURE, f"{text.strip()}\n".encode(errors="replace"))

    def read_failure(self) -> str:
        """Empty if the run has not failed, or has been resumed since."""
        try:
            return read_file(self.path / FAILURE).decode(errors="replace").strip()
        except FileNotFoundError:
            return ""

    def _read_json(self, name: str) -> dict[str, Any] | None:
        with suppress(OSError):
            content = read_file(self.path / name)
            with suppress(ValueError, TypeError, RecursionError):
                return dict(json.loads(content))
        return None


def _launch() -> dict[str, Any]:
    versions = {}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "command": sys.argv,
        "started": datetime.now().astimezone().isoformat(timespec="seconds"),
        "launch_folder": str(Path.cwd()),
        "python": platform.python_version(),
        "packages": versions,
    }


def _git_state() -> dict[str, Any] | None:
    if run_around(Path()):  # git would run the commands in a stranger's .git/config
        return None
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(command, capture_output=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.decode(errors="replace").splitlines()
    return {"commit": lines[0].split()[-1], "dirty": any(line[0] != "#" for line in lines)}
