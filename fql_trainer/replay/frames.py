"""The frames that a replay buffer's rows refer to by number, with one tensor for each camera."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fql_trainer.replay.rows import picked, shared
from fql_trainer.specs import ObservationSpec


class Frames:
    """Each tensor is [frames, stored size], under its camera's key. It holds bytes, or a frozen encoder's features."""

    def __init__(self, cameras: dict[str, Tensor], count: int) -> None:
        self._cameras, self.count = cameras, count

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray], spec: ObservationSpec) -> Self:
        cameras = {key: shared(array).flatten(1) for key, array in zip(spec.cameras, arrays, strict=True)}
        return cls(cameras, max(map(len, arrays), default=0))

    @classmethod
    def with_room(cls, spec: ObservationSpec, capacity: int, device: torch.device) -> Self:
        cameras = {}
        for key, image in spec.cameras.items():
            dtype = torch.float32 if image.features else torch.uint8
            cameras[key] = torch.empty(capacity, image.stored_size, dtype=dtype, device=device)
        return cls(cameras, count=0)

    @property
    def cameras(self) -> dict[str, Tensor]:
        return {key: frames[: self.count] for key, frames in self._cameras.items()}

    @property
    def nbytes(self) -> int:
        return sum(frames.nbytes for frames in self.cameras.values())

    def to(self, device: torch.device) -> Self:
        return type(self)({key: frames.to(device) for key, frames in self._cameras.items()}, self.count)

    def at(self, numbers: Tensor) -> dict[str, Tensor]:
        return {key: picked(frames, numbers) for key, frames in self._cameras.items()}

    def extend(self, cameras: dict[str, Tensor]) -> None:
        before, self.count = self.count, self.count + max(map(len, cameras.values()), default=0)
        for key, new in cameras.items():
            frames = self._cameras[key]
            if self.count > len(frames):
                frames = torch.cat([frames, frames.new_empty(len(new) + len(frames) // 8, frames.shape[1])])
            frames[before : self.count] = new
            self._cameras[key] = frames
