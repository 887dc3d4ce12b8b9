"""Whatever a run folder holds, commands stay inside it and end quickly."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from run_tools import contents, small

import rlcli
from rlcli.store.outputs import write_output


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    words = small("sac", "env=Pendulum env.max_episode_steps=5 steps=80")
    return rlcli.train(words, out=tmp_path_factory.mktemp("links") / "run").path


@pytest.fixture
def run(source):
    """A stranger's run, beside one of ours with the same files."""
    for name in "ours", "theirs":
        shutil.copytree(source, name)
        Path(name, ".lock").write_text("not to be emptied")
        Path(name, "failure.txt").write_text("an earlier failure")
    return Path("theirs")


def remove(run, pattern):
    path = max(run.glob(pattern))
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    return path


IN_CHECKPOINTS = ["checkpoints", "checkpoints/80", "checkpoints/80/policy.safetensors"]
FOR_RESUME = [
    *("config.yaml", "origin.json", "result.json", "failure.txt", ".lock", "metrics.jsonl"),
    *("events.*", "replay", "replay/*", "checkpoints/best", "checkpoints/80/training.json"),
]


@pytest.mark.parametrize("pattern", IN_CHECKPOINTS + FOR_RESUME)
@pytest.mark.parametrize("kind", ["symlink", "FIFO"])
def test_links_and_fifos_are_refused_by_name(run, pattern, kind):
    path = remove(run, pattern)
    if kind == "FIFO":
        os.mkfifo(path)
    else:
        path.symlink_to(Path("ours", path.relative_to(run)).absolute())
    before = contents("ours")
    with pytest.raises(rlcli.UsageError, match=f"{path.name} is a {kind}"):
        rlcli.resume(run, steps=160)
    if pattern in IN_CHECKPOINTS and kind == "symlink":
        for opener in rlcli.load, rlcli.evaluate, rlcli.resume:
            for named in run, run / "checkpoints/80":
                with pytest.raises(rlcli.UsageError, match=f"{path.name} is a symlink"):
                    opener(named)
        assert rlcli.load(run, trust=True).act([0, 0, 0]).shape == (1,)
    assert contents("ours") == before
    assert Path("ours/.lock").read_text() == "not to be emptied"


@pytest.mark.parametrize("name", ["manifest.json", "policy.json", "policy.safetensors"])
def test_a_huge_file_is_refused_unread(run, name):
    os.truncate(run / "checkpoints/80" / name, 10**13)
    with pytest.raises(rlcli.UsageError, match=f"{name} has 10,000,000,000,000 bytes"):
        rlcli.load(run)


def test_resuming_a_hard_linked_copy_leaves_the_original(run):
    shutil.copytree("ours", "copy", copy_function=os.link)
    before = contents("ours")
    rlcli.resume("copy", steps=160)
    assert contents("ours") == before


def test_outputs_are_not_written_through_a_runs_links(run, monkeypatch):
    before = contents("ours")
    for name in "videos", "outputs":
        (run / name).symlink_to("../ours")
    (run / "policy.onnx").symlink_to("../ours/config.yaml")
    write_output(run / "policy.onnx", b"a model")
    with pytest.raises(rlcli.UsageError, match="videos is a symlink"):
        write_output(run / "videos/clip.mp4", b"a video")
    with monkeypatch.context() as patch:
        patch.chdir(run)
        with pytest.raises(rlcli.UsageError, match="outputs is a symlink"):
            rlcli.train(config_from=".")
    assert contents("ours") == before


@pytest.mark.parametrize("name", ["checkpoints", "replay"])
def test_the_owner_may_move_a_folder_to_another_disk_but_not_into_another_run(run, name):
    mine = rlcli.train(small("sac", "steps=40"), out="mine").path
    (mine / name).rename("disk")
    (mine / name).symlink_to(Path("ours", name).absolute())
    with pytest.raises(rlcli.UsageError, match="trust=true"):
        rlcli.resume(mine, steps=80)
    (mine / name).unlink()
    (mine / name).symlink_to(Path("disk").absolute())
    assert rlcli.resume(mine, steps=80).result["steps"] == rlcli.evaluate(mine)["step"] == 80

    moved = mine.rename("moved")
    with pytest.raises(rlcli.UsageError, match="trust=true"):
        rlcli.resume(moved, steps=100)
    rlcli.resume(moved, steps=100, trust=True)
    assert rlcli.resume(moved, steps=120).result["steps"] == 120


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("model.zip", "is a file.*Stable-Baselines3.*from-sb3.md"),
        ("model.pt", "is a file.*set_weights"),
        ("ours/policy.onnx", "is a file.*exported"),
        ("ours/checkpoints/80/policy.json", "is a file.*Name the folder"),
        ("runs.tar.gz", "is a file.*unpacked"),
        (".", "Name one of the runs in it, such as (ours|theirs)"),
    ],
)
def test_what_is_no_run_gets_its_cause_and_a_next_step(run, path, message):
    with suppress(FileExistsError):
        Path(path).touch(exist_ok=False)
    with pytest.raises(rlcli.UsageError, match=message):
        rlcli.train(small("sac"), init_from=path)
