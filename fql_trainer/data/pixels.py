"""Frames as the package holds them: bytes of shape [..., height, width, channels], perhaps resized."""

import numpy as np
import torch
from torch import Tensor

from fql_trainer.specs.observations import channels_last
from fql_trainer.support.errors import UserError


def as_bytes(frames: np.ndarray, axes: int, name: str, advice: str = "") -> np.ndarray:
    """The last `axes` axes are one frame, which may be grey or have its channels first."""
    if frames.dtype != np.uint8:
        if frames.dtype.kind not in "biuf" or not ((frames >= 0) & (frames <= 255) & (frames == frames // 1)).all():
            raise UserError(
                f"{name} is taken for an image, but its values are not all whole numbers from 0 to 255. Give frames as "
                f"uint8; if they run from 0 to 1, multiply them by 255.{advice}"
            )
        frames = frames.astype(np.uint8)
    return channels_last(frames, axes)


def resized(frames: Tensor, size: tuple[int, int] | None) -> Tensor:
    """Each new pixel is the rounded mean of the area that it covers. The frames are floats, from 0 to 255.

    Every sum is a whole number that float32 holds exactly. So the data, a policy and its export get the same pixels.

    >>> resized(torch.tensor([[0.0, 30, 90]])[..., None], (1, 2)).flatten().tolist()
    [10.0, 70.0]
    """
    for axis, new in zip((-3, -2), size or (), strict=False):
        if frames.shape[axis] != new:
            frames = averaged(frames, axis, new).round()
    return frames


def averaged(values: Tensor, axis: int, length: int) -> Tensor:
    """Brings that axis to a new length. Each new value is the mean of the stretch that it covers."""
    old = values.shape[axis]
    return (values.movedim(axis, -1) @ _overlaps(old, length, values.device) / old).movedim(-1, axis)


def _overlaps(old: int, new: int, device: torch.device) -> Tensor:
    """[old, new]: how much of each old cell of a line lies in each new one, where a new cell has the length `old`."""
    before, after = torch.arange(old, device=device)[:, None] * new, torch.arange(new, device=device) * old
    return (torch.minimum(before + new, after + old) - torch.maximum(before, after)).clamp(min=0).float()
