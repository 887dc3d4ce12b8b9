"""Functions to run in a `Child`."""

import ctypes
import os
import signal
import subprocess
import sys
import time


def echo(pipe):
    while True:
        pipe.send(pipe.recv())


def evaluate(pipe, expression):
    return eval(expression, {"os": os, "sys": sys, "signal": signal})


def start_simulator(pipe, then, own_session=False):
    """Send the ids of this process and of one that it starts, and then end as `then` says."""
    simulator = subprocess.Popen(["sleep", "600"], start_new_session=own_session)
    pipe.send([os.getpid(), simulator.pid])
    if then == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    while then == "hang":
        time.sleep(600)
    while then == "hold the GIL":
        ctypes.PyDLL(None).sleep(600)


def await_sigterm(pipe):
    received = []
    signal.signal(signal.SIGTERM, lambda signum, frame: received.append(signum))
    pipe.send("ready")
    while not received:
        time.sleep(0.01)
    return received
