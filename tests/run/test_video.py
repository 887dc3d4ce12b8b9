"""Videos from `rlcli eval`, and clips in TensorBoard."""

import ctypes.util
import io
import json
import os
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence
from results_parts import Lottery
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlcli

LOTTERY = "algo=a2c env=results_parts:Lottery steps=20"


@pytest.fixture(autouse=True)
def no_display(isolated, monkeypatch):
    for name in "DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "MUJOCO_GL":
        monkeypatch.setenv(name, "")  # so that whatever the test sets is undone
        monkeypatch.delenv(name)


def read_video(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    about = next(reader)
    frames = [np.frombuffer(data, np.uint8).reshape(*about["size"][::-1], 3) for data in reader]
    return about["fps"], np.array(frames)


def clips(run):
    events = EventAccumulator(str(run.path)).Reload().Images("eval/video")
    return {event.step: Image.open(io.BytesIO(event.encoded_image_string)) for event in events}


@pytest.mark.parametrize(("fps", "stride"), [(10, 1), (100, 2)])
def test_video_holds_the_first_episode_in_real_time(train, fps, stride):
    run = train(f"{LOTTERY} env.kwargs.length=12 env.kwargs.fps={fps}")
    score = rlcli.evaluate(run, episodes=3, video=True)
    assert Path(score["video"]).parent == run.path / "videos"
    rate, frames = read_video(score["video"])
    assert (rate, frames.shape[1:]) == (fps / stride, (34, 48, 3))
    np.testing.assert_allclose(frames.mean((1, 2, 3)), 8 * np.arange(0, 13, stride), atol=3)


def test_video_changes_no_score(train):
    run = train("algo=a2c env=CartPole steps=20")
    plain = rlcli.evaluate(run, episodes=3)
    filmed = rlcli.evaluate(run, episodes=3, video=True, out="-a b/é.mp4")
    assert filmed == plain | {"video": "-a b/é.mp4"}
    _, frames = read_video(Path(filmed["video"]).absolute())
    assert len(frames) == plain["lengths"][0] + 1
    assert (frames[0] != frames[-1]).any()


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="needs EGL")
@pytest.mark.slow
def test_mujoco_video_without_a_display(train, cli):
    run = train("algo=a2c env=InvertedPendulum steps=5")
    small = "env.kwargs.width=64", "env.kwargs.height=48", "max_steps=3"
    score = json.loads(cli("eval", run.path, "video=true", *small, "--json").stdout)
    _, frames = read_video(score["video"])
    assert frames.shape == (score["lengths"][0] + 1, 48, 64, 3)
    assert frames[0].std() > 5


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_a_window_needs_a_display(train, monkeypatch):
    run = train("algo=a2c env=CartPole steps=5")
    with pytest.raises(rlcli.UsageError, match="needs a display"):
        rlcli.evaluate(run, render="human")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert rlcli.evaluate(run, render="human", max_steps=2)["lengths"] == [2]


def test_training_logs_a_clip_of_each_evaluation_and_learns_the_same(train):
    settings = f"{LOTTERY} eval.every=10 env.kwargs.length=4"
    plain, filmed = train(settings), train(settings, "eval.video=true")
    logged = clips(filmed)
    assert list(logged) == [10, 20]
    greys = [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(logged[20])]
    assert greys == [0, 8, 16, 24, 32]
    assert logged[20].info["duration"] == 100
    np.testing.assert_equal(*(rlcli.load(run).get_weights() for run in (plain, filmed)))


def test_a_long_episode_gives_a_short_clip(train):
    run = train(f"{LOTTERY} env.kwargs.length=400 eval.video=true")
    assert clips(run)[20].n_frames == 150


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("results_parts:Masked", 'needs the render mode "rgb_array"'),
        ("results_parts:Blank", "needs render.. to return uint8"),
        (lambda: Lottery(), "take a render_mode argument"),
    ],
)
def test_an_env_that_cannot_draw_is_refused_before_training(train, env, message):
    with pytest.raises(rlcli.UsageError, match=message):
        train("algo=a2c steps=20 eval.video=true out=run", env=env)
    assert not Path("run").exists()


@pytest.mark.parametrize("module", ["imageio_ffmpeg", "pygame"])
def test_a_missing_extra_is_named(train, monkeypatch, module):
    run = train("algo=a2c env=CartPole steps=5")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(rlcli.UsageError, match="video extra"):
        rlcli.evaluate(run, video=True)


def test_drawing_leaves_the_environment_variables_as_they_were(train):
    run, before = train("algo=a2c env=CartPole steps=5"), dict(os.environ)
    rlcli.evaluate(run, video=True, max_steps=2)
    assert dict(os.environ) == before
