"""Letting simulators draw on a machine without a display."""

import atexit
import functools
import gc
import importlib
import os
import sys
from ctypes.util import find_library

import mujoco

from fql_trainer.envs.osmesa import load_triton_first

REMEDY = (
    "Without a display, MuJoCo needs EGL (Debian: libegl1) and MUJOCO_GL=egl, or OSMesa (libosmesa6) and "
    "MUJOCO_GL=osmesa."
)


def choose_back_end() -> None:
    """MuJoCo's own default would want a window."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa" if find_library("OSMesa") else "egl")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        load_triton_first()


@functools.cache
def prepare_mujocos_renderer() -> None:
    """Unlike Gymnasium's renderer, MuJoCo's own has read `MUJOCO_GL` when it was imported, and must read it again."""
    choose_back_end()
    os.environ.setdefault("LP_NUM_THREADS", "0")  # a fork would wait forever for OSMesa's threads
    atexit.register(_close_renderers)
    for name in [name for name in sys.modules if name.startswith("mujoco.") and name.endswith(".gl_context")]:
        importlib.reload(sys.modules[name])


def _close_renderers() -> None:
    """OGBench never closes its own, and one that is freed while Python shuts down prints a traceback."""
    for renderer in [thing for thing in gc.get_objects() if type(thing) is mujoco.Renderer]:
        renderer.close()
