"""Cutting a traced update into pieces that are compiled one by one, and running them in turn or on CUDA streams.

The coarse cut parts each phase's gradient from its writes to the state. Fused with one another they
gain nothing, and Inductor's CPU back end can fail on them.

The fine cut is for streams. One run's products are too small to fill a GPU, so its speed is set by the
longest chain of them. Two operations share a piece if they derive from the same networks and feed the
same networks' steps, which needs no help from the algorithm. That sets, say, a critic's loss, an
actor's loss and the sampling of a teacher's actions side by side.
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

    def apply(self, values: dict[Node, Tensor]) -> None:
        values.update(zip(self.outputs, self.run(*(values[node] for node in self.inputs)), strict=True))


def cut(graph: GraphModule, owners: Sequence[str | None], fine: bool) -> list[Piece]:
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
        lane = (len(read), -len(sinks[node]), read, tuple(sorted(sinks[node]))) if fine else ()
        key = stage[node], *lane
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
    copies = {node: part.placeholder(f"input_{index}") for index, node in enumerate(inputs)}
    for node in nodes:
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output(tuple(copies[node] for node in outputs))
    return Piece(GraphModule(graph, part), inputs, outputs, set())


def in_turn(graph: GraphModule, pieces: Sequence[Piece]) -> Callable[..., None]:
    """A function that does what `graph` does."""
    placeholders = _inputs(graph)

    def run(*inputs: Tensor) -> None:
        values = dict(zip(placeholders, inputs, strict=True))
        for piece in pieces:
            piece.apply(values)

    return run


def on_streams(graph: GraphModule, pieces: Sequence[Piece], device: torch.device) -> Callable[..., None]:
    """Likewise, with a stream for each piece. A CPU's streams simply run in order."""
    placeholders, module = _inputs(graph), torch.get_device_module(device)
    streams = [module.Stream(device) for _ in pieces]

    def run(*inputs: Tensor) -> None:
        # Every result is held until the streams have joined, or the allocator could reuse one that is still being read.
        values = dict(zip(placeholders, inputs, strict=True))
        main = module.current_stream(device)
        for piece, stream in zip(pieces, streams, strict=True):
            for earlier in (main, *(streams[index] for index in piece.after)):
                stream.wait_stream(earlier)
            with module.stream(stream):
                piece.apply(values)
        for stream in streams:
            main.wait_stream(stream)

    return run
