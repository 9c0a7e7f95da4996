"""From a traced graph to instructions."""

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fql_trainer.learner.cpu import delegation
from fql_trainer.learner.cpu.instructions import NoKernel, Writer
from fql_trainer.learner.cpu.library import Library
from fql_trainer.learner.cpu.operations import ELEMENTWISE, OTHERS
from fql_trainer.learner.cpu.views import Buffer, View
from fql_trainer.learner.products import is_large
from fql_trainer.learner.tracing import CONVOLUTIONS, PRODUCTS, aten, inputs_of
from fql_trainer.support import torch_internals
from fql_trainer.support.torch_internals import UNSAFE_VIEW, changed_arguments, returns_what_it_changes

#: These read only the shape and the type of their argument.
FACTORIES = {f"{kind}_like" for kind in ("empty", "zeros", "ones", "full")}
FACTORIES |= {f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full")}
POOLINGS = (aten.max_pool2d_with_indices.default, aten.max_pool2d_with_indices_backward.default)


class Lowering:
    """Gives each node a value: a `View` if it changes from step to step, and otherwise a tensor that is computed now.

    Every view has the layout that the trace recorded, so an operation that makes views needs no instruction.

    Args:
        bfloat16: The products and convolutions that round their operands.

    Attributes:
        unknown: The names of the operations that have no kernel, and so are left to torch.
    """

    def __init__(self, graph: GraphModule, library: Library, bfloat16: Collection[Node] = ()) -> None:
        self.writer, self._bfloat16 = Writer(library), bfloat16
        self.unknown: set[str] = set()
        self._storages: dict[int, Buffer] = {}
        inputs = [View.like(node.meta["val"], Buffer(input=at)) for at, node in enumerate(inputs_of(graph))]
        self._lower(graph, inputs, whole=True)

    def _lower(self, graph: GraphModule, inputs: list[Any], whole: bool) -> Any:
        """Returns the graph's results. Unless it is the `whole` graph, it is one operation, and must not call torch."""
        values = dict(zip(inputs_of(graph), inputs, strict=True))
        changed = {_root(x) for node in graph.graph.nodes for x in changed_arguments(node)}
        for node in graph.graph.nodes:
            if node.op == "get_attr":
                values[node] = self._existing(operator.attrgetter(node.target)(graph))
            elif node.op == "call_function":
                values[node] = self._value(node, values, changed, whole)
        return map_arg(graph.graph.output_node().args[0], values.__getitem__)

    def _existing(self, tensor: Tensor) -> View:
        """A tensor that the graph holds. It is read at each step, because its owner may change it."""
        address = tensor.untyped_storage().data_ptr()
        buffer = self._storages.setdefault(address, Buffer(address=address, owner=tensor))
        return View.like(tensor, buffer)._replace(offset=int(tensor.storage_offset()))

    def _value(self, node: Any, values: dict[Node, Any], changed: set[Node], whole: bool) -> Any:
        args, kwargs = (map_arg(given, values.__getitem__) for given in (node.args, node.kwargs))
        if node.target is operator.getitem:
            return args[0][args[1]]
        name, example = _name(node), node.meta.get("val")
        if name in FACTORIES:
            like = node.args[0].meta["val"]
            args = [torch.empty_strided(like.shape, like.stride(), dtype=like.dtype), *args[1:]]
        if name in FACTORIES or all(_is_constant(values[parent]) for parent in node.all_input_nodes):
            constant = node.target(*args, **kwargs)
            if node not in changed:
                return constant
            return _each(lambda like, value: self._copy(View.like(like), value), example, constant)
        if _makes_views(node):
            return _each(lambda like: _viewing(args[0], node.args[0].meta["val"], like), example)
        written = [values[x] for x in changed_arguments(node)]
        in_place = returns_what_it_changes(node)
        outs = _as_returned(written, example) if in_place else _each(View.like, example)
        # An operation that changes nothing, such as times 1, may return its operand if neither is ever written to.
        may_alias = not changed & {node, *map(_root, node.all_input_nodes)}
        count = len(self.writer.instructions)
        try:
            return self._by_kernels(node, outs, args, kwargs, may_alias) or outs
        except NoKernel:
            self.writer.rewind(count)
        try:
            return self._by_decomposing(node, outs, [values[x] for x in node.all_input_nodes], may_alias)
        except NoKernel:
            self.writer.rewind(count)
        if not whole:
            raise NoKernel
        self.unknown.add(name)
        results: list[Any] = [] if in_place else outs if type(outs) is list else [outs]
        delegation.call_torch(self.writer, node.target, results, args, kwargs, written)
        return outs

    def _by_kernels(self, node: Any, outs: Any, args: Any, kwargs: Any, may_alias: bool) -> View | None:
        """Computes `outs`, or returns a view that already has their values."""
        name, writer = _name(node), self.writer
        single = name.removeprefix("_foreach_").removesuffix("_")
        if "out" in kwargs:
            raise NoKernel
        if node.target in PRODUCTS:
            self._product(node, outs, args, kwargs)
        elif node.target in CONVOLUTIONS and all(x.meta["val"].dtype == torch.float32 for x in node.all_input_nodes):
            convolve = delegation.convolution if name == "convolution" else delegation.convolution_backward
            convolve(writer, torch.bfloat16 if node in self._bfloat16 else torch.float32, outs, *args)
        elif node.target in POOLINGS and len(args[0].shape) == 4 and not any(isinstance(x, Tensor) for x in args):
            delegation.pooling(writer, node.target, outs if type(outs) is list else [outs], *args)
        elif name in OTHERS:
            OTHERS[name](writer, outs, *args, **kwargs)
        elif single in ELEMENTWISE and name.startswith("_foreach_"):
            for index, out in enumerate(outs):
                operands = [x[index] if isinstance(x, list) else x for x in args]
                writer.compute(out, ELEMENTWISE[single](*operands, **kwargs))
        elif single in ELEMENTWISE:
            expression = ELEMENTWISE[single](*args, **kwargs)
            if may_alias and isinstance(expression, View) and _same_layout(expression, outs):
                return expression
            writer.compute(outs, expression)
        else:
            raise NoKernel
        return None

    def _product(self, node: Node, out: View, args: Any, kwargs: Any) -> None:
        if kwargs:
            raise NoKernel
        *bias, left, right = map(self.writer.view_of, args)
        product = View.dense(out.shape, out.dtype) if bias else out
        if node in self._bfloat16 and is_large(node) and torch_internals.cpu_has_amx():
            delegation.product_on_matrix_units(self.writer, product, left, right)
        else:
            self.writer.multiply(product, left, right, node in self._bfloat16)
        if bias:
            self.writer.compute(out, ("add", product, *bias))

    def _by_decomposing(self, node: Node, outs: Any, operands: list[Any], may_alias: bool) -> Any:
        graph = None if changed_arguments(node) else torch_internals.decomposed(node)
        if graph is None:
            raise NoKernel
        results = self._lower(graph, operands, whole=False)
        if may_alias and isinstance(results, View) and _same_layout(results, outs):
            return results
        return _each(self._copy, outs, results)

    def _copy(self, out: View, value: View | Tensor) -> View:
        try:
            self.writer.compute(out, value)
        except NoKernel:  # a type that the kernels lack
            delegation.call_torch(self.writer, Tensor.copy_, [], (out, value), {}, [out])
        return out


def _name(node: Any) -> str:
    """As `add` for `aten.add.Tensor`. An operation from elsewhere keeps its whole name."""
    return node.target.overloadpacket.__name__ if getattr(node.target, "namespace", "") == "aten" else str(node.target)


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if type(value) in (list, tuple) else not isinstance(value, View)


def _each(function: Any, first: Any, *others: Any) -> Any:
    """Applies `function` to an operation's one result, or to each of several."""
    if first is None or isinstance(first, View | Tensor):
        return None if first is None else function(first, *others)
    return [_each(function, *values) for values in zip(first, *others, strict=True)]


def _as_returned(views: list[View], example: Any) -> View | list[View]:
    return views[0] if isinstance(example, Tensor) else views


def _makes_views(node: Any) -> bool:
    reshapes_in_place = torch.Tag.inplace_view in getattr(node.target, "tags", ())
    return getattr(node.target, "is_view", False) or reshapes_in_place or node.target is UNSAFE_VIEW


def _root(node: Any) -> Node:
    """The node whose memory this one has."""
    if _makes_views(node) or node.target is operator.getitem:
        return _root(node.args[0])
    return _root(changed_arguments(node)[0]) if returns_what_it_changes(node) else node


def _viewing(parent: View, parents_example: Tensor, example: Tensor) -> View:
    start = (parent.offset - int(parents_example.storage_offset())) * parents_example.itemsize
    offset = start // example.itemsize + int(example.storage_offset())
    return View(parent.buffer, example.dtype, tuple(example.shape), example.stride(), offset)


def _same_layout(first: View, second: View) -> bool:
    return (first.dtype, first.shape, first.strides) == (second.dtype, second.shape, second.strides)
