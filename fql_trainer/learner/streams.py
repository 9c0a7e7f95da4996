"""Cutting a traced update into pieces that do not depend on one another, and running them on separate CUDA streams.

One run's products are too small to fill a GPU, so its speed is set by the longest chain of them.
The cut needs no help from the algorithm: two operations share a piece if they derive from the same
networks and feed the same networks' steps. For FQL that sets the teacher's Euler loop, the flow
loss, the critic loss and the actor's Q term side by side.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from fql_trainer.learner.tracing import written_by


@dataclass
class Piece:
    """Part of an update. It may start once the earlier pieces numbered in `after` have ended."""

    run: Callable[..., Sequence[Tensor]]
    inputs: list[Node]
    outputs: list[Node]
    after: set[int]


def cut(graph: GraphModule, owners: Sequence[str | None]) -> list[Piece]:
    """The pieces, in an order in which they can run. `owners` names the network of each input, if it has one."""
    nodes = [node for node in graph.graph.nodes if node.op == "call_function"]
    # Stages alternate between reading weights and writing them, and never overlap: no weight changes under a reader.
    stage: dict[Node, int] = {}
    number = 0
    for node in nodes:
        number += number % 2 != bool(written_by(node))
        stage[node] = number

    sources = {node: frozenset([owner] if owner else []) for node, owner in zip(_inputs(graph), owners, strict=True)}
    for node in nodes:
        sources[node] = frozenset().union(*(sources[parent] for parent in node.all_input_nodes))
    sinks: dict[Node, frozenset[str]] = {}
    for node in reversed(nodes):
        owner = written_by(node)
        sinks[node] = frozenset([owner]) if owner else frozenset().union(*(sinks[user] for user in node.users))

    # Along any edge within a stage, sources only grow and sinks only shrink, so these keys sort without a cycle.
    keys: dict[Node, tuple[Any, ...]] = {}
    for node in nodes:
        read = () if written_by(node) else tuple(sorted(sources[node]))
        key = stage[node], len(read), -len(sinks[node]), read, tuple(sorted(sinks[node]))
        keys[node] = keys[node.all_input_nodes[0]] if node.target is operator.getitem else key
    order = sorted(set(keys.values()))
    pieces = []
    for key in order:
        piece = _extract(graph, [node for node in nodes if keys[node] == key])
        piece.after |= {order.index(keys[node]) for node in piece.inputs if node in keys}
        piece.after |= {index for index, other in enumerate(order) if other[0] == key[0] - 1}
        pieces.append(piece)
    return pieces


def _inputs(graph: GraphModule) -> list[Node]:
    return list(graph.graph.find_nodes(op="placeholder"))


def _extract(graph: GraphModule, nodes: list[Node]) -> Piece:
    inside = set(nodes)
    inputs = list(dict.fromkeys(parent for node in nodes for parent in node.all_input_nodes if parent not in inside))
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    part = Graph()
    copies = {node: part.placeholder(node.name) for node in inputs}
    for node in nodes:
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output(tuple(copies[node] for node in outputs))
    return Piece(GraphModule(graph, part), inputs, outputs, set())


class Streams:
    """Called like the graph that the pieces were cut from. On a CPU they simply run in order."""

    def __init__(self, graph: GraphModule, pieces: Sequence[Piece], device: torch.device) -> None:
        self._inputs, self._pieces, self._device = _inputs(graph), pieces, device
        self._module = torch.get_device_module(device)
        self._streams = [self._module.Stream(device) for _ in pieces]

    def __call__(self, *inputs: Tensor) -> None:
        # Every result is held until the streams have joined, or the allocator could reuse one that is still being read.
        values = dict(zip(self._inputs, inputs, strict=True))
        main = self._module.current_stream(self._device)
        for piece, stream in zip(self._pieces, self._streams, strict=True):
            for earlier in (main, *(self._streams[index] for index in piece.after)):
                stream.wait_stream(earlier)
            with self._module.stream(stream):
                values.update(zip(piece.outputs, piece.run(*(values[node] for node in piece.inputs)), strict=True))
        for stream in self._streams:
            main.wait_stream(stream)
