"""Random shifts of a batch's images, the augmentation of DrQ (arXiv 2004.13649)."""

from typing import NamedTuple

import torch
from torch import Tensor

from fql_trainer.specs import Image


class Shift(NamedTuple):
    """A batch is shifted with that `probability`. Each row then moves by up to `most` pixels along each axis."""

    most: int
    probability: float

    def draw(self, shape: tuple[int, ...], batch_axes: int, generator: torch.Generator, device: torch.device) -> Tensor:
        """[*shape, 2]. The first `batch_axes` axes count batches."""
        offsets = torch.randint(-self.most, self.most + 1, (*shape, 2), generator=generator, device=device)
        coins = torch.rand(shape[:batch_axes], generator=generator, device=device) < self.probability
        return offsets * coins.reshape(*coins.shape, *[1] * (offsets.ndim - batch_axes))


def shifted(pixels: Tensor, offsets: Tensor, image: Image) -> Tensor:
    """Equal to padding each frame with copies of its edge, and cropping it at the row's offset from the centre.

    >>> shifted(torch.tensor([[1, 2, 3], [1, 2, 3]]), torch.tensor([[0, 1], [0, -2]]), Image((1, 3, 1))).tolist()
    [[2, 3, 3], [1, 1, 1]]
    """
    height, width, channels = image.shape
    y, x = (
        (torch.arange(side, device=offsets.device) + offsets[..., axis, None]).clamp(0, side - 1)
        for axis, side in enumerate((height, width))
    )
    source = (y[..., :, None] * width + x[..., None, :]).flatten(-2)
    grid = pixels.unflatten(-1, (height * width, channels))
    return grid.gather(-2, source[..., None].expand(*source.shape, channels)).flatten(-2)
