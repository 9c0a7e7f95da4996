"""Drawing batches. Random numbers are drawn for many steps at once, and rows are gathered for as many as fit."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from tensordict import NestedKey, TensorDict
from torch import Tensor

from fql_trainer.replay.shifts import Shift, shifted
from fql_trainer.replay.weights import Weights
from fql_trainer.replay.windows import BatchSpec
from fql_trainer.specs import TaskSpec
from fql_trainer.support.device import free_memory

#: In bytes, for the batches that a stack has gathered ahead. A GPU takes a share of its free memory, if that is more.
BUDGET, SHARE_OF_A_GPU = 128e6, 1 / 16
#: Gathering one source's batches takes several times their size for a moment, so no source gets more than this share.
SHARE_OF_ONE_SOURCE = 1 / 4
#: For each step of an n-step window: its row number and flags while it is gathered, and its reward.
BYTES_IN_A_WINDOW = 40

Tensors = dict[NestedKey, Tensor]


class Source(Protocol):
    """What batches are drawn from. `spec` is the task as the networks see it."""

    spec: TaskSpec
    device: torch.device
    #: Whether transitions are added while it is sampled.
    grows: bool
    #: Of the datasets in it, if they are not drawn by their sizes.
    weights: Weights | None

    def __len__(self) -> int: ...

    def read(self, numbers: Tensor, spec: BatchSpec) -> TensorDict: ...


@runtime_checkable
class OnDisk(Protocol):
    """A source that may have to wait for a disk, and can be told what will be read next."""

    on_disk: bool

    def fetch_ahead(self, numbers: Tensor, spec: BatchSpec) -> None: ...


class Draw(NamedTuple):
    """All that is random about some batches: their transitions' numbers, their noise, and any shifts of images."""

    numbers: Tensor
    noise: Tensors
    shifts: Tensor | None = None

    def part(self, start: int, length: int) -> "Draw":
        span = slice(start, start + length)
        shifts = None if self.shifts is None else self.shifts[span]
        return Draw(self.numbers[span], {key: value[span] for key, value in self.noise.items()}, shifts)


class Sampler:
    """Samples with replacement, uniformly within each dataset. A draw depends only on its seed and its shape,
    and on the source's length and weights.

    Args:
        like: A source with the same spec as all that will be sampled.
        spec: What a row of a batch holds.
        keys: The entries that a batch keeps, where the source has them.
        action_key: The one among them that holds the action.
        noise: For each further entry, a function from the actions and a generator to its random values.
        noise_reads_actions: Whether those functions need more of the actions than their shape and type.
        shift: How images are shifted at random, if they are.
    """

    def __init__(
        self,
        like: Source,
        spec: BatchSpec,
        keys: Sequence[NestedKey],
        action_key: NestedKey,
        noise: Mapping[NestedKey, Callable[[Tensor, torch.Generator], Tensor]],
        noise_reads_actions: bool = False,
        shift: Shift | None = None,
    ) -> None:
        self.spec, self._keys, self._action_key, self._noise = spec, keys, action_key, noise
        self._noise_reads_actions, self._shift = noise_reads_actions, shift
        first = torch.zeros(1, *spec.sequence_shape, dtype=torch.long, device=like.device)
        self._action = like.read(first, spec)[action_key][0]
        self._row_bytes = sum(value.nbytes for value in self.sample(like, 1, seed=0).values())
        self._row_bytes += BYTES_IN_A_WINDOW * first.numel() * like.spec.agents * (spec.window - 1)

    def bytes_of_all(self, source: Source) -> int:
        """What all its transitions would take, if each were gathered once."""
        return len(source) * self._row_bytes // math.prod(self.spec.sequence_shape)

    def steps_that_fit(self, batch_size: int, sources: Sequence[Source]) -> int:
        """For how many steps the batches of all `sources` may be gathered at once."""
        device = sources[0].device
        budget = max(BUDGET, SHARE_OF_A_GPU * free_memory(device)) if device.type == "cuda" else BUDGET
        return max(1, int(budget * min(1 / len(sources), SHARE_OF_ONE_SOURCE) // (batch_size * self._row_bytes)))

    def draw(self, source: Source, shape: tuple[int, ...], seed: int) -> Draw:
        generator = torch.Generator(source.device).manual_seed(seed)
        numbers = torch.randint(len(source), shape, generator=generator, device=source.device)
        if source.weights:
            numbers = source.weights.redrawn(numbers, generator)
        for length in self.spec.sequence_shape:  # a sequence runs on into the next episode, so nothing is padded
            numbers = (numbers[..., None] + torch.arange(length, device=source.device)) % len(source)
        actions = self._action.expand(*shape, *self._action.shape)
        if self._noise_reads_actions:
            parts = numbers.reshape(-1, *numbers.shape[len(shape) - 1 :])
            actions = torch.stack([source.read(part, self.spec)[self._action_key] for part in parts]).view_as(actions)
        noise = {key: sample(actions, generator) for key, sample in self._noise.items()}
        if self._shift is None:
            return Draw(numbers, noise)
        shifts = self._shift.draw(
            (*shape, *[1] * len(self.spec.sequence_shape)), len(shape) - 1, generator, source.device
        )
        return Draw(numbers, noise, shifts.expand(*numbers.shape, 2))

    def gather(self, source: Source, draw: Draw) -> Tensors:
        batch = dict(source.read(draw.numbers, self.spec).select(*self._keys, strict=False).items(True, True))
        if draw.shifts is not None:  # an observation and the next one move alike
            for name, image in source.spec.observation.cameras.items():
                for key in batch.keys() & {("observation", name), ("next", "observation", name)}:
                    batch[key] = shifted(batch[key], draw.shifts, image)
        return batch | draw.noise

    def sample(self, source: Source, batch_size: int, seed: int) -> Tensors:
        """A single batch."""
        return self.gather(source, self.draw(source, (batch_size,), seed))
