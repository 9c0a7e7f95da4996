"""Turning what a user passes to a policy into tensors, or saying what is wrong with it."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fql_trainer.errors import UserError


def checked(values: ArrayLike, name: str, shape: tuple[int, ...]) -> Tensor:
    """Finite float32 whose last axes have that `shape`."""
    one = ", ".join(map(str, shape))
    wanted = f"[{one}] or [batch, {one}]" if shape else "a number or [batch]"
    try:
        array = np.asarray(values, dtype=np.float32).copy()
    except (TypeError, ValueError) as error:
        raise UserError(f"The {name} are not an array of numbers. Pass {wanted}.") from error
    if array.shape[max(0, array.ndim - len(shape)) :] != shape:
        raise UserError(f"The {name} have shape {array.shape}. This policy takes {wanted}.")
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise UserError(f"The {name} hold NaN or infinity at index {where}. Pass finite numbers.")
    return torch.from_numpy(array)


def choices(values: ArrayLike, team: tuple[int, ...], count: int) -> Tensor:
    actions = checked(values, "actions", team)
    if (wrong := (actions != actions.round()) | (actions < 0) | (actions >= count)).any():
        raise UserError(f"The actions hold {actions[wrong][0]:g}. Pass whole numbers from 0 to {count - 1}.")
    return actions[..., None]


def same_rows(*vectors: Tensor) -> list[Tensor]:
    """All with the same rows, repeating any that is a single row."""
    try:
        rows = np.broadcast_shapes(*(vector.shape[:-1] for vector in vectors))
    except ValueError:
        shapes = " and ".join(str(tuple(vector.shape)) for vector in vectors)
        raise UserError(f"The inputs have shapes {shapes}. Pass the same number of rows in each.") from None
    return [vector.expand(*rows, -1) for vector in vectors]
