"""Instructions, which each call one kernel on some views, and the writer that fits operations to those kernels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fql_trainer.learner.cpu.library import Library
from fql_trainer.learner.cpu.views import Buffer, View

#: As in `kernels/`.
MOST_AXES, TYPES = 6, (torch.float32, torch.int64, torch.bool, torch.uint8)
#: A kernel's name and its operands, as in ("add", x, ("mul", y, 2)). A single operand is an expression too.
Expression = Any
#: A product reads a matrix where it lies if its rows are at most this many floats apart. Rows that are further apart
#: compete for the same lines of the cache.
NEAR = 128
#: With no more rows than this, a product does not repay copying its right matrix.
FEW_ROWS = 16


class NoKernel(Exception):
    """The kernels cannot compute this operation, or not on such operands."""


@dataclass(eq=False)
class Instruction:
    """A kernel, applied along the `free` leading axes that all its operands have. These may be divided among threads.

    Attributes:
        kernel: The name of a C kernel, or a function of tensors.
        operands: The first `results` of them are written.
        axes: How many of the last axes a C kernel loops over by itself.
        cost: Roughly, in CPU cycles. It decides only how the work is divided, and never changes a result.
    """

    kernel: str | Callable[..., None]
    operands: list[View]
    free: int
    axes: int
    cost: float
    results: int = 1

    @property
    def is_product(self) -> bool:
        return self.axes == 3


class Writer:
    """Collects the instructions of one graph."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.instructions: list[Instruction] = []
        self._numbers: dict[tuple[str, torch.dtype], View] = {}
        self._made: dict[tuple[Any, ...], View] = {}

    def add(self, instruction: Instruction) -> None:
        results = instruction.operands[: instruction.results]
        if instruction.axes and sum(size > 1 for size in results[0].shape) > MOST_AXES - 1:
            raise NoKernel
        if any(0 not in view.shape for view in results):
            self.instructions.append(instruction)
            for view in results:
                view.buffer.version += 1

    def rewind(self, count: int) -> None:
        """Forgets all but the first instructions."""
        del self.instructions[count:]
        self._made.clear()

    def once(self, make: Callable[..., View], view: View, *options: Any) -> View:
        """`make(view, *options)`, or its earlier result if `view` has not changed since."""
        key = make, view, view.buffer.version, options
        if key not in self._made:
            self._made[key] = make(view, *options)
        return self._made[key]

    def view_of(self, value: View | Tensor | float, dtype: torch.dtype | None = None) -> View:
        """A constant is converted to `dtype` now, which saves doing so at each step."""
        if isinstance(value, View):
            return value
        if isinstance(value, Tensor):
            value = value.to(dtype or value.dtype)
            return View.like(value, Buffer(address=value.data_ptr(), owner=value))
        key = repr(value), dtype or torch.float32
        if key not in self._numbers:
            self._numbers[key] = self.view_of(torch.tensor(value, dtype=key[1]))
        return self._numbers[key]

    def compute(self, out: View, expression: Expression) -> View:
        """Computes an elementwise expression into `out`. Its operands are broadcast."""
        name, *operands = expression if type(expression) is tuple else ("convert", expression)
        dtype = torch.float32 if _has_floats(out) or _has_floats(expression) else torch.int64
        views = [
            self.compute(View.dense(out.shape, dtype), x) if type(x) is tuple else self.view_of(x, dtype)
            for x in operands
        ]
        views = [out, *(view.expanded(out.shape) for view in views)]
        kernel = f"{'float' if dtype.is_floating_point else 'integer'}_{name}"
        if not self.library.has(kernel) or any(view.dtype not in TYPES for view in views):
            raise NoKernel
        if out.dtype == torch.uint8:  # the kernels only read bytes, which are a camera's pixels
            raise NoKernel
        is_copy = name == "convert" and all(map(_has_floats, views))
        self._elementwise("copy" if is_copy else kernel, views)
        return out

    def _elementwise(self, kernel: str, views: list[View]) -> None:
        """The result is written in the order of its memory."""
        out, first = views[:2]
        axes = sorted((axis for axis, size in enumerate(out.shape) if size != 1), key=lambda axis: -out.strides[axis])
        if kernel == "copy":  # it transposes quickly only between its own two axes
            axes[:-1] = sorted(axes[:-1], key=lambda axis: first.strides[axis] == 1)
        self.add(Instruction(kernel, [view.permuted(axes) for view in views], len(axes), 2, math.prod(out.shape) / 2))

    def floats(self, value: Expression, shape: Sequence[int] = (), dense_rows: bool = False) -> View:
        """`value` as float32, copied if need be. An expression needs its `shape`."""
        if type(value) is tuple:
            return self.compute(View.dense(shape), value)
        view = self.view_of(value, torch.float32)
        if view.dtype == torch.float32 and not (dense_rows and view.strides[-1] != 1):
            return view
        return self.compute(View.dense(view.shape), view)

    def reduce(self, kernel: str, x: View, axes: Sequence[int], out: View | None = None) -> View:
        """The float32 `x`, combined along `axes`. The result keeps them, with the size 1."""
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        out = out or View.dense(shape)
        axes = sorted((axis for axis in axes if x.shape[axis] != 1), key=lambda axis: x.strides[axis])
        if 0 in x.shape:
            raise NoKernel
        if not axes:
            return self.compute(out, x)
        if len(axes) > 1:
            return self.reduce(kernel, self.reduce(kernel, x, axes[-1:]), axes[:-1], out)
        kept = sorted((axis for axis, size in enumerate(shape) if size != 1), key=lambda axis: -x.strides[axis])
        operands = [view.permuted([*kept, *axes]) for view in (out.expanded(x.shape), x)]
        self.add(Instruction(kernel, operands, len(kept), 2, math.prod(x.shape) / 2))
        return out

    def by_rows(self, kernel: str, operands: Sequence[View], results: int) -> None:
        """For a kernel that takes whole rows, which lie densely along the last axis."""
        shape = operands[0].shape
        views = [view.expanded(shape) for view in operands]
        self.add(Instruction(kernel, views, len(shape) - 1, 2, math.prod(shape), results))

    def multiply(self, out: View, left: View, right: View, bfloat16: bool = False) -> View:
        """The matrix product over the last two axes. `out` has dense rows."""
        *batch, rows, columns = out.shape
        depth, kernel = left.shape[-1], "product"
        if depth == 0 or any(view.dtype != torch.float32 for view in (out, left, right)):
            raise NoKernel
        if bfloat16 and depth % 2 == 0:
            left, right = self.once(self._paired, left, -1), self.once(self._paired, right, -2)
            depth, kernel = depth // 2, "product_of_pairs"
        if left.strides[-1] > NEAR:
            left = self.once(self._dense, left)
        readable = right.strides[-1] == 1 and columns % self.library.lanes == 0
        if not (readable and (right.strides[-2] <= NEAR or rows <= FEW_ROWS)):
            right = self.once(self._in_panels, right)
        operands = [out.with_axis(-1), left.with_axis(-2), right.moved(-1, -2).with_axis(-3)]
        shape = (*batch, rows, columns, depth)
        self.add(
            Instruction(kernel, [view.expanded(shape) for view in operands], len(batch) + 1, 3, math.prod(shape) / 12)
        )
        return out

    def _dense(self, x: View) -> View:
        return self.compute(View.dense(x.shape), x)

    def _in_panels(self, x: View) -> View:
        """A copy of the matrix that holds one panel of columns after another. Its strides are as `products.c` says."""
        *batch, depth, columns = x.shape
        width = self.library.panel_width
        full, rest = divmod(columns, width)
        panels = View.dense([*batch, full + bool(rest), depth, width]).moved(-3, -2)
        self.compute(panels.sliced(-2, 0, full), x.in_blocks(-1, width))
        self.compute(panels.sliced(-2, full, 1).sliced(-1, 0, rest), x.sliced(-1, full * width, rest).with_axis(-2))
        return panels._replace(shape=x.shape, strides=(*panels.strides[:-2], depth))

    def _paired(self, x: View, axis: int) -> View:
        """`x` in bfloat16, with each two neighbours along `axis` in the place of one float."""
        even, odd = (x.sliced(axis, first, x.shape[axis] // 2, 2) for first in (0, 1))
        out = x._replace(shape=even.shape).dense_like()
        self._elementwise("pair", [out, even, odd])
        return out


def _has_floats(expression: Expression) -> bool:
    if type(expression) is tuple:
        return any(map(_has_floats, expression[1:]))
    return (
        expression.dtype.is_floating_point if isinstance(expression, View | Tensor) else isinstance(expression, float)
    )
