"""The metric writers, read back through TensorBoard's own reader."""

import errno
import json
import os
from pathlib import Path

import pytest
from run_tools import curves
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from rlcli.store.writers import open_writers

CONFIG = {"flag": True, "algo": {"lr": 0.5, "hidden": [8, 8]}, "name": "café", "out": None}


def log(writers, step):
    """Log one point, and return the sizes that a checkpoint would keep."""
    for writer in writers:
        writer.scalars(step, step / 10, {"train/return": step / 2})
    return {name: size for writer in writers for name, size in writer.flush().items()}


def close(writers):
    for writer in writers:
        writer.close()


def test_each_restart_cuts_what_came_after_its_checkpoint():
    sizes = {}
    for step in 0, 1, 2:
        writers = open_writers(Path(), step, sizes, CONFIG)
        sizes = log(writers, step + 1)
        log(writers, 99)
        close(writers)
    close(open_writers(Path(), 3, sizes, CONFIG))
    assert curves(".") == {"train/return": [(1, 0.5), (2, 1.0), (3, 1.5)]}
    lines = [json.loads(line) for line in Path("metrics.jsonl").read_text().splitlines()]
    assert lines == [{"step": n, "seconds": n / 10, "train/return": n / 2} for n in (1, 2, 3)]


def test_tensorboard_reads_hparams_and_clips_before_the_writers_close():
    writers = open_writers(Path(), 0, {}, CONFIG)
    for writer in writers:
        writer.clip(7, "eval/video", b"GIF89a", 4, 3)
    events = EventAccumulator(".").Reload()
    close(writers)
    (clip,) = events.Images("eval/video")
    assert (clip.step, clip.encoded_image_string, clip.width, clip.height) == (7, b"GIF89a", 4, 3)
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert {key: value.ListFields()[0][1] for key, value in hparams.items()} == {
        "flag": True,
        "algo.lr": 0.5,
        "algo.hidden": "[8, 8]",
        "name": "café",
        "out": "null",
    }


def test_tensorboards_first_group_copies_the_curves_that_matter():
    writers = open_writers(Path(), 0, {}, CONFIG)
    for writer in writers:
        writer.scalars(7, 0.1, {"eval/return": 3.0, "head/mean_max": 1.0})
    close(writers)
    events = EventAccumulator(".").Reload()
    first, *others = sorted(events.Tags()["scalars"])
    assert others == ["eval/return", "head/mean_max"]
    assert [(point.step, point.value) for point in events.Scalars(first)] == [(7, 3)]
    assert "Overview" not in Path("metrics.jsonl").read_text()


def test_a_failed_write_raises_at_once():
    resource = pytest.importorskip("resource")
    writers = open_writers(Path(), 0, {}, CONFIG)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        for writer in writers:
            with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
                writer.scalars(1, 0.0, {"train/return": 1.0})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        close(writers)
