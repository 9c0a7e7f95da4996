"""Rewriting the products of a traced update: their precision and their shapes.

The rewrite reads only the graph, so it reaches every model without the model's help.
"""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from fql_trainer.learner.tracing import CONVOLUTIONS, PRODUCTS, aten, base_of, flops, inputs_of, is_view, written_by
from fql_trainer.support.torch_internals import CAST, EACH_COPY, changes_its_input

#: Tensor cores read rows fastest whose length is a multiple of this.
MULTIPLE = 8
#: On a CPU, a product with fewer operations than this is over too soon to repay a cast.
LARGE_PRODUCT = 2 * 256**3


@dataclass(frozen=True)
class ProductOptions:
    """How the products are to be computed."""

    #: Convolutions, and all products but a network's first, take bfloat16 operands.
    bfloat16: bool = False
    #: The bfloat16 operands are multiplied in float32, which gives the same result on a CPU that lacks bfloat16.
    emulated: bool = False
    #: Operands get zeros up to a multiple of `MULTIPLE` rows and columns.
    padded: bool = False


def is_large(product: Node) -> bool:
    """It judges one matrix of a batched product, so the answer is the same for a run alone and in a stack."""
    return flops(product) >= LARGE_PRODUCT * product.meta["val"].shape[:-2].numel()


def reducible(graph: GraphModule, observations: Collection[int]) -> list[Node]:
    """The products that may run in bfloat16. `observations` are positions among the graph's inputs.

    A first layer is left out, forwards and backwards. It reads observations, which must not be rounded: at a maze
    position of 36, bfloat16's steps are 0.25.
    """
    unmixed = {inputs_of(graph)[position] for position in observations}
    for node in graph.graph.nodes:
        if node.target not in PRODUCTS and not unmixed.isdisjoint(node.all_input_nodes):
            unmixed.add(node)
    products = [node for node in graph.graph.nodes if node.target in PRODUCTS and _is_plain(node)]
    first_layers = [node for node in products if not unmixed.isdisjoint(node.args[-2:])]
    exact = unmixed | ({base_of(operand) for node in first_layers for operand in node.args[-2:]} & {*inputs_of(graph)})
    return [node for node in products if not any(x in exact or base_of(x) in exact for x in node.args[-2:])]


def rounded(graph: GraphModule, observations: Collection[int]) -> list[Node]:
    """All operations that take bfloat16 operands in that precision."""
    return reducible(graph, observations) + [node for node in graph.graph.nodes if node.target in CONVOLUTIONS]


def rewrite(
    graphs: Sequence[GraphModule], recipe: ProductOptions, observations: Collection[int], weights: Collection[int]
) -> tuple[list[GraphModule], list[int]]:
    """Copies of `graphs` that follow the recipe, and the positions of the `weights` that need a bfloat16 copy.

    Those copies are further inputs of each new graph, which writes one whenever it writes its weight. So a weight is
    cast once for each step of the optimiser, while it is in the cache, and not read again for that.
    """
    if recipe == ProductOptions():
        return [*graphs], []
    copies = [GraphModule(graph, deepcopy(graph.graph)) for graph in graphs]
    reduced = [reducible(graph, observations) if recipe.bfloat16 else [] for graph in copies]
    read = {base_of(operand) for nodes in reduced for node in nodes for operand in node.args[-2:]}
    inputs = [inputs_of(graph) for graph in copies]
    copied = [position for position in weights if any(nodes[position] in read for nodes in inputs)]
    for graph, nodes, graph_inputs in zip(copies, reduced, inputs, strict=True):
        _Rewriter(graph.graph, recipe, [graph_inputs[position] for position in copied]).run(set(nodes))
        graph.graph.eliminate_dead_code()
        graph.recompile()
    return copies, copied


def _is_plain(product: Node) -> bool:
    return not product.kwargs and product.meta["val"].dtype == torch.float32


def _is_transposed(node: Node) -> bool:
    if node.target is aten.transpose.int:
        rank = node.meta["val"].ndim
        return {axis % rank for axis in node.args[1:]} == {rank - 2, rank - 1}
    return node.target is aten.t.default


class _Rewriter:
    def __init__(self, graph: Graph, recipe: ProductOptions, weights: Sequence[Node]) -> None:
        self._graph, self._recipe = graph, recipe
        self._copies = {weight: self._new_input(weight) for weight in weights}
        #: Each cast and padding is made once, until a write to the state outdates it.
        self._made: dict[str, Node] = {}

    def run(self, reduced: set[Node]) -> None:
        for node in list(self._graph.nodes):
            if written_by(node):
                self._made.clear()
                self._refresh_copies(node)
            elif node.target in PRODUCTS and _is_plain(node):
                with self._graph.inserting_before(node):
                    node.replace_all_uses_with(self._product(node, node in reduced))
            elif node.target in CONVOLUTIONS and self._recipe.bfloat16:
                self._reduce_convolution(node)

    def _reduce_convolution(self, node: Any) -> None:
        """Pixels have only 8 bits, so a first convolution is no exception. A backward one has several results."""
        with self._graph.inserting_before(node):
            node.args = tuple(
                self._call(CAST, x, dtype=torch.bfloat16) if isinstance(x, Node) else x for x in node.args
            )
        for result in [node] if node.target is aten.convolution.default else list(node.users):
            result.meta["val"] = result.meta["val"].bfloat16()
            with self._graph.inserting_after(result):
                cast = self._call(CAST, result, dtype=torch.float32)
            result.replace_all_uses_with(cast, lambda user, cast=cast: user is not cast)

    def _new_input(self, weight: Node) -> Node:
        with self._graph.inserting_after(self._graph.find_nodes(op="placeholder")[-1]):
            copy = self._graph.placeholder(f"{weight.name}_bfloat16")
        copy.meta["val"] = weight.meta["val"].bfloat16()
        return copy

    def _refresh_copies(self, write: Any) -> None:
        """Updates the bfloat16 copies after the last of the consecutive operations that change their weights."""
        changed = _changed_by(write)
        later = write.next
        while changed and written_by(later):
            changed = [weight for weight in changed if weight not in _changed_by(later)]
            later = later.next
        if stale := [weight for weight in changed if weight in self._copies]:
            with self._graph.inserting_after(write):
                refresh = self._graph.call_function(EACH_COPY, ([self._copies[weight] for weight in stale], stale))
            refresh.meta["custom"] = write.meta["custom"]

    def _product(self, node: Any, bfloat16: bool) -> Node:
        recipe, shape = self._recipe, node.meta["val"].shape
        left, right = (self._operand(operand, bfloat16) for operand in node.args[-2:])
        multiply = aten.mm.default if len(shape) == 2 else aten.bmm.default
        if bfloat16 and recipe.emulated:
            left, right = (self._call(CAST, operand, dtype=torch.float32) for operand in (left, right))
            result = self._call(CAST, self._call(multiply, left, right), dtype=torch.bfloat16)
        elif (left, right) == node.args[-2:]:
            return node
        else:
            result = self._call(multiply, left, right)
        padded = result.meta["val"].shape
        for axis in (-2, -1):
            if padded[axis] != shape[axis]:
                result = self._call(aten.slice.Tensor, result, axis, 0, shape[axis])
        if bfloat16 or padded != shape:  # the views that follow expect a contiguous result
            result = self._call(CAST, result, dtype=torch.float32, memory_format=torch.contiguous_format)
        return self._call(aten.add.Tensor, result, node.args[0]) if len(node.args) == 3 else result

    def _operand(self, node: Any, bfloat16: bool) -> Node:
        if _is_transposed(node):  # so that the forward and the backward pass share one operand
            inner = self._operand(node.args[0], bfloat16)
            return node if inner is node.args[0] else self._call(node.target, inner, *node.args[1:])
        operand = self._in_bfloat16(node) if bfloat16 else node
        rows, columns = (-size % MULTIPLE for size in node.meta["val"].shape[-2:])
        if self._recipe.padded and (rows or columns):
            return self._call(aten.constant_pad_nd.default, operand, [0, columns, 0, rows])
        return operand

    def _in_bfloat16(self, node: Any) -> Node:
        if node in self._copies:
            return self._copies[node]
        if is_view(node):
            return self._call(node.target, self._in_bfloat16(node.args[0]), *node.args[1:], **node.kwargs)
        return self._call(CAST, node, dtype=torch.bfloat16)

    def _call(self, operation: Any, *args: Any, **kwargs: Any) -> Node:
        key = repr((operation, args, kwargs))
        if key not in self._made:
            node = self._made[key] = self._graph.call_function(operation, args, kwargs)
            node.meta["val"] = operation(*(x.meta["val"] if isinstance(x, Node) else x for x in args), **kwargs)
        return self._made[key]


def _changed_by(node: Any) -> list[Node]:
    """The update writes to the state only with operations on lists of tensors."""
    return [*node.args[0]] if changes_its_input(node) and isinstance(node.args[0], list) else []
