"""Seeing a policy play: in a window, in a video file, or as a clip for TensorBoard."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch

from rlcli.engine.rng import fork_rng
from rlcli.envs.builtin import has_display
from rlcli.envs.maker import Env, EnvMaker
from rlcli.envs.wrappers import picture
from rlcli.errors import UsageError, import_extra, missing_extra

_VIDEO_FPS = 60
# A clip is logged at every evaluation, so it is kept small.
_CLIP_FPS, _CLIP_FRAMES, _CLIP_SIDE = 15, 150, 320

# From the highest frame rate that is wanted, to an episode's frames and their rate.
Renderer = Callable[[float], AbstractContextManager[tuple[Iterator[np.ndarray], float]]]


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
    with _rendering(maker, "human", setting):
        pass


def require_frames(maker: EnvMaker, setting: str) -> None:
    """Draw one frame, and refuse an env that cannot. `setting` is what asked for frames."""
    for module in "imageio_ffmpeg", "PIL":
        import_extra(module, "video", setting)
    # Asking for video must not change the run's random numbers.
    with fork_rng(torch.device("cpu")), _rendering(maker, "rgb_array", setting) as env:
        env.reset(seed=0)
        try:
            frame = picture(env)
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


@contextmanager
def _rendering(maker: EnvMaker, mode: str, setting: str) -> Iterator[Env]:
    with maker.opened(1) as env:
        modes = list(env.metadata.get("render_modes", ()))
    if mode not in modes:
        raise UsageError(
            f'{setting} needs the render mode "{mode}", and metadata["render_modes"] of '
            f"{maker.name} is {modes}."
        )
    try:
        with maker.opened(1, render_mode=mode) as env:
            yield env
    except TypeError as error:
        if "render_mode" not in str(error):
            raise
        raise UsageError(f"{setting} needs {maker.name} to take a render_mode argument.") from None


def record_mp4(render: Renderer) -> bytes:
    """A whole episode, as the contents of a video file."""
    from imageio_ffmpeg import write_frames

    with render(_VIDEO_FPS) as (frames, fps), TemporaryDirectory() as folder:
        path, first = Path(folder, "episode.mp4"), next(frames)
        # ffmpeg scales an odd side up to an even one, which H.264 needs.
        options = ["-preset", "veryfast", "-vf", "scale=ceil(iw/2)*2:ceil(ih/2)*2"]
        size = first.shape[1::-1]
        encoder = write_frames(str(path), size, fps=fps, macro_block_size=1, output_params=options)
        with closing(encoder):
            next(encoder)
            for frame in chain([first], frames):
                encoder.send(frame.tobytes())
        return path.read_bytes()


def record_clip(render: Renderer) -> Clip:
    """The start of an episode, as an animated image."""
    from PIL import Image

    images, gif = [], io.BytesIO()
    with render(_CLIP_FPS) as (frames, fps):
        for image in map(Image.fromarray, islice(frames, _CLIP_FRAMES)):
            image.thumbnail((_CLIP_SIDE, _CLIP_SIDE))
            images.append(image.quantize(method=Image.Quantize.FASTOCTREE))
    images[0].save(gif, "GIF", save_all=True, append_images=images[1:], duration=1000 / fps, loop=0)
    return Clip(gif.getvalue(), *images[0].size)
