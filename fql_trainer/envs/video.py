"""Filming an episode, with no display."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio.v2 as imageio

from fql_trainer.envs.drawing import REMEDY, choose_back_end
from fql_trainer.support.errors import UserError, first_line, missing_extra

#: Is shown the environment after its reset, and after each step.
Filmer = Callable[[gym.Env], None]

FRAMES_A_SECOND = 10


@contextlib.contextmanager
def filming(path: Path) -> Iterator[Filmer]:
    """The file appears only once it is whole."""
    gif = path.suffix.lower() == ".gif"
    if not gif and path.suffix.lower() != ".mp4":
        raise UserError(f"The format of {path} is not known. End it in .mp4 or .gif.")
    if not gif and not find_spec("imageio_ffmpeg"):
        raise missing_extra("An .mp4 file, unlike a .gif,", "video")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give --video the name of a file.")
    partial = path.with_name(f".partial.{path.name}")
    writers: list[Any] = []
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise UserError(f"{path} cannot be written ({error.strerror}). Choose another place.") from None

    def filmer(env: gym.Env) -> None:
        if not writers:
            rate = env.metadata.get("render_fps") or FRAMES_A_SECOND
            options: dict[str, Any] = (
                {"duration": 1000 / rate, "loop": 0} if gif else {"fps": rate, "macro_block_size": 2}
            )
            writers.append(stack.enter_context(imageio.get_writer(partial, **options)))
        writers[0].append_data(_picture(env))

    choose_back_end()
    logging.getLogger("imageio_ffmpeg").setLevel(logging.ERROR)
    try:
        with contextlib.ExitStack() as stack:
            yield filmer
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _picture(env: gym.Env) -> Any:
    try:
        picture = env.render()
    except Exception as error:  # each OpenGL back end fails in its own way
        raise UserError(f"The simulator cannot draw a picture: {first_line(error)}. {REMEDY}") from error
    if picture is None:
        raise UserError("This simulator draws no pictures. Leave --video out.")
    return picture
