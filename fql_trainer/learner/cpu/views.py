"""Tensors that have no memory yet: which buffer each lies in, and how."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor


@dataclass(eq=False)
class Buffer:
    """An input of the graph, the memory of a tensor that already exists, or else room for an intermediate result."""

    bytes: int = 0
    #: The input's position.
    input: int | None = None
    #: Of an existing tensor. `owner` keeps that memory alive.
    address: int | None = None
    owner: Tensor | None = None
    #: How many instructions have written to it so far.
    version: int = 0


class View(NamedTuple):
    """As in torch, the strides and the offset count elements."""

    buffer: Buffer
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def like(cls, example: Tensor, buffer: Buffer | None = None) -> Self:
        """With the example's layout, from the start of `buffer` or of a new one."""
        shape, strides = tuple(example.shape), example.stride()
        return cls(buffer or Buffer(extent(shape, strides) * example.itemsize), example.dtype, shape, strides)

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Self:
        """In a new buffer, row by row."""
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(Buffer(math.prod(shape) * dtype.itemsize), dtype, tuple(shape), strides)

    def dense_like(self, dtype: torch.dtype = torch.float32) -> Self:
        """A matrix of this shape in a new buffer. A transposed one stays so."""
        if self.strides[-2] < self.strides[-1]:
            return self.dense(self.moved(-1, -2).shape, dtype).moved(-1, -2)
        return self.dense(self.shape, dtype)

    def expanded(self, shape: Sequence[int]) -> Self:
        """Broadcast to `shape`."""
        strides = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=tuple(shape), strides=(0,) * (len(shape) - len(strides)) + strides)

    def sliced(self, axis: int, start: int, length: int, step: int = 1) -> Self:
        shape, strides = [*self.shape], [*self.strides]
        shape[axis], strides[axis] = length, strides[axis] * step
        return self._replace(shape=(*shape,), strides=(*strides,), offset=self.offset + start * self.strides[axis])

    def permuted(self, axes: Sequence[int]) -> Self:
        """The axes that are left out must have the size 1."""
        return self._replace(shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def moved(self, axis: int, to: int) -> Self:
        axes = list(range(len(self.shape)))
        axes.insert(to % len(self.shape), axes.pop(axis))
        return self.permuted(axes)

    def with_axis(self, axis: int, size: int = 1) -> Self:
        """With a new axis, along which it repeats."""
        shape, strides = [*self.shape], [*self.strides]
        shape.insert(at := axis % (len(shape) + 1), size)
        strides.insert(at, 0)
        return self._replace(shape=(*shape,), strides=(*strides,))

    def in_blocks(self, axis: int, length: int) -> Self:
        """That axis as two: the blocks, and the places in a block. What is left over is dropped."""
        shape, strides, axis = [*self.shape], [*self.strides], axis % len(self.shape)
        shape[axis : axis + 1] = shape[axis] // length, length
        strides[axis : axis + 1] = strides[axis] * length, strides[axis]
        return self._replace(shape=(*shape,), strides=(*strides,))


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first of such a view to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
