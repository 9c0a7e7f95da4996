"""Tracing an update to a flat graph of tensor operations, so that its Python costs nothing at run time."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.nn.attention import SDPBackend, sdpa_kernel

from fql_trainer.support.errors import UserError, first_line
from fql_trainer.support.torch_internals import (
    CAST,
    UNSAFE_VIEW,
    annotate,
    changed_arguments,
    changes_its_input,
    needs_values,
    trace_shapes,
)

aten = torch.ops.aten
PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)
CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)


def writing(owner: str) -> AbstractContextManager[None]:
    """Marks the operations traced inside as the ones that change `owner`'s part of the state."""
    return annotate({"writes": owner})


def written_by(node: Node) -> str | None:
    return node.meta.get("custom", {}).get("writes")


def inputs_of(graph: GraphModule) -> list[Node]:
    return list(graph.graph.find_nodes(op="placeholder"))


def sources_of(graph: GraphModule, owners: Iterable[str | None]) -> dict[Node, frozenset[str]]:
    """For each node, the `owners` of the inputs from which it derives. Any further inputs have no owner."""
    sources = {node: frozenset([owner]) for node, owner in zip(inputs_of(graph), owners, strict=False) if owner}
    for node in graph.graph.nodes:
        sources.setdefault(node, frozenset().union(*(sources[parent] for parent in node.all_input_nodes)))
    return sources


def is_view(node: Node) -> bool:
    """Whether its result is one tensor that shares the memory of its first argument."""
    aliases = getattr(node.target, "is_view", False) or node.target is UNSAFE_VIEW
    return aliases and isinstance(node.meta.get("val"), Tensor)


def trace(function: Callable[..., Any], tensors: Sequence[Tensor]) -> GraphModule:
    """The operations by which `function` computes its result, or changes `tensors` in place.

    Tracing changes none of them, and drops unused work.
    """
    try:
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels count as random even without dropout, and lack vmap
            graph = trace_shapes(function, tensors)
    except Exception as error:
        if not needs_values(error):
            raise
        raise UserError(
            f"The loss or a network reads a tensor's value in Python ({first_line(error)[:80]}), so it cannot be "
            "traced. Use torch.where in place of a branch. To look at values, add trainer.debug=true."
        ) from error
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
        elif node.target is CAST and not isinstance(node.args[0], Node):  # vmap would make this number on the host
            node.target, node.args = aten.full.default, ([], node.args[0])
            node.kwargs = {"dtype": node.meta["val"].dtype, "device": tensors[0].device if tensors else "cpu"}
        elif is_view(node):  # a network that is called ten times needs its views only once
            key = repr((node.target, node.args, node.kwargs, written_by(node)))
            node.replace_all_uses_with(views.setdefault(key, node))
    if any(node.target in CONVOLUTIONS for node in graph.graph.nodes):
        _merge_repeated_work(graph.graph)
        for node in graph.graph.nodes:
            if node.target in (aten.view.default, UNSAFE_VIEW):
                node.target = aten.reshape.default  # a convolution's layout depends on the device, and on stacking
    graph.graph.eliminate_dead_code(lambda node: node.is_impure() and not _changes_only_a_temporary(node))
    graph.recompile()
    return graph


def _changes_only_a_temporary(node: Node) -> bool:
    """Such as a step in the gradient of `clamp`. If that is unused, it must not keep all that leads up to it."""
    changed = changed_arguments(node)
    return bool(changed) and all(_has_new_memory(tensor) and len(tensor.users) == 1 for tensor in changed)


def _has_new_memory(node: Node) -> bool:
    is_an_operation = getattr(node.target, "namespace", None) == "aten"
    return is_an_operation and not is_view(node) and not changes_its_input(node)


def _merge_repeated_work(graph: Graph) -> None:
    """Every call of a network encodes its frames anew. After this, the same weights encode a frame only once."""
    made: dict[str, Node] = {}
    writes: Counter[Node] = Counter()
    for node in graph.nodes:
        if changes_its_input(node):
            writes.update(map(base_of, node.args[0] if isinstance(node.args[0], list) else node.args[:1]))
        elif node.op == "call_function" and not (written_by(node) or any(map(changes_its_input, node.users))):
            key = repr(
                (node.target, node.args, node.kwargs, [writes[base_of(parent)] for parent in node.all_input_nodes])
            )
            node.replace_all_uses_with(made.setdefault(key, node))


def base_of(node: Any) -> Node:
    """The tensor that it is a view of, or else itself."""
    return base_of(node.args[0]) if is_view(node) else node


def flops(node: Node) -> int:
    """Only matrix products and convolutions count, which are nearly all of the arithmetic."""
    arguments: Any = node.args
    if node.target is aten.convolution.default:
        return int(2 * node.meta["val"].numel() * arguments[1].meta["val"].shape[1:].numel())
    if node.target is aten.convolution_backward.default:  # for the input, for the weights, or for both
        gradient, _, weight = (argument.meta["val"] for argument in arguments[:3])
        return int(2 * gradient.numel() * weight.shape[1:].numel() * sum(arguments[-1][:2]))
    if node.target not in PRODUCTS:
        return 0
    right: Any = node.args[-1]
    return int(2 * node.meta["val"].numel() * right.meta["val"].shape[-2])


def count_flops(graph: GraphModule) -> int:
    return sum(map(flops, graph.graph.nodes))
