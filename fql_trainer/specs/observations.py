"""The parts of an observation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from fql_trainer.specs.names import by_position, column_names, keys_of, pieces


@dataclass(frozen=True)
class Vector:
    """Real numbers. The name is a table's column or a dict's key, and a plain array has none."""

    size: int
    name: str | None = None
    #: Of the matrix that was flattened into it, if it was one.
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Category:
    """One of `count` values that have no order. It is stored as one number, and the networks see it one-hot.

    Args:
        count: How many values there are.
        labels: The text that stands for each value, if the data had text.
        start: The number of the first value.
        name: As for a `Vector`.
    """

    count: int
    labels: tuple[str, ...] = ()
    start: int = 0
    name: str | None = None

    @property
    def size(self) -> int:
        return 1


@dataclass(frozen=True)
class TimeColumn:
    """How a table wrote its times, so that new rows can be read in the same way."""

    #: One column, or a date and a time.
    names: tuple[str, ...]
    #: The format of its dates, or None if it held numbers.
    format: str | None = None
    #: For numbers: the seconds in one unit, and the Unix time of zero.
    unit: float = 1.0
    origin: float = 0.0


@dataclass(frozen=True)
class Clock:
    """The position in a period. It is stored as a share of the period, and the networks see its sine and cosine."""

    period: Literal["day", "week", "year"]
    source: TimeColumn
    name: str | None = None

    @property
    def size(self) -> int:
        return 1


ObservationPart = Vector | Category | Clock


@dataclass(frozen=True)
class Image:
    """A camera's frame, whose pixels run from 0 to 255.

    Args:
        shape: Its height, width and channels, as the camera gives it.
        name: As for a `Vector`.
        resized: The height and width to which it is brought, if those are others.
        features: How many numbers a frozen encoder makes of it, or 0 if the networks see its pixels.
    """

    shape: tuple[int, int, int]
    name: str | None = None
    resized: tuple[int, int] | None = None
    features: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """As a replay buffer and a policy's history hold it."""
        return (self.features,) if self.features else (*(self.resized or self.shape[:2]), self.shape[2])

    @property
    def stored_size(self) -> int:
        return math.prod(self.stored_shape)

    def __str__(self) -> str:
        return f"{self.name or 'frames'} of {' × '.join(map(str, self.shape))}"


def is_image(shape: Sequence[int], dtype: np.dtype | None) -> bool:
    """A matrix of anything but bytes is a table of numbers."""
    return len(shape) > 2 or (len(shape) == 2 and dtype == np.uint8)


def channels_last(frames: np.ndarray, axes: int) -> np.ndarray:
    """The last `axes` axes are one frame. Its channels are the axis beside a square, or else the shorter outer one.

    >>> [channels_last(np.zeros(shape), len(shape)).shape for shape in [(3, 8, 6), (8, 6), (7, 7, 20), (20, 7, 7)]]
    [(8, 6, 3), (8, 6, 1), (7, 7, 20), (7, 7, 20)]
    """
    if axes == 2:
        return frames[..., None]
    first, middle, last = frames.shape[-3:]
    return np.moveaxis(frames, -3, -1) if first != middle and (first < last or middle == last > 4) else frames


@dataclass(frozen=True)
class ObservationSpec:
    """One agent's observation: its parts, in the order in which they are joined.

    `size`, `keys` and `columns` are those of the `parts`. A simulator gives an observation as one vector, in which
    the pixels of the `images` follow them.

    Example:
        >>> spec = ObservationSpec.of(3, {"mode": 1, "goal": 2}, special={0: Category(4)})
        >>> spec.size, spec.columns, spec.for_networks().size
        (3, ['mode', 'goal[0]', 'goal[1]'], 6)
    """

    parts: tuple[ObservationPart, ...]
    #: What the data had before every part's name, such as `observation.`. None in an earlier release's policy.
    prefix: str | None = None
    #: Whether an empty value is replaced by the one before it.
    holds: bool = False
    #: Beside a fallback, a label that is not known is read as an invalid number, and not refused. It is never stored.
    is_tolerant: bool = field(default=False, repr=False)
    #: The log's decimal mark, if text such as 1,200 could be misread without it.
    decimal: str | None = None
    images: tuple[Image, ...] = ()
    #: By key, the unit that the log wrote behind its numbers.
    units: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(
        cls,
        size: int,
        keys: Mapping[str, int] | None = None,
        prefix: str | None = None,
        special: Mapping[int, ObservationPart] | None = None,
        holds: bool = False,
    ) -> Self:
        """`keys` gives the size of each named part, and `special` those that are no plain numbers, by position."""
        special = special or {}
        parts = (
            replace(special[span.start], name=name) if span.start in special else Vector(span.stop - span.start, name)
            for name, span in pieces(size, keys, special)
        )
        return cls(tuple(parts), prefix, holds)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def raw_size(self) -> int:
        return self.size + sum(image.size for image in self.images)

    @property
    def cameras(self) -> dict[str, Image]:
        """Each image under its key among an observation's tensors. Its name may be any text, which a key may not."""
        return {f"image_{n}" if len(self.images) > 1 else "image": image for n, image in enumerate(self.images)}

    @property
    def names(self) -> list[str]:
        """The `keys`, and then the images' names."""
        return [*self.keys, *(image.name for image in self.images if image.name)]

    @property
    def keys(self) -> dict[str, int]:
        return keys_of(self.parts)

    @property
    def columns(self) -> list[str]:
        return column_names(self.keys, self.size)

    @property
    def special(self) -> dict[int, ObservationPart]:
        return {at: part for at, part in by_position(self.parts).items() if not isinstance(part, Vector) or part.shape}

    @property
    def encoded(self) -> dict[int, Category | Clock]:
        """The parts that the networks see in another form, by position."""
        return {at: part for at, part in self.special.items() if not isinstance(part, Vector)}

    def for_networks(self) -> "ObservationSpec":
        """Of the `parts` alone."""
        parts = (
            part if isinstance(part, Vector) else Vector(part.count if isinstance(part, Category) else 2, part.name)
            for part in self.parts
        )
        return ObservationSpec(tuple(parts), self.prefix)
