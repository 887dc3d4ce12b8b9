import gc
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import rlcli
from rlcli.envs import script_state

TESTS = os.path.dirname(__file__)
SUPPORT = Path(TESTS, "support")

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("quick")

# A shell's background jobs ignore Ctrl-C, and so would the commands that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):  # and so it is under nohup
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    for item in () if config.getoption("slow") else items:
        if mark := item.get_closest_marker("slow"):
            quick = mark.kwargs.get("unless")
            if not (quick and re.fullmatch(quick, item.callspec.id)):
                item.add_marker(pytest.mark.skip(reason="slow; --slow runs it"))


def pytest_collection_finish():
    """Spare the collector its walks over torch's objects, as the command does."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def build_cache(tmp_path_factory):
    """One cache for the whole test run, shared by its workers, and never the user's own."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    return Path(os.environ.get("RLCLI_TEST_CACHE_DIR") or shared / "build-cache")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, build_cache):
    """Each test runs in an empty folder, and its processes can import the envs in support/."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RLCLI_CACHE_DIR", str(build_cache))
    monkeypatch.setenv("RLCLI_DATA_DIR", str(tmp_path / ".data"))
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT))
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.fixture(autouse=True)
def other_tests_are_not_the_users(request, monkeypatch):
    """A run notes every value in the user's modules, and those of all tests take long to note."""
    is_library = script_state._is_library

    def is_foreign(file):
        is_test = file.startswith(TESTS) and os.path.basename(file).startswith("test_")
        return (is_test and file != str(request.path)) or is_library(file)

    monkeypatch.setattr(script_state, "_is_library", is_foreign)


@pytest.fixture
def cli():
    """Runs `rlcli ...` as a real process, and checks its exit status."""

    def run(*words, status=0, **options):
        command = [sys.executable, "-m", "rlcli", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def train():
    """`rlcli.train`, by default eager, silent, with no preset and one evaluation episode."""

    def run(*overrides, **settings):
        defaults = {"preset": "none", "compile": False, "eval.episodes": 1, "eval.every": 0}
        named = {word.partition("=")[0] for text in overrides for word in text.split()}
        kept = {key: value for key, value in defaults.items() if key not in named | set(settings)}
        words = [word for text in overrides for word in text.split()]
        return rlcli.train(kept, words, quiet=True, **settings)

    return run
