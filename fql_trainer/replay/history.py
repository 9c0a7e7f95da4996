"""The steps that lead up to a stored row, for a policy with a history."""

import torch
from torch import Tensor

from fql_trainer.data.cameras import FRAME
from fql_trainer.replay.frames import Frames
from fql_trainer.replay.rows import Stored, picked, sent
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


def frames_until(rows: Stored, newest: Tensor, task: TaskSpec, images: Frames) -> Tensor:
    """The history that ends at each of those rows, as [..., steps, frame]. A team's agent axis comes before both."""
    steps, continues = find_history(rows, newest, task.history.steps)
    observations = picked(rows["current", "observation"], steps)
    if task.observation.images:
        observations = images.joined(observations, rows["current", FRAME][steps])
    frames = frame_of(observations, picked(rows["action"], (steps - 1).clamp(min=0)), continues, task)
    return frames.movedim(newest.ndim, -2)


def frame_of(observation: Tensor, action_before: Tensor, continues: Tensor, task: TaskSpec) -> Tensor:
    if not task.history.actions:
        return observation
    action_before, continues = (sent(each, observation.device) for each in (action_before, continues))
    known = continues.reshape(*continues.shape, *[1] * len(task.team), 1).expand(*observation.shape[:-1], 1)
    return torch.cat([observation, action_before * known, known.to(observation.dtype)], -1)
