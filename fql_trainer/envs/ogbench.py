"""OGBench's single-task names, such as `antmaze-large-navigate-singletask-task2-v0`."""

import contextlib
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import mujoco

from fql_trainer.envs.drawing import REMEDY, prepare_mujocos_renderer
from fql_trainer.support.errors import NoSimulatorError, UserError, first_line, missing_extra

VISUAL = "visual-"
NAME = re.compile(r"(?P<env>.+)-(?P<data>\w+)-(?P<task>singletask(-task\d)?)-(?P<version>v\d+)")


def import_ogbench() -> Any:
    # It builds its action space anew at every use, which draws the first warning each time. It needs no display.
    warnings.filterwarnings("ignore", ".*precision lowered by casting", module="gymnasium")
    warnings.filterwarnings("ignore", ".*DISPLAY environment variable is missing", module="glfw")
    try:
        import ogbench
    except ModuleNotFoundError:
        raise missing_extra("OGBench", "ogbench") from None
    return ogbench


@contextlib.contextmanager
def without_leaks(name: str) -> Iterator[None]:
    """Each of OGBench's mazes writes its model to a temporary file, which it neither closes nor removes."""
    mkstemp = tempfile.mkstemp
    with contextlib.ExitStack() as stack:

        def noted(*arguments: Any, **options: Any) -> tuple[int, str]:
            descriptor, path = mkstemp(*arguments, **options)
            stack.callback(Path(path).unlink)
            stack.callback(os.close, descriptor)
            return descriptor, path

        if str(gym.spec(name).entry_point).startswith("ogbench.locomaze"):
            stack.enter_context(patch.object(tempfile, "mkstemp", noted))
        yield


def prepare_to_draw(name: str) -> None:
    """A `visual-` task draws each observation. This finds out at once whether the machine can."""
    if not name.startswith(VISUAL):
        return
    try:
        prepare_mujocos_renderer()
        mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 8, 8).close()
    except Exception as error:  # each OpenGL back end fails in its own way
        raise NoSimulatorError(f"{name} cannot draw its observations: {first_line(error)}.", REMEDY) from error


def _parts(name: str) -> dict[str, str]:
    if (found := NAME.fullmatch(name)) is None:
        raise UserError(f"{name} is not an OGBench single-task name, such as antmaze-large-navigate-singletask-v0.")
    return found.groupdict()


def gymnasium_id(name: str) -> str:
    """The simulator's id, which is the task's name without the kind of data."""
    return "{env}-{task}-{version}".format(**_parts(name))


def dataset_name(name: str) -> str:
    """All five tasks share one."""
    return "{env}-{data}-{version}".format(**_parts(name))
