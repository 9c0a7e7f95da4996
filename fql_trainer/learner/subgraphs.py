"""Cutting a traced update into subgraphs that are compiled one by one.

The coarse cut parts each phase's gradient from its writes to the state. Fused with one another they
gain nothing.

The fine cut is for streams. One run's products are too small to fill a GPU, so its speed is set by the
longest chain of them. Two operations share a subgraph if they derive from the same networks and feed the
same networks' steps, which needs no help from the algorithm. That sets, say, a critic's loss, an
actor's loss and the sampling of a teacher's actions side by side.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from fql_trainer.learner.tracing import inputs_of, is_view, sources_of, written_by
from fql_trainer.support.torch_internals import CAST, changes_its_input


@dataclass
class Subgraph:
    """Part of an update. It may start once the earlier subgraphs numbered in `after` have ended."""

    run: Callable[..., Sequence[Tensor]]
    inputs: list[Node]
    outputs: list[Node]
    after: set[int]
    #: The networks whose tensors it changes, and those whose tensors it reads or changes.
    writes: set[str]
    uses: set[str]

    def apply(self, values: dict[Node, Tensor]) -> None:
        values.update(zip(self.outputs, self.run(*(values[node] for node in self.inputs)), strict=True))


def cut(graph: GraphModule, owners: Sequence[str | None], fine: bool) -> list[Subgraph]:
    """The subgraphs, in an order in which they can run. `owners` names the network of each input, if it has one."""
    free = _free_nodes(graph)
    nodes = [node for node in graph.graph.nodes if node.op == "call_function" and node not in free]
    # Stages alternate between reading weights (even) and writing them (odd).
    stage: dict[Node, int] = {}
    number = 0
    for node in nodes:
        number += number % 2 != bool(written_by(node))
        stage[node] = number

    sources = sources_of(graph, owners)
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
    for node in reversed(nodes):  # a gradient is cast by the step that reads it, which saves a pass over memory
        readers = {keys[user] for user in node.users}
        converts = (node.target is CAST or is_view(node)) and node.args[0] in keys
        if converts and len(readers) == 1 and min(readers)[0] % 2:
            keys[node] = min(readers)

    order = sorted(set(keys.values()))
    subgraphs: list[Subgraph] = []
    for key in order:
        subgraph = _extract(graph, [node for node in nodes if keys[node] == key], free)
        subgraph.after |= {order.index(keys[node]) for node in subgraph.inputs if node in keys}
        subgraph.uses |= {owner for node in subgraph.inputs for owner in _viewed(node, sources)}
        subgraph.after |= {
            i for i, other in enumerate(subgraphs) if other.writes & subgraph.uses or other.uses & subgraph.writes
        }
        subgraphs.append(subgraph)
    return subgraphs


def _viewed(node: Any, sources: dict[Node, frozenset[str]]) -> frozenset[str]:
    """The network whose memory `node` is, or is a view of."""
    if node.op == "placeholder":
        return sources[node]
    aliases = getattr(node.target, "is_view", False) or is_view(node) or node.target is operator.getitem
    return _viewed(node.args[0], sources) if aliases and isinstance(node.args[0], Node) else frozenset()


def _free_nodes(graph: GraphModule) -> set[Node]:
    """Constants, and views of the update's inputs. Each subgraph makes its own, so that none consists only of them."""
    constants: set[Node] = set()
    views = set(inputs_of(graph))
    for node in graph.graph.nodes:
        if node.op in ("call_function", "get_attr") and constants.issuperset(node.all_input_nodes):
            if not any(map(changes_its_input, node.users)):
                constants.add(node)
        elif is_view(node) and node.args[0] in views:
            views.add(node)
    return constants | views.difference(inputs_of(graph))


def _extract(graph: GraphModule, nodes: list[Node], free: set[Node]) -> Subgraph:
    inside, part = set(nodes), Graph()
    inputs: list[Node] = []
    copies: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        if node in copies:
            return copies[node]
        if node in inside or node in free:
            copies[node] = part.node_copy(node, copy)
        else:
            with part.inserting_after(copies[inputs[-1]]) if inputs else part.inserting_before():
                copies[node] = part.placeholder(f"input_{len(inputs)}")
            copies[node].meta["val"] = node.meta["val"]
            inputs.append(node)
        return copies[node]

    for node in nodes:
        copy(node)
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    part.output(tuple(copies[node] for node in outputs))
    writes = {owner for owner in map(written_by, nodes) if owner}
    return Subgraph(GraphModule(graph, part), inputs, outputs, set(), writes, {*writes})
