"""What the tests of runs share: small configs, comparing two runs, and cheap real processes."""

import json
import multiprocessing
import os
import sys
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

_REPLAY = "algo.batch_size=8 algo.warmup_steps=20 algo.buffer_size=50 algo.updates_per_step=0.4"
SMALL = {
    "ppo": "algo=ppo algo.hidden=[8] algo.rollout_steps=12 algo.batch_size=8 algo.epochs=2",
    "a2c": "algo=a2c algo.hidden=[8] algo.rollout_steps=4",
    "sac": f"algo=sac algo.hidden=[8] {_REPLAY}",
    "tqc": f"algo=tqc algo.hidden=[8] {_REPLAY} algo.quantiles=5",
    "td3": f"algo=td3 algo.hidden=[8] {_REPLAY}",
    "ddpg": f"algo=ddpg algo.hidden=[8] {_REPLAY}",
    "dqn": f"algo=dqn algo.hidden=[8] {_REPLAY} algo.epsilon_steps=100 env.kwargs.discrete=true",
    "iqn": f"algo=iqn algo.hidden=[8] {_REPLAY} algo.epsilon_steps=100 env.kwargs.discrete=true",
}
_RUN = "env=run_envs:Walk preset=none compile=false steps=96 eval.episodes=1 eval.every=0"


def small(algo, *more):
    """The words of a run that takes a tenth of a second. Later words win."""
    words = " ".join([_RUN, "log.every=20 checkpoint.every=40", SMALL[algo], *more]).split()
    chosen = {word.partition("=")[0]: word for word in words}
    if "run_envs" not in chosen["env"]:
        chosen.pop("env.kwargs.discrete", None)
    return list(chosen.values())


def recorded(policy, **options):
    """The folder of a new dataset."""
    from rlcli.run.record import read_options, record

    out = Path(mkdtemp(dir="."))
    record(str(policy), read_options({"episodes": 2, "out": str(out)} | options))
    return out


def checkpoint_steps(run):
    return sorted(int(path.name) for path in Path(run, "checkpoints").glob("[0-9]*"))


def weights(run, checkpoint=None):
    folder = Path(run, "checkpoints", str(checkpoint or checkpoint_steps(run)[-1]))
    arrays = safetensors.numpy.load_file(folder / "policy.safetensors").items()
    return {name.removeprefix("weights/"): x for name, x in arrays if name.startswith("weights/")}


def same_weights(first, second):
    assert first
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def assert_close_weights(run, other):
    found, expected = (np.concatenate([*map(np.ravel, weights(r).values())]) for r in (run, other))
    # Far less than one Adam step. A few weights have gradients that are all rounding error.
    assert np.mean(np.isclose(found, expected, rtol=1e-4, atol=2e-5)) > 0.99


def curves(run):
    """Every scalar in the event files, with none of TensorBoard's discarding of stale points."""
    events = EventAccumulator(os.fspath(run), {"scalars": 0}, purge_orphaned_data=False).Reload()
    tags = [tag for tag in events.Tags()["scalars"] if not tag.startswith(("time/", "Overview/"))]
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in tags}


def read_json(run, name="result.json"):
    return json.loads(Path(run, name).read_text())


def assert_twins(run, twin):
    def timeless(values):
        return {key: value for key, value in values.items() if "second" not in key}

    def lines(folder):
        text = Path(folder, "metrics.jsonl").read_text()
        return [timeless(json.loads(line)) for line in text.splitlines()]

    assert curves(run) == curves(twin)
    assert "train/return" in curves(run)
    assert lines(run) == lines(twin)
    assert same_weights(weights(run), weights(twin))
    assert same_weights(weights(run, "best"), weights(twin, "best"))
    assert timeless(read_json(run)) == timeless(read_json(twin))


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class Command:
    """`rlcli ...` in a process of its own, forked from one that has imported torch already."""

    def __init__(self, *words, before=None, **variables):
        """`before` is called in the new process, and `variables` join its environment."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["rlcli.api", __name__])
        self._log = Path(f"command-{len(list(Path().glob('command-*.log')))}.log").absolute()
        self._log.touch()
        arguments = [*map(str, words)], self._log, dict(os.environ) | variables, before
        self._process = context.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    @property
    def is_running(self):
        return self._process.is_alive()

    def wait(self, seconds):
        self._process.join(seconds)

    def status(self):
        self.wait(300)
        self._process.kill()
        return self._process.exitcode

    def ends(self, status):
        """Check the exit status, and return what it printed."""
        assert self.status() == status, self._log.read_text()
        return self._log.read_text()


def _run(words, log, variables, before):
    from rlcli.cli.main import run

    os.setsid()
    os.environ.clear()
    os.environ.update(variables)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.argv = ["rlcli", *words]
    if before:
        before()
    run()
