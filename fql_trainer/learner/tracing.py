"""Tracing an update to a flat graph of tensor operations, so that its Python costs nothing at run time."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.fx.traceback as fx_traceback
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from fql_trainer.errors import UserError

aten = torch.ops.aten
PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)


def writing(owner: str) -> AbstractContextManager[None]:
    """Marks the operations traced inside as the ones that change `owner`'s part of the state."""
    return fx_traceback.annotate({"writes": owner})


def written_by(node: Node) -> str | None:
    return node.meta.get("custom", {}).get("writes")


def trace(update: Callable[..., None], tensors: Sequence[Tensor]) -> GraphModule:
    """The operations by which `update` changes `tensors` in place. Tracing changes none, and drops unused work."""
    with fx_traceback.preserve_node_meta():
        graph = make_fx(update, tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors)
    views: dict[str, Node] = {}
    for node in graph.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise UserError(
                f"The loss or a network draws random numbers ({node.target}), so a run would not repeat from its "
                "seed. Declare them in the loss's `noise`, and leave dropout out."
            )
        if node.target is aten.detach.default:  # the gradient is already written out
            node.replace_all_uses_with(node.args[0])
        elif node.target is aten.ones_like.default:  # or each backward pass would seem to need every loss's value
            like = node.meta["val"]
            node.target, node.args = aten.ones.default, (list(like.shape),)
            node.kwargs = {"dtype": like.dtype, "device": like.device}
        elif getattr(node.target, "is_view", False):  # a network that is called ten times needs its views only once
            key = repr((node.target, node.args, node.kwargs, written_by(node)))
            node.replace_all_uses_with(views.setdefault(key, node))
    return _tidied(graph)


def use_bfloat16(graph: GraphModule) -> GraphModule:
    """Run the matrix products in bfloat16, and nothing else: weights, sums, targets and losses stay float32."""
    reduced = functools.cache(lambda operand: _cast(graph, operand, torch.bfloat16))
    for node in [node for node in graph.graph.nodes if node.target in PRODUCTS]:
        with graph.graph.inserting_before(node):
            node.args = tuple(map(reduced, node.args))
        with graph.graph.inserting_after(node):
            result = _cast(graph, node, torch.float32)
        node.replace_all_uses_with(result, delete_user_cb=lambda user, result=result: user is not result)
    return _tidied(graph)


def with_sigmoid_gelu(graph: GraphModule) -> GraphModule:
    """A copy with tanh-GELU written as the equal x·sigmoid(2u), which compiles to much faster code on a CPU."""
    return _SigmoidGELU(graph).transform()


class _SigmoidGELU(torch.fx.Transformer):
    LINEAR = 2 * math.sqrt(2 / math.pi)
    CUBIC = 0.044715 * LINEAR

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target not in (aten.gelu.default, aten.gelu_backward.default) or kwargs.get("approximate") != "tanh":
            return super().call_function(target, args, kwargs)
        x = args[-1]
        gate = torch.sigmoid(x * (self.LINEAR + self.CUBIC * (x * x)))
        if target is aten.gelu.default:
            return x * gate
        return args[0] * gate * (1 + x * (1 - gate) * (self.LINEAR + 3 * self.CUBIC * (x * x)))


def count_flops(graph: GraphModule) -> int:
    """Of the matrix products, which are nearly all of the arithmetic."""
    products = [node for node in graph.graph.nodes if node.target in PRODUCTS]
    return sum(2 * node.meta["val"].numel() * node.args[-1].meta["val"].shape[-2] for node in products)


def _cast(graph: GraphModule, node: Any, dtype: torch.dtype) -> Node:
    return graph.graph.call_function(aten._to_copy.default, (node,), {"dtype": dtype})


def _tidied(graph: GraphModule) -> GraphModule:
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph
