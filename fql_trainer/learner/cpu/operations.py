"""Torch's operations in terms of the kernels. Each is listed under its name in ATen, and takes ATen's arguments.

An operation that is missing here is decomposed into others if torch knows how, and is otherwise left to torch.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fql_trainer.learner.cpu.instructions import Expression, NoKernel, Writer
from fql_trainer.learner.cpu.views import View

#: `cumsum` takes an instruction for each element along its axis.
LONGEST_CUMSUM = 64


def _require(condition: bool) -> None:
    if not condition:
        raise NoKernel


def _only_if(condition: bool, expression: Expression) -> Expression:
    _require(condition)
    return expression


def _is(value: Any, number: float) -> bool:
    return isinstance(value, int | float) and value == number


def _is_bool(*values: Any) -> bool:
    return all(isinstance(x, bool) or getattr(x, "dtype", None) == torch.bool for x in values)


def _truth(x: Any) -> Expression:
    return x if _is_bool(x) else ("ne", x, 0)


def _times(x: Any, y: Any) -> Expression:
    return x if _is(y, 1) else ("mul", x, y)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Expression:
    x = x if min is None else ("maximum", x, min)
    return x if max is None else ("minimum", x, max)


def _power(x: Any, y: Any) -> Expression:
    simple = {1: x, 2: ("mul", x, x), 3: ("mul", ("mul", x, x), x), 0.5: ("sqrt", x), -1: ("div", 1.0, x)}
    return simple.get(y, ("pow", x, y)) if isinstance(y, int | float) else ("pow", x, y)


def _div(x: Any, y: Any, rounding_mode: str | None = None) -> Expression:
    return _only_if(rounding_mode is None, x if _is(y, 1) else ("div", x, y))


def _kernel(name: str) -> Callable[..., Expression]:
    return lambda *operands: (name, *operands)


SAME_NAME = "abs cos eq erf exp expm1 floor le lerp log log1p lt maximum minimum ne relu sigmoid silu silu_backward sin"
SAME_NAME += " sqrt tanh threshold_backward where"

#: From an operation's arguments to its expression. These serve its in-place and its `_foreach` forms too.
ELEMENTWISE: dict[str, Callable[..., Expression]] = {
    **{name: _kernel(name) for name in SAME_NAME.split()},
    **dict.fromkeys(["clone", "_to_copy", "lift_fresh_copy"], lambda x, **layout: x),
    **dict.fromkeys(["copy", "fill"], lambda x, source, non_blocking=False: source),
    "zero": lambda x: 0,
    "add": lambda x, y, alpha=1: ("add", x, _times(y, alpha)),
    "sub": lambda x, y, alpha=1: ("sub", x, _times(y, alpha)),
    "rsub": lambda x, y, alpha=1: ("sub", y, _times(x, alpha)),
    "mul": _times,
    "div": _div,
    "floor_divide": lambda x, y: _only_if(isinstance(y, int) and y > 0, ("floor_divide", x, y)),
    "neg": lambda x: ("mul", x, -1),
    "reciprocal": lambda x: ("div", 1.0, x),
    "rsqrt": lambda x: ("div", 1.0, ("sqrt", x)),
    "pow": _power,
    "round": lambda x, decimals=0: _only_if(decimals == 0, ("round", x)),
    "addcmul": lambda x, y, z, value=1: ("addcmul", x, y, z, value),
    "addcdiv": lambda x, y, z, value=1: ("addcdiv", x, y, z, value),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    **dict.fromkeys(["sgn", "sign"], lambda x: ("sub", ("lt", 0, x), ("lt", x, 0))),
    "gt": lambda x, y: ("lt", y, x),
    "ge": lambda x, y: ("le", y, x),
    "isnan": lambda x: ("ne", x, x),
    "masked_fill": lambda x, mask, value: ("where", mask, value, x),
    "logical_and": lambda x, y: ("minimum", _truth(x), _truth(y)),
    "logical_or": lambda x, y: ("maximum", _truth(x), _truth(y)),
    "logical_not": lambda x: ("eq", x, 0),
    "bitwise_and": lambda x, y: _only_if(_is_bool(x, y), ("minimum", x, y)),
    "bitwise_or": lambda x, y: _only_if(_is_bool(x, y), ("maximum", x, y)),
    "bitwise_not": lambda x: _only_if(_is_bool(x), ("eq", x, 0)),
    "gelu": lambda x, approximate="none": _only_if(approximate == "tanh", ("gelu", x)),
    "gelu_backward": lambda g, x, approximate="none": _only_if(approximate == "tanh", ("gelu_backward", g, x)),
    "sigmoid_backward": lambda g, y: ("mul", ("mul", g, ("sub", 1, y)), y),
    "tanh_backward": lambda g, y: ("mul", g, ("addcmul", 1, y, y, -1)),
}

#: The others. Each takes the writer and the view of its result before its arguments.
OTHERS: dict[str, Callable[..., Any]] = {}


def _operation(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OTHERS.update(dict.fromkeys(names, function))
        return function

    return register


@_operation("cat")
def _cat(writer: Writer, out: View, parts: Sequence[Any], dim: int = 0) -> None:
    start = 0
    for part in parts:
        if 0 not in part.shape:
            writer.compute(out.sliced(dim, start, part.shape[dim]), part)
            start += part.shape[dim]


@_operation("stack")
def _stack(writer: Writer, out: View, parts: Sequence[Any], dim: int = 0) -> None:
    _cat(writer, out, [writer.view_of(part).with_axis(dim) for part in parts], dim)


@_operation("slice_backward")
def _slice_backward(writer: Writer, out: View, g: Any, sizes: Any, dim: int, start: int, end: int, step: int) -> None:
    writer.compute(out, 0)
    writer.compute(out.sliced(dim, slice(start, end).indices(sizes[dim])[0], g.shape[dim], step), g)


@_operation("select_backward")
def _select_backward(writer: Writer, out: View, g: Any, sizes: Any, dim: int, index: int) -> None:
    _slice_backward(writer, out, writer.view_of(g).with_axis(dim), sizes, dim, index, sizes[dim], 1)


@_operation("roll")
def _roll(writer: Writer, out: View, x: View, shifts: Sequence[int], dims: Sequence[int] = ()) -> None:
    _require(len(dims) == 1)
    (shift,), (dim,) = shifts, dims
    moved = shift % max(1, size := x.shape[dim])
    _cat(writer, out, [x.sliced(dim, size - moved, moved), x.sliced(dim, 0, size - moved)], dim)


@_operation("cumsum")
def _cumsum(writer: Writer, out: View, x: View, dim: int, dtype: Any = None) -> None:
    _require(bool(x.shape) and x.shape[dim] <= LONGEST_CUMSUM and x.dtype in (out.dtype, torch.bool))
    for index in range(x.shape[dim]):
        before = out.sliced(dim, index - 1, 1) if index else 0
        writer.compute(out.sliced(dim, index, 1), ("add", before, x.sliced(dim, index, 1)))


def _axes(x: View, dim: int | Sequence[int] | None) -> list[int]:
    """No `dim` means all."""
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(axis % len(x.shape) for axis in dims) if x.shape else []


def _keeping(out: View, x: View, axes: Sequence[int]) -> View:
    """The result of a reduction of `x`, as it is with `keepdim`."""
    return out if len(out.shape) == len(x.shape) else functools.reduce(View.with_axis, axes, out)


def _reduce(
    kernel: str, writer: Writer, out: View, x: View, dim: Any = None, keepdim: bool = False, **kind: Any
) -> None:
    _require(x.dtype == torch.bool or x.dtype == out.dtype == torch.float32)
    axes = _axes(x, dim)
    if out.dtype == torch.float32:
        writer.reduce(kernel, writer.floats(x), axes, _keeping(out, x, axes))
    else:
        writer.compute(_keeping(out, x, axes), writer.reduce(kernel, writer.floats(x), axes))


OTHERS |= {name: functools.partial(_reduce, name) for name in ("sum", "amax", "amin")}


def _logical(kernel: str, writer: Writer, out: View, x: View, dim: Any = None, keepdim: bool = False) -> None:
    _require(_is_bool(x) and dim != [])
    _reduce(kernel, writer, out, x, dim)


OTHERS |= {"any": functools.partial(_logical, "amax"), "all": functools.partial(_logical, "amin")}


@_operation("mean")
def _mean(writer: Writer, out: View, x: View, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> None:
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes)
    writer.compute(_keeping(out, x, axes), ("div", writer.reduce("sum", writer.floats(x), axes), count))


@_operation("var")
def _var(writer: Writer, out: View, x: View, dim: Any = None, *, correction: Any = 1, keepdim: bool = False) -> None:
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes)
    _mean(writer, mean := View.dense(_keeping(out, x, axes).shape), x, axes)
    centred = writer.floats(("sub", x, mean), x.shape)
    squares = writer.reduce("sum", writer.floats(("mul", centred, centred), x.shape), axes)
    writer.compute(_keeping(out, x, axes), ("div", squares, max(0, count - (1 if correction is None else correction))))


def _position(kernel: str, writer: Writer, out: View, x: View, dim: int | None = None, keepdim: bool = False) -> None:
    """Of the first extreme. As in torch, NaN counts as one."""
    _require(dim is not None and bool(x.shape) and x.dtype == torch.float32)
    (axis,) = _axes(x, dim)
    found = ("maximum", ("eq", x, writer.reduce(kernel, x, [axis])), ("ne", x, x))
    places = torch.arange(size := x.shape[axis]).view(-1, *[1] * (len(x.shape) - axis - 1))
    first = writer.reduce("amin", writer.floats(("where", found, places, size), x.shape), [axis])
    writer.compute(_keeping(out, x, [axis]), first)


OTHERS |= {"argmax": functools.partial(_position, "amax"), "argmin": functools.partial(_position, "amin")}


@_operation("native_layer_norm")
def _layer_norm(writer: Writer, outs: list[View], x: View, shape: Any, weight: Any, bias: Any, eps: float) -> None:
    _require(len(shape) == 1 and x.dtype == torch.float32)
    (out, *statistics), x = outs, writer.floats(x, dense_rows=True)
    plain = weight is None and bias is None and out.strides[-1] == 1
    normalised = out if plain else View.dense(out.shape)
    writer.by_rows("layer_norm", [normalised, *statistics, x, writer.view_of(eps)], results=3)
    if not plain:
        writer.compute(out, ("addcmul", 0 if bias is None else bias, normalised, 1 if weight is None else weight, 1))


@_operation("native_layer_norm_backward")
def _layer_norm_backward(
    writer: Writer, outs: list[View], g: Any, x: View, shape: Any, mean: View, scale: View, weight: Any, *rest: Any
) -> None:
    _require(len(shape) == 1 and weight is None and list(rest[-1]) == [True, False, False])
    _require(x.dtype == torch.float32 and outs[0].strides[-1] == 1)
    g, x = (writer.floats(each, dense_rows=True) for each in (g, x))
    writer.by_rows("layer_norm_backward", [outs[0], g, x, mean, scale], results=1)
