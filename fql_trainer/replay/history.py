"""What a policy saw at a stored row: the observation there, or the history that leads up to it."""

import torch
from torch import Tensor

from fql_trainer.data.cameras import FRAME
from fql_trainer.preprocessing.parts import ACTION, HAS_ACTION, VECTOR, Parts
from fql_trainer.replay.frames import Frames
from fql_trainer.replay.rows import Stored, picked
from fql_trainer.specs import TaskSpec


def find_history(rows: Stored, newest: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The `length` rows that end with each `newest` one, oldest first, and whether a row came before each of them.

    A history never reaches across an episode's start or a gap in the log. It repeats the first row after that instead.
    """
    back = torch.arange(length, device=newest.device)
    before = newest[..., None] - 1 - back
    linked = rows["has_next_row"][before.clamp(min=0)] & (before >= 0)
    earlier = ((~linked).cumsum(-1) == 0).sum(-1, keepdim=True)
    return newest[..., None] - torch.minimum(back.flip(0), earlier), back.flip(0) < earlier


def observed_at(rows: Stored, numbers: Tensor, frames: Frames) -> dict[str, Tensor]:
    images = frames.at(picked(rows["current", FRAME], numbers)) if frames.cameras else {}
    return {VECTOR: picked(rows["current", "observation"], numbers), **images}


def history_at(rows: Stored, newest: Tensor, task: TaskSpec, frames: Frames) -> Parts:
    """The history that ends at each of those rows. A team's agent axis comes before that of the steps."""
    if not task.history:
        return observed_at(rows, newest, frames)
    steps, continues = find_history(rows, newest, task.history.steps)
    history = observed_at(rows, steps, frames)
    if task.history.actions:
        action = picked(rows["action"], (steps - 1).clamp(min=0))
        has_action = continues.reshape(*continues.shape, *[1] * len(task.team), 1).expand(*action.shape[:-1], 1).float()
        history |= {ACTION: action * has_action, HAS_ACTION: has_action}
    return {name: part.movedim(newest.ndim, -2) for name, part in history.items()}
