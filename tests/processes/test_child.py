"""A child process: how it starts, talks, dies, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from child_functions import await_sigterm, echo, evaluate, start_simulator
from sweep_tools import wait_until_no_process_is_left

from rlcli import RunError
from rlcli.processes.child import Child, ChildDied

IMPORTS = "from child_functions import *\nfrom rlcli.processes.child import Child\n"


def result_of(expression, **options):
    with closing(Child(evaluate, expression, **options)) as child:
        return child.recv()


def test_messages_go_both_ways_and_closing_ends_the_child():
    child = Child(echo)
    for message in None, b"x" * 5_000_000:
        child.send(message)
        assert child.recv() == message
    assert not child.poll()
    assert child.close() == 0
    wait_until_no_process_is_left()


def test_a_child_gets_its_own_variables_and_output():
    with Path("log").open("wb") as log:
        result_of("print(os.environ['MINE'])", env={"MINE": "1"}, output=log)
    assert Path("log").read_text() == "1\n"
    assert "MINE" not in os.environ


def test_a_child_imports_neither_torch_nor_the_working_folder():
    for name in "pickle", "signal", "psutil":
        Path(f"{name}.py").write_text("open('imported', 'w')")
    assert not result_of("{'torch', 'numpy'} & set(sys.modules)")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("1 / 0", RunError, "(?s)Traceback.*ZeroDivisionError"),
        ("sys.exit(0)", RunError, "SystemExit"),
        ("os._exit(3)", ChildDied, "The env ended with status 3"),
        ("os.killpg(0, signal.SIGKILL)", ChildDied, "The env died of SIGKILL, as when memory"),
    ],
)
def test_each_failure_is_named(expression, error, message):
    with pytest.raises(error, match=message):
        result_of(expression, name="The env")


def test_a_child_ignores_stop_signals_unless_it_handles_them():
    assert result_of("[signal.raise_signal(n) for n in (1, 2, 15)]") == [None] * 3
    with closing(Child(await_sigterm)) as child:
        child.recv()
        child.terminate()
        assert child.recv() == [signal.SIGTERM]


@pytest.mark.parametrize(
    ("then", "own_session"),
    [("return", True), ("hang", True), ("hold the GIL", True), ("crash", False)],
)
def test_what_a_child_started_ends_with_it(then, own_session):
    with closing(Child(start_simulator, then, own_session, grace=0.5)) as child:
        assert child.recv()[0] == child.pid
    wait_until_no_process_is_left()


@pytest.mark.parametrize("then", ["hang", "hold the GIL"])
def test_nothing_outlives_a_parent_that_is_killed(then):
    script = f"{IMPORTS}child = Child(start_simulator, {then!r}, grace=1)\nprint(*child.recv())\n"
    command = [sys.executable, "-uc", script + "time.sleep(600)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        assert all(psutil.pid_exists(int(pid)) for pid in parent.stdout.readline().split())
        time.sleep(0.1)
        parent.kill()
    wait_until_no_process_is_left()


def test_children_start_and_end_under_a_low_file_limit_and_with_sigchld_ignored():
    script = f"""{IMPORTS}import resource
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_NOFILE, (16, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
children = [Child(evaluate, "1") for _ in range(8)]
print(sum(child.recv() + child.close() for child in children))
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=120) == b"8\n"


def test_an_unguarded_script_runs_once_and_may_nest_children_in_a_daemon_process():
    Path("script.py").write_text(
        f"""{IMPORTS}import multiprocessing
print("once", flush=True)
def outer(pipe):
    return Child(evaluate, "6 * 7").recv()
def daemon():
    print(Child(outer).recv())
process = multiprocessing.get_context("fork").Process(target=daemon, daemon=True)
process.start()
process.join()
"""
    )
    assert subprocess.check_output([sys.executable, "script.py"], timeout=120) == b"once\n42\n"
    wait_until_no_process_is_left()
