"""Seeing a policy play: in a window, in a video file, or as a clip for TensorBoard."""

import io
import math
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rlcli.algos import Agent
from rlcli.engine.rng import fork_rng
from rlcli.envs.local import LocalEnvs
from rlcli.envs.maker import Env, EnvMaker
from rlcli.errors import UsageError, import_extra, missing_extra
from rlcli.run.evaluation import Clip, evaluate
from rlcli.settings.schema import EvalSettings

_USUAL_FPS = 30  # for envs that state none
_VIDEO_FPS = 60
# A clip is logged at every evaluation, so it is kept small.
_CLIP_FPS, _CLIP_FRAMES, _CLIP_SIDE = 15, 150, 320


class _ClipFullError(Exception):
    """Ends the filming before the episode ends."""


def require_window(maker: EnvMaker, setting: str) -> None:
    """Refuse an env that cannot show itself here. `setting` is what asked for that."""
    uses_sdl = maker.family != "MuJoCo" and "SDL_VIDEODRIVER" in os.environ
    if maker.is_stock and not (_has_display() or uses_sdl):
        raise UsageError(f"{setting} needs a display, and there is none. video=true needs none.")
    if maker.is_stock and maker.family not in ("MuJoCo", "Atari"):
        import_extra("pygame", "video", setting)
    _renderer(maker, "human", setting).close()


def require_frames(maker: EnvMaker, setting: str) -> None:
    """Draw one frame, and refuse an env that cannot. `setting` is what asked for frames."""
    for module in "imageio_ffmpeg", "PIL":
        import_extra(module, "video", setting)
    if not _has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        if "mujoco" in sys.modules:  # by default, it draws through a hidden window
            os.environ.setdefault("MUJOCO_GL", "egl")
    with ExitStack() as stack:
        # Asking for video must not change the run.
        stack.enter_context(fork_rng(torch.device("cpu")))
        env = stack.enter_context(_renderer(maker, "rgb_array", setting))
        env.reset(seed=0)
        try:
            frame = np.asarray(env.render())
        except gym.error.DependencyNotInstalled as error:
            raise missing_extra("video", setting) from error
        except Exception as error:
            if maker.family != "MuJoCo":
                raise
            raise UsageError(
                f"{setting} needs OpenGL, which MuJoCo could not start ({error}). Install EGL "
                "(on Debian, libegl1 and libgl1-mesa-dri), or OSMesa and set MUJOCO_GL=osmesa."
            ) from error
    if frame.dtype != np.uint8 or frame.shape[2:] != (3,):
        raise UsageError(
            f"{setting} needs render() to return uint8 [height, width, 3], "
            f"and that of {maker.name} returns {frame.dtype} {list(frame.shape)}."
        )


def _has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def _renderer(maker: EnvMaker, mode: str, setting: str) -> Env:
    with closing(maker()) as env:
        modes = list(env.metadata.get("render_modes", ()))
    if mode not in modes:
        raise UsageError(
            f'{setting} needs the render mode "{mode}", and metadata["render_modes"] of '
            f"{maker.name} is {modes}."
        )
    try:
        return maker(render_mode=mode)
    except TypeError as error:
        if "render_mode" not in str(error):
            raise
        raise UsageError(f"{setting} needs {maker.name} to take a render_mode argument.") from None


def mp4(agent: Agent, maker: EnvMaker, settings: EvalSettings, seed: int) -> bytes:
    """The first episode of the evaluation with this seed."""
    from imageio_ffmpeg import write_frames

    encoder: Any = None

    def encode(frame: np.ndarray, fps: float) -> None:
        nonlocal encoder
        # H.264 takes only even sides.
        frame = np.pad(frame, [(0, len(frame) % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
        if encoder is None:
            size, fast = frame.shape[1::-1], ["-preset", "veryfast"]
            encoder = write_frames(str(path), size, fps=fps, macro_block_size=2, output_params=fast)
            encoding.callback(encoder.close)
            next(encoder)
        encoder.send(frame.tobytes())

    with TemporaryDirectory() as folder:
        path = Path(folder, "episode.mp4")
        with ExitStack() as encoding:
            _film(agent, maker, settings, seed, _VIDEO_FPS, encode)
        return path.read_bytes()


def clip(
    agent: Agent,
    maker: EnvMaker,
    settings: EvalSettings,
    seed: int,
    on_frame: Callable[[], None] = lambda: None,
) -> Clip:
    """The start of the evaluation's first episode, as an animated image."""
    from PIL import Image

    images: list[Image.Image] = []

    def keep(frame: np.ndarray, fps: float) -> None:
        on_frame()
        image = Image.fromarray(frame)
        image.thumbnail((_CLIP_SIDE, _CLIP_SIDE))
        images.append(image.quantize(method=Image.Quantize.FASTOCTREE))
        images[-1].info["duration"] = 1000 / fps
        if len(images) == _CLIP_FRAMES:
            raise _ClipFullError

    with suppress(_ClipFullError):
        _film(agent, maker, settings, seed, _CLIP_FPS, keep)
    first, gif = images[0], io.BytesIO()
    first.save(gif, "GIF", save_all=True, append_images=images[1:], loop=0)
    return Clip(gif.getvalue(), first.width, first.height)


def clip_summary(*arguments: Any) -> Any:
    from tensorboard.compat.proto.summary_pb2 import Summary

    gif, width, height = clip(*arguments)
    image = Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=gif)
    return Summary(value=[Summary.Value(tag="eval/video", image=image)])


def _film(
    agent: Agent,
    maker: EnvMaker,
    settings: EvalSettings,
    seed: int,
    max_fps: float,
    take: Callable[[np.ndarray, float], None],
) -> None:
    """Play one episode of its own, so that drawing cannot touch a score. Fast envs skip frames."""
    steps = 0

    def draw(envs: LocalEnvs) -> None:
        nonlocal steps
        env = envs.envs[0]
        fps = env.metadata.get("render_fps") or _USUAL_FPS
        stride = math.ceil(fps / max_fps)
        if steps % stride == 0:
            take(np.asarray(env.render()), fps / stride)
        steps += 1

    evaluate(agent, maker, replace(settings, episodes=1), seed, draw, render_mode="rgb_array")
