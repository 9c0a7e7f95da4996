"""Instructions that call torch: for convolutions, for a CPU's matrix units, and for what the kernels lack."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fql_trainer.learner.cpu.instructions import Instruction, Writer
from fql_trainer.learner.cpu.views import View
from fql_trainer.learner.tracing import aten

#: Threads divide the rows in blocks of at least this many. Torch may round otherwise for another size of block, so
#: these do not follow the number of threads.
FRAMES_IN_A_BLOCK, ROWS_IN_A_BLOCK = 32, 128
#: In CPU cycles.
COST_OF_A_CALL = 50_000


def call_torch(
    writer: Writer, operation: Any, outs: Sequence[View | None], args: Any, kwargs: Any, changed: list[View]
) -> None:
    """One call of `operation`, which has a result for each of `outs` and writes to the `changed` arguments."""
    views: list[View] = [*changed]
    _with_tensors((args, kwargs), views.append)
    results = [out for out in outs if out]

    def kernel(*tensors: Tensor) -> None:
        by_view = dict(zip(views, tensors[len(results) :], strict=True))
        own_args, own_kwargs = _with_tensors((args, kwargs), by_view.get)
        values = operation(*own_args, **own_kwargs)
        if results:
            values = [values] if isinstance(values, Tensor) else values
            _store(tensors, [value for out, value in zip(outs, values, strict=True) if out])

    operands = [view.with_axis(0) for view in (*results, *views)]
    writer.add(Instruction(kernel, operands, 1, 0, COST_OF_A_CALL, len(results) + len(changed)))


def _with_tensors(arguments: Any, tensor_for: Callable[[View], Any]) -> Any:
    if isinstance(arguments, View):
        return tensor_for(arguments)
    if isinstance(arguments, dict):
        return {name: _with_tensors(value, tensor_for) for name, value in arguments.items()}
    return [_with_tensors(x, tensor_for) for x in arguments] if isinstance(arguments, list | tuple) else arguments


def _store(outs: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for out, value in zip(outs, values, strict=False):
        out.copy_(value)


def _block_count(rows: int, fewest: int) -> int:
    """Blocks are of one size."""
    return max(count for count in range(1, max(1, rows // fewest) + 1) if rows % count == 0)


def _in_blocks(
    writer: Writer,
    function: Callable[..., Sequence[Tensor]],
    outs: Sequence[View],
    divided: Sequence[View],
    whole: Sequence[View],
    cost: float,
) -> None:
    """Calls `function` on a block of each of the `divided`, and on the `whole`. `outs` have an axis of blocks."""
    count = outs[0].shape[0]
    operands = [*outs, *(_blocks(view, count) for view in divided), *(view.with_axis(0, count) for view in whole)]

    def kernel(*tensors: Tensor) -> None:
        _store(tensors, function(*tensors[len(outs) :]))

    writer.add(Instruction(kernel, operands, 1, 0, cost + count * COST_OF_A_CALL, len(outs)))


def _blocks(view: View, count: int) -> View:
    return view.in_blocks(0, view.shape[0] // count)


def convolution(writer: Writer, dtype: torch.dtype, out: View, x: Any, weight: Any, bias: Any, *settings: Any) -> None:
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> list[Tensor]:
        return [aten.convolution(x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype), *settings)]

    count = _block_count(out.shape[0], FRAMES_IN_A_BLOCK)
    weights = [writer.view_of(each) for each in (weight, bias) if each is not None]
    cost = math.prod(out.shape) * math.prod(weight.shape[1:]) / 8
    _in_blocks(writer, forward, [_blocks(out, count)], [writer.view_of(x)], weights, cost)


def convolution_backward(
    writer: Writer, dtype: torch.dtype, outs: list[Any], g: Any, x: Any, weight: Any, *settings: Any
) -> None:
    """Each block gives its own gradients for the weight and the bias, which are then added up."""
    wanted = settings[-1]

    def backward(*tensors: Tensor) -> list[Tensor]:
        gradients = aten.convolution_backward(*(tensor.to(dtype) for tensor in tensors), *settings)
        return [gradient for gradient, is_wanted in zip(gradients, wanted, strict=True) if is_wanted]

    count = _block_count(x.shape[0], FRAMES_IN_A_BLOCK)
    parts = {
        out: View.dense([count, *out.shape]) for out, is_wanted in zip(outs[1:], wanted[1:], strict=True) if is_wanted
    }
    results = [_blocks(outs[0], count), *parts.values()] if wanted[0] else [*parts.values()]
    cost = math.prod(g.shape) * math.prod(weight.shape[1:]) / 4
    _in_blocks(writer, backward, results, [writer.view_of(g), writer.view_of(x)], [writer.view_of(weight)], cost)
    for out, part in parts.items():
        writer.compute(out.with_axis(0), writer.reduce("sum", part, [0]))


def pooling(writer: Writer, operation: Any, outs: list[View], *args: Any) -> None:
    """Max-pooling, forwards or backwards. Every tensor has an axis of frames."""
    places = [place for place, arg in enumerate(args) if isinstance(arg, View)]

    def pool(*tensors: Tensor) -> Sequence[Tensor]:
        by_place = dict(zip(places, tensors, strict=True))
        values = operation(*(by_place.get(place, arg) for place, arg in enumerate(args)))
        return [values] if isinstance(values, Tensor) else values

    count, divided = _block_count(outs[0].shape[0], FRAMES_IN_A_BLOCK), [args[place] for place in places]
    _in_blocks(writer, pool, [_blocks(out, count) for out in outs], divided, [], 4 * math.prod(divided[0].shape))


def product_on_matrix_units(writer: Writer, out: View, left: View, right: View) -> None:
    """In bfloat16. Intel's AMX is several times faster than its vector instructions, and torch's oneDNN uses it."""
    right = writer.once(_in_bfloat16, right, writer)
    count = _block_count(out.shape[-2], ROWS_IN_A_BLOCK)

    def multiply(left: Tensor, right: Tensor) -> list[Tensor]:
        return [(left.movedim(0, -2).bfloat16() @ right).movedim(-2, 0)]

    cost = math.prod(out.shape) * left.shape[-1] / 48
    _in_blocks(writer, multiply, [_blocks(out.moved(-2, 0), count)], [left.moved(-2, 0)], [right], cost)


def _in_bfloat16(x: View, writer: Writer) -> View:
    out = x.dense_like(torch.bfloat16)
    call_torch(writer, Tensor.copy_, [], (out, x), {}, changed=[out])
    return out
