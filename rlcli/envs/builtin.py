"""What the built-in envs, Gymnasium's simulators and Atari games, need besides `make`."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym

ATARI_FRAME_SKIP = 4


class FreshWorld(gym.Wrapper[Any, Any, Any, Any]):
    """Gives each episode a new Box2D world, as LunarLander does for itself.

    A used world solves contacts in another order, so the same seed would give another episode.
    """

    NEEDED_BY = "box2d.bipedal_walker:BipedalWalker", "box2d.car_racing:CarRacing"

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        simulator: Any = self.unwrapped
        simulator._destroy()
        simulator.world = type(simulator.world)(gravity=tuple(simulator.world.gravity))
        return self.env.reset(**kwargs)


@contextmanager
def mujoco_warnings() -> Iterator[None]:
    """Turn MuJoCo's warnings into Python's, which show once and leave no MUJOCO_LOG.TXT.

    Those about deprecated XML are hidden by default, as users do not write Gymnasium's models.
    """
    import mujoco  # type: ignore[import-untyped]

    messages: list[str] = []
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(messages.append)  # a warning may raise, and C cannot take that
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)
    for message in messages:
        kind = DeprecationWarning if "deprecated" in message else UserWarning
        warnings.warn(message, kind, stacklevel=1)


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


@contextmanager
def offscreen() -> Iterator[None]:
    """Let pygame and MuJoCo draw without a display, unless the user has chosen their drivers."""
    unset = {"SDL_VIDEODRIVER", "MUJOCO_GL", "PYOPENGL_PLATFORM"} - os.environ.keys()
    if not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        if "mujoco" in sys.modules:  # or importing it would need EGL
            os.environ.setdefault("MUJOCO_GL", "egl")
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


def silence_atari_banner() -> None:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
