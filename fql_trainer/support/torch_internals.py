"""Every use of torch's private and experimental parts, which may change in any release.

This module is why `pyproject.toml` caps torch. Before raising the cap, run the tests on the new release.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.fx.traceback
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

# Each of these applies one operation to a whole list of tensors, which on a GPU compiles to one kernel.
each_add_ = torch._foreach_add_
each_addcdiv_ = torch._foreach_addcdiv_
each_addcmul_ = torch._foreach_addcmul_
each_lerp_ = torch._foreach_lerp_
each_mul = torch._foreach_mul
each_mul_ = torch._foreach_mul_
each_sqrt = torch._foreach_sqrt
each_zero_ = torch._foreach_zero_
#: Operations as they stand in a graph.
EACH_COPY = torch.ops.aten._foreach_copy_.default
CAST = torch.ops.aten._to_copy.default
UNSAFE_VIEW = torch.ops.aten._unsafe_view.default


def trace_shapes(function: Callable[..., Any], tensors: Sequence[Tensor]) -> GraphModule:
    """Trace on stand-ins that have shapes and no values. Each node's `meta["val"]` is such a stand-in.

    The graph's Python code is generated only if it is called, which the CPU's back end never does.
    """
    with torch.fx.traceback.preserve_node_meta(), _use_lazy_graph_module(True):
        return make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors)


def trace_values(function: Callable[[], None]) -> GraphModule:
    """Trace by running `function` once. The graph keeps the tensors that it read and wrote."""
    return make_fx(function)()


def needs_values(error: BaseException) -> bool:
    """Whether `trace_shapes` failed because the function asked for a tensor's value."""
    from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    return isinstance(error, DataDependentOutputException | DynamicOutputShapeException | GuardOnDataDependentSymNode)


def annotate(notes: dict[str, Any]) -> AbstractContextManager[None]:
    """The operations traced inside carry `notes` in `meta["custom"]`."""
    return torch.fx.traceback.annotate(notes)


def changes_its_input(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def changed_arguments(node: Any) -> list[Node]:
    """The tensors that it writes to."""
    if not changes_its_input(node):
        return []
    parameters = node.target._schema.arguments
    changed: list[Node] = []
    given = dict(zip((parameter.name for parameter in parameters), node.args, strict=False)) | node.kwargs
    for parameter in (each for each in parameters if each.alias_info and each.alias_info.is_write):
        map_arg(given.get(parameter.name), changed.append)
    return changed


def returns_what_it_changes(node: Any) -> bool:
    """As `add_` and `add(out=…)` do. An operation that returns nothing counts too."""
    return changes_its_input(node) and all(result.alias_info for result in node.target._schema.returns)


def decomposed(node: Any) -> GraphModule | None:
    """The operation in terms of simpler ones, if torch knows how. The graph takes `node.all_input_nodes`."""
    from torch._decomp import decomposition_table

    if node.target not in decomposition_table:
        return None

    def simpler(*tensors: Tensor) -> Any:
        by_node = dict(zip(node.all_input_nodes, tensors, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), by_node.__getitem__)
        return decomposition_table[node.target](*args, **kwargs)

    examples = [parent.meta["val"] for parent in node.all_input_nodes]
    return trace_shapes(simpler, [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in examples])


def inductor(graph: GraphModule, inputs: Sequence[Tensor], options: dict[str, Any]) -> Callable[..., Any]:
    """Compile a flat graph, or find its code in the cache.

    `torch.compile` would trace the graph again at every launch, and check its guards at every step.
    """
    from torch._inductor import standalone_compile

    return standalone_compile(
        graph, [*inputs], dynamic_shapes="from_example_inputs", options={"config_patches": options}
    )


def cpu_has_bfloat16() -> bool:
    features = torch.cpu.get_capabilities()
    # Apple's CPUs have the instructions too, but multiply no faster with them.
    return bool(features.get("avx512_bf16") or (features.get("bf16") and sys.platform == "linux"))


def cpu_has_amx() -> bool:
    """Whether it has Intel's matrix units, and the operating system lets us use them."""
    return bool(torch.cpu.get_capabilities().get("amx_bf16") and torch.cpu._init_amx())
