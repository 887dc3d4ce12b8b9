"""Seeing a policy play: in a window, in a video file, or as a clip for TensorBoard."""

import io
import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from rlcli.engine.rng import fork_rng
from rlcli.envs.builtin import has_display
from rlcli.envs.maker import Env, EnvMaker
from rlcli.errors import UsageError, import_extra, missing_extra
from rlcli.run.play import EvalEnvs, Watcher

_USUAL_FPS = 30  # for envs that state none
_VIDEO_FPS = 60
# A clip is logged at every evaluation, so it is kept small.
_CLIP_FPS, _CLIP_FRAMES, _CLIP_SIDE = 15, 150, 320

Film = Callable[[Watcher], None]  # plays one episode in an env that renders


class Clip(NamedTuple):
    gif: bytes
    width: int
    height: int


def require_window(maker: EnvMaker, setting: str) -> None:
    """Refuse an env that cannot show itself here. `setting` is what asked for that."""
    uses_sdl = maker.family != "MuJoCo" and "SDL_VIDEODRIVER" in os.environ
    if maker.is_builtin and not (has_display() or uses_sdl):
        raise UsageError(f"{setting} needs a display, and there is none. video=true needs none.")
    if maker.is_builtin and maker.family not in ("MuJoCo", "Atari"):
        import_extra("pygame", "video", setting)
    with ExitStack() as stack:
        _open_renderer(maker, "human", setting, stack)


def require_frames(maker: EnvMaker, setting: str) -> None:
    """Draw one frame, and refuse an env that cannot. `setting` is what asked for frames."""
    for module in "imageio_ffmpeg", "PIL":
        import_extra(module, "video", setting)
    with ExitStack() as stack:
        # Asking for video must not change the run.
        stack.enter_context(fork_rng(torch.device("cpu")))
        env = _open_renderer(maker, "rgb_array", setting, stack)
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


def _open_renderer(maker: EnvMaker, mode: str, setting: str, stack: ExitStack) -> Env:
    with maker.opened() as env:
        modes = list(env.metadata.get("render_modes", ()))
    if mode not in modes:
        raise UsageError(
            f'{setting} needs the render mode "{mode}", and metadata["render_modes"] of '
            f"{maker.name} is {modes}."
        )
    try:
        return stack.enter_context(maker.opened(render_mode=mode))
    except TypeError as error:
        if "render_mode" not in str(error):
            raise
        raise UsageError(f"{setting} needs {maker.name} to take a render_mode argument.") from None


def record_mp4(film: Film) -> bytes:
    """A whole episode, as the contents of a video file."""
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
            film(_camera(_VIDEO_FPS, encode))
        return path.read_bytes()


def record_clip(film: Film, on_frame: Callable[[], None]) -> Clip:
    """The start of an episode, as an animated image."""
    from PIL import Image

    images: list[Image.Image] = []

    def keep(frame: np.ndarray, fps: float) -> bool:
        on_frame()
        image = Image.fromarray(frame)
        image.thumbnail((_CLIP_SIDE, _CLIP_SIDE))
        images.append(image.quantize(method=Image.Quantize.FASTOCTREE))
        images[-1].info["duration"] = 1000 / fps
        return len(images) == _CLIP_FRAMES

    film(_camera(_CLIP_FPS, keep))
    first, gif = images[0], io.BytesIO()
    first.save(gif, "GIF", save_all=True, append_images=images[1:], loop=0)
    return Clip(gif.getvalue(), first.width, first.height)


def _camera(max_fps: float, take: Callable[[np.ndarray, float], bool | None]) -> Watcher:
    """A watcher that hands frames and their rate to `take`. Fast envs skip frames."""
    steps, stride = count(), 1

    def watch(envs: EvalEnvs) -> bool | None:
        nonlocal stride
        if next(steps) % stride:
            return False
        frame, fps = envs.render(0)
        stride = math.ceil((fps or _USUAL_FPS) / max_fps)
        return take(frame, (fps or _USUAL_FPS) / stride)

    return watch
