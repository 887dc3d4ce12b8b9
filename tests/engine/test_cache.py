"""The build cache, and torch versions on which compiling breaks."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from run_tools import weights

import rlcli
from rlcli.engine import internals
from rlcli.engine.cpu import cache, compiler
from rlcli.engine.trace import Trace, record

SMALL_A2C = "algo=a2c env=CartPole algo.hidden=[16] algo.rollout_steps=5 steps=40"


def fake_compiler(name, version, libstdcxx):
    path = Path(name).absolute()
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo {version} || echo {libstdcxx}\n')
    path.chmod(0o755)
    return str(path)


def test_the_key_follows_the_compiler_and_its_standard_library():
    def key(*identity):
        return cache.entries_for([Trace()], 1, fake_compiler(*identity))

    assert key("a", "12.2", "so.6.0.30") == key("b", "12.2", "so.6.0.30")
    assert key("a", "12.2", "so.6.0.30") != key("a", "13.1", "so.6.0.30")
    assert key("a", "12.2", "so.6.0.30") != key("a", "12.2", "so.6.0.32")


@pytest.mark.parametrize("name", ["trace.py", "internals.py", "cpu/runtime.h", "cpu/matmul.py"])
def test_the_key_follows_the_engines_code(monkeypatch, name):
    shutil.copytree(Path(internals.__file__).parent, "engine")
    monkeypatch.setattr(cache, "__file__", "engine/cpu/cache.py")
    before = cache.entries_for([Trace()], 1, "true")
    Path("engine", name).write_text("edited")
    assert cache.entries_for([Trace()], 1, "true") != before


@pytest.mark.slow
def test_builds_that_cannot_load_are_replaced_and_the_least_used_are_pruned(monkeypatch):
    monkeypatch.setenv("RLCLI_CACHE_DIR", "cache")
    monkeypatch.setattr(cache, "MAX_BYTES", 25_000_000)
    x = torch.ones(3)
    traced = [record(lambda: x.add_(1)), record(lambda: x.mul_(3))]
    entries = cache.entries_for([trace for trace, _ in traced], 1, compiler.find_compiler())
    others = [cache.Entry(Path("cache/steps", name)) for name in ("oldest", "older", "old")]
    for age, entry in enumerate([*others, *entries]):
        entry.folder.mkdir(parents=True)
        Path("junk").write_bytes(hashlib.sha256(bytes(age)).digest() * 312_500)  # 10 MB
        entry.publish(Path("junk"))
        os.utime(entry.folder, (age, age))

    x.fill_(1)
    for compiled in compiler.compile_traces(traced, 1):
        compiled.launch()
    assert x.tolist() == [6, 6, 6]
    assert [entry.folder.exists() for entry in others] == [False, True, True]

    os.utime(entries[0].folder, (0, 0))
    compiler.compile_traces(traced[:1], 1)  # using a build makes it the most recent
    monkeypatch.setattr(cache, "MAX_BYTES", 5_000_000)
    cache.prune()
    assert [entry.folder.exists() for entry in (*others, *entries)] == [False] * 3 + [True] * 2


@pytest.mark.slow
def test_a_damaged_header_is_precompiled_again(monkeypatch):
    monkeypatch.setenv("RLCLI_CACHE_DIR", "a cache")
    x = torch.ones(3)
    first, second = record(lambda: x.add_(1)), record(lambda: x.mul_(3))
    compiler.compile_traces([first], 1)
    (precompiled,) = Path("a cache").glob("headers/*/prefix.h.?ch")
    os.truncate(precompiled, precompiled.stat().st_size // 2)
    x.fill_(2)
    compiler.compile_traces([second], 1)[0].launch()
    assert x.tolist() == [6, 6, 6]


def test_two_runs_of_one_build_share_no_tensor_and_errors_reach_python():
    def gather(values, index, result):
        return record(lambda: result.copy_((values @ values).index_select(0, index)[:, 1:]))

    runs = [(torch.eye(8) * n, torch.tensor([1]), torch.zeros(1, 7)) for n in (2, 3)]
    steps = [compiler.compile_traces([gather(*run)], 1)[0] for run in runs]
    for step, (values, _, _) in zip(steps, runs, strict=True):
        values *= 2
        step.launch()
    assert [result[0, 0] for _, _, result in runs] == [16, 36]
    runs[0][1].fill_(8)
    with pytest.raises(RuntimeError, match="out of bounds"):
        steps[0].launch()


def break_import(monkeypatch):
    monkeypatch.delitem(sys.modules, internals.__name__)
    monkeypatch.delattr("torch.utils._python_dispatch.TorchDispatchMode")


def break_tracing(monkeypatch):
    monkeypatch.setattr(internals.TorchDispatchMode, "__init__", lambda self, new_argument: None)


def break_building(monkeypatch):
    """In the build's own process."""
    Path("sitecustomize.py").write_text(
        "import sys\nsys.modules['torch._inductor.mkldnn_ir'] = None"
    )
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    monkeypatch.setenv("RLCLI_CACHE_DIR", "cache")


def break_loading(monkeypatch):
    monkeypatch.setattr(cache.Entry, "library", lambda entry: Path("missing.so"))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (break_import, "TorchDispatchMode"),
        (break_tracing, "new_argument"),
        (break_building, "mkldnn_ir"),
        (break_loading, "missing.so"),
    ],
)
@pytest.mark.slow
def test_a_torch_that_breaks_a_private_name_costs_only_speed(
    train, capsys, monkeypatch, damage, reason
):
    with monkeypatch.context() as patches:
        damage(patches)
        run = rlcli.train(SMALL_A2C.split(), "preset=none", "eval.episodes=1", compile=True)
    (notice,) = [line for line in capsys.readouterr().err.splitlines() if "eagerly" in line]
    assert reason in notice
    assert run.result["backend"] == "eager"
    np.testing.assert_equal(weights(run), weights(train(SMALL_A2C)))


def test_eager_runs_need_no_private_name_and_never_ask_about_gpus():
    script = f"""
import sys, torch, rlcli
sys.modules["rlcli.engine.internals"] = sys.modules["rlcli.engine.cpu.lowerings"] = None
torch.cuda.is_available = torch.cuda.device_count = torch.cuda.init = None
run = rlcli.train("{SMALL_A2C} preset=none eval.episodes=1".split(), compile=False, device="cpu")
rlcli.evaluate(run, episodes=1, device="cpu")
rlcli.load(run).act([0.0] * 4)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
