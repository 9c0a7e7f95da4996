"""The frames that a replay buffer's rows refer to by number, with one tensor for each camera."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from fql_trainer.replay.rows import picked, sent
from fql_trainer.specs import ObservationSpec


class Frames:
    """Each tensor is [frames, stored size]. It holds bytes, or a frozen encoder's features.

    If they lie on the host, `device` is the GPU that reads them.
    """

    def __init__(
        self, cameras: Sequence[Tensor] = (), count: int | None = None, device: torch.device | None = None
    ) -> None:
        self._cameras, self._device = list(cameras), device
        self.count = max(map(len, cameras), default=0) if count is None else count

    @classmethod
    def with_room(cls, spec: ObservationSpec, capacity: int, device: torch.device) -> Self:
        kinds = [(own.stored_size, torch.float32 if own.features else torch.uint8) for own in spec.images]
        return cls([torch.empty(capacity, size, dtype=dtype, device=device) for size, dtype in kinds], count=0)

    @property
    def cameras(self) -> list[Tensor]:
        return [own[: self.count] for own in self._cameras]

    def joined(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        """The observations that consist of those `vectors`, and then the frames of those `numbers`."""
        device = self._device or vectors.device
        # Bytes become floats only on the device, so a quarter as much is sent there.
        return torch.cat(
            [sent(part, device) for part in (vectors, *(picked(own, numbers) for own in self._cameras))], -1
        )

    def extend(self, cameras: Sequence[Tensor]) -> None:
        before, self.count = self.count, self.count + max(map(len, cameras), default=0)
        for number, (own, new) in enumerate(zip(self._cameras, cameras, strict=True)):
            if self.count > len(own):
                self._cameras[number] = own = torch.cat([own, own.new_empty(len(new) + len(own) // 8, own.shape[1])])
            own[before : self.count] = new
